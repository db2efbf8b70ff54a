"""Postgres to topics: for each lane, sleep until something is due, lease it, publish it, and settle the lease."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from jorel.core.destination import Destination, RemoteStep, Sink
from jorel.core.pipeline import Route
from jorel.core.times import MILLISECOND, SECOND
from jorel.outage import Outage
from jorel.service.alarm import Alarm
from jorel.service.connectors import Connectors
from jorel.service.delivery import Delivery, Publication, Slots
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.outbox.claim import LEASE, Lease, Limits, claim
from jorel.store.outbox.due import FEW_ROWS
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.settle import renew

_BATCH_ROWS = 2_000
_BATCH_BYTES = 3_000_000  # with protobuf's framing, always within one request
_MAX_BYTES = 32_000_000  # in flight over all lanes
_SHARED_BYTES = 12_000_000  # beyond this only idle lanes claim, so that a hung topic leaves room for the others
_SQUEEZED_BYTES = 100_000  # what an idle lane may still take while slow topics have used that up
_LEASES_A_LANE = 4
_RETRY_LEASES_A_LANE = 64
_RELEASED_WITHIN = 3.0  # seconds after a lease runs out, while Postgres answers
_ROUNDS_A_LEASE = 8  # of calls to a named sink, which bounds what a crash repeats
_CLAIMS_AT_ONCE = 3  # leaves connections for ingest, however many lanes fall due together
_CLAIM_GAP = 2 * MILLISECOND  # between claims on a lane that is keeping up, so that a trickle still forms batches
_MOST_AHEAD = SECOND // 2
_RENEW_AFTER = LEASE / SECOND / 4


@dataclass(eq=False)
class _LaneState:
    lane: Lane
    alarm: Alarm
    outage: Outage  # of the whole destination
    retries: Outage  # of single messages
    leases: int = 0  # those of rows on their first try, since a retry that hangs must not keep others waiting
    retry_leases: int = 0
    rows: int = FEW_ROWS
    backs_off: bool = False
    round_trip: int = 0
    sweep: bytes | None = None


class Dispatcher:
    def __init__(
        self,
        storage: Storage,
        connectors: Connectors,
        pipelines: Mapping[str, RunningPipeline],
        on_settled: Callable[[Delivery, Committed], None],
    ) -> None:
        self._storage, self._connectors, self._on_settled = storage, connectors, on_settled
        self._pipelines = pipelines
        self._lanes: dict[Lane, _LaneState] = {}
        self._slots: dict[Destination, Slots] = {}
        self._claiming = asyncio.Semaphore(_CLAIMS_AT_ONCE)
        self._publishing: dict[Delivery, asyncio.Task[None]] = {}
        self._deliveries: set[Delivery] = set()
        self._claims = self._bytes = 0
        self._changed = asyncio.Event()
        self._stopping = False
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            while True:
                await asyncio.sleep(_RENEW_AFTER / 2)
                await self._renew()

    def expect(self, lane: Lane, due: int | None, *, backs_off: bool | None = None) -> None:
        """Tells of a row in the lane that is due then and, if it is known, whether the lane is backing off."""
        if not (state := self._lanes.get(lane)):
            about = {"route": lane.route, "topic": str(lane.destination)}
            outages = Outage("publishing", about), Outage("publishing a message", about)
            state = self._lanes[lane] = _LaneState(lane, Alarm(self._storage.now), *outages)
            self._tasks.create_task(self._serve(state))
        if backs_off is False and state.backs_off:  # it is over, or a reroute or another replica has ended it
            state.backs_off = False
            state.alarm.snooze(0)
        state.alarm.set(due)

    async def finish(self, max_wait: float) -> None:
        """Claims no more, and settles every lease. Publishes still unanswered after `max_wait` seconds are given up."""
        self._stopping = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(self._is_idle), max_wait / 2)
        for delivery in self._deliveries:
            delivery.stopping = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(self._is_idle), max_wait / 2)
        for task in self._publishing.values():
            task.cancel()
        await self._until(self._is_idle)

    async def _serve(self, state: _LaneState) -> None:
        while True:
            since = await state.alarm.wait()
            await self._until(lambda: self._has_room(state))
            async with self._claiming:
                if self._stopping:
                    return
                self._claims += 1
                try:
                    await self._claim(state, since)
                finally:
                    self._claims -= 1
                    self._changed.set()

    def _has_room(self, state: _LaneState) -> bool:
        if state.retry_leases >= _RETRY_LEASES_A_LANE:
            return False
        return not state.leases or (
            state.leases < _LEASES_A_LANE and self._bytes < _SHARED_BYTES and not state.outage.failures
        )

    async def _claim(self, state: _LaneState, since: int) -> None:
        if not (running := self._pipelines.get(state.lane.pipeline)):
            return  # its messages wait for a replica that runs it, and knows its limits
        route, asked_at = running.pipeline.routes_by_name.get(state.lane.route), time.monotonic()
        claimed = await self._storage.run(claim, state.lane, since, self._limits(state, route))
        state.round_trip = int((time.monotonic() - asked_at) * SECOND)
        lease, state.sweep, state.backs_off = claimed.lease, claimed.sweep, claimed.backs_off
        behind = lease and claimed.next_due is not None and claimed.next_due <= lease.claimed
        state.alarm.snooze(claimed.wait or (0 if behind else _CLAIM_GAP))
        state.alarm.set(claimed.next_due)
        if lease:
            # A claim looks at `rows` rows however few of them it takes, so that follows their number and size.
            most = _BATCH_ROWS if behind or len(lease.rows) > FEW_ROWS // 2 else FEW_ROWS
            state.rows = min(most, 2 + 2 * _BATCH_BYTES * len(lease.rows) // (lease.size + 1))
            delivery = self._delivery(running, lease, route.max_attempts if route else None, asked_at)
            self._count(state, delivery, 1)
            self._deliveries.add(delivery)
            self._tasks.create_task(self._deliver(state, delivery))

    def _limits(self, state: _LaneState, route: Route | None) -> Limits:
        roomy, destination = self._bytes < _MAX_BYTES, state.lane.destination
        limits = Limits(state.rows, _BATCH_BYTES if roomy else _SQUEEZED_BYTES, allow_oversize=roomy)
        limits.sweep, limits.ahead = state.sweep, min(state.round_trip, _MOST_AHEAD)
        if self._storage.steady_for > 2 * _RELEASED_WITHIN:
            limits.leases_after = self._storage.now() - int(_RELEASED_WITHIN * SECOND)
        if isinstance(destination, Sink):
            pace = self._connectors.sender_to(destination).pace
            limits.rows = min(limits.rows, pace.messages * pace.calls * _ROUNDS_A_LEASE)
        if route and not isinstance(destination, RemoteStep):
            limits.rate, limits.expires_after = route.rate, route.expires_after
        return limits

    def _delivery(self, running: RunningPipeline, lease: Lease, max_attempts: int | None, asked_at: float) -> Delivery:
        if isinstance(destination := lease.lane.destination, RemoteStep):
            from jorel.service.remote import CALLS_AT_ONCE, RemoteCall

            slots = self._slots.setdefault(destination, Slots(CALLS_AT_ONCE))
            return RemoteCall(self._storage, running.routes, lease, slots, max_attempts, asked_at)
        sender = self._connectors.sender_to(destination)
        slots = self._slots.setdefault(destination, Slots(sender.pace.calls))
        return Publication(sender, lease, slots, max_attempts, asked_at)

    def _count(self, state: _LaneState, delivery: Delivery, change: int) -> None:
        if delivery.is_retry:
            state.retry_leases += change
        else:
            state.leases += change
        self._bytes += change * delivery.lease.size

    async def _deliver(self, state: _LaneState, delivery: Delivery) -> None:
        result = delivery.result
        publishing = self._publishing[delivery] = self._tasks.create_task(delivery.publish())
        await asyncio.wait([publishing])
        del self._publishing[delivery]
        if result.sent and delivery.is_retry:
            state.retries.ended()
        committed, backoff = await delivery.settle(self._storage)
        if backoff:
            state.outage.failed(result.error or result.first_failures[-1].reason)
            state.backs_off = True
            state.alarm.snooze(backoff)
        elif result.answered:
            state.outage.ended()
        if result.failed:
            state.retries.failed(next(iter(result.failed.values())).reason)
        self._deliveries.remove(delivery)
        self._count(state, delivery, -1)
        self._changed.set()
        self._on_settled(delivery, committed)

    async def _renew(self) -> None:
        asked_at = time.monotonic()
        if slow := [delivery for delivery in self._deliveries if asked_at - delivery.renewed > _RENEW_AFTER]:
            held = await self._storage.run(renew, [delivery.lease.term for delivery in slow])
            for delivery in slow:
                if delivery.lease.term in held:
                    delivery.renewed = asked_at
                else:
                    delivery.stopping = True

    def _is_idle(self) -> bool:
        return not self._claims and not self._deliveries

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
