"""Postgres to topics: for each lane, sleep until something is due, lease it, publish it, and settle the lease."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from jorel.core.destination import RemoteStep, Sink
from jorel.core.times import MILLISECOND, SECOND
from jorel.outage import Outage
from jorel.service.alarm import Alarm
from jorel.service.connectors import Connectors
from jorel.service.delivery import Delivery, Publication
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.outbox.claim import FEW_ROWS, LEASE, Lease, Limits, claim
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.settle import renew

_BATCH_ROWS = 2_000
_BATCH_BYTES = 3_000_000  # with protobuf's framing, always within one request
_MAX_BYTES = 32_000_000  # in flight over all lanes
_SHARED_BYTES = 12_000_000  # beyond this only idle lanes claim, so that a hung topic leaves room for the others
_SQUEEZED_BYTES = 100_000  # what an idle lane may still take while slow topics have used that up
_LEASES_A_LANE = 4
_ROUNDS_A_LEASE = 8  # of calls to a named sink, which bounds what a crash repeats and what a cancel misses
_CLAIMS_AT_ONCE = 3  # leaves connections for ingest, however many lanes fall due together
_CLAIM_GAP = 2 * MILLISECOND  # between claims on a lane that is keeping up, so that a trickle still forms batches
_RENEW_AFTER = LEASE / SECOND / 4


@dataclass(eq=False)
class _LaneState:
    lane: Lane
    alarm: Alarm
    outage: Outage
    leases: int = 0
    rows: int = FEW_ROWS
    retry_at: int = 0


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

    def expect(self, lane: Lane, due: int | None, retry_at: int | None = None) -> None:
        """Tells of a row in the lane that is due then."""
        if not (state := self._lanes.get(lane)):
            outage = Outage("publishing", {"route": lane.route, "topic": str(lane.destination)})
            state = self._lanes[lane] = _LaneState(lane, Alarm(self._storage.now), outage)
            self._tasks.create_task(self._serve(state))
        if retry_at is not None and retry_at != state.retry_at:
            state.retry_at = retry_at
            state.alarm.snooze(retry_at)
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
        return not state.leases or (
            state.leases < _LEASES_A_LANE and self._bytes < _SHARED_BYTES and not state.outage.failures
        )

    async def _claim(self, state: _LaneState, since: int) -> None:
        roomy = self._bytes < _MAX_BYTES
        limits = Limits(state.rows, _BATCH_BYTES if roomy else _SQUEEZED_BYTES, allow_oversize=roomy)
        if not (running := self._pipelines.get(state.lane.pipeline)):
            return  # its messages wait for a replica that runs it, and knows its limits
        destination = state.lane.destination
        if isinstance(destination, Sink):
            pace = self._connectors.sender_to(destination).pace
            limits.rows = min(limits.rows, pace.messages * pace.calls * _ROUNDS_A_LEASE)
        route = running.pipeline.routes_by_name.get(state.lane.route)
        if route and not isinstance(destination, RemoteStep):
            limits.rate, limits.expires_after = route.rate, route.expires_after
        asked_at = time.monotonic()
        claimed = await self._storage.run(claim, state.lane, since, limits)
        lease = claimed.lease
        behind = lease and claimed.next_due is not None and claimed.next_due <= lease.claimed
        if claimed.not_before or not behind:
            state.alarm.snooze(claimed.not_before or max(state.retry_at, self._storage.now() + _CLAIM_GAP))
        state.alarm.set(claimed.next_due)
        if lease:
            # A claim looks at `rows` rows however few of them it takes, so that follows their number and size.
            most = _BATCH_ROWS if behind or len(lease.sort_keys) > FEW_ROWS // 2 else FEW_ROWS
            state.rows = min(most, 2 + 2 * _BATCH_BYTES * len(lease.sort_keys) // (lease.size + 1))
            delivery = self._delivery(running, lease, asked_at)
            self._deliveries.add(delivery)
            state.leases += 1
            self._bytes += lease.size
            self._tasks.create_task(self._deliver(state, delivery))

    def _delivery(self, running: RunningPipeline, lease: Lease, asked_at: float) -> Delivery:
        if not isinstance(destination := lease.lane.destination, RemoteStep):
            return Publication(self._connectors.sender_to(destination), lease, asked_at)
        from jorel.service.remote import RemoteCall

        return RemoteCall(self._storage, running.routes, destination, lease, asked_at)

    async def _deliver(self, state: _LaneState, delivery: Delivery) -> None:
        lease, result = delivery.lease, delivery.result
        publishing = self._publishing[delivery] = self._tasks.create_task(delivery.publish())
        await asyncio.wait([publishing])
        del self._publishing[delivery]
        if result.error:
            state.outage.failed(result.error)
        elif result.sent:
            state.outage.ended()
        committed, retry_at = await delivery.settle(self._storage)
        self._deliveries.remove(delivery)
        state.leases -= 1
        self._bytes -= lease.size
        self._changed.set()
        # Rows that went back are due again, and so may be those that came into the lease's stretch or order groups.
        self.expect(state.lane, committed.work.get(state.lane), retry_at)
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
