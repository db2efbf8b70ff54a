"""Postgres to topics: sleep until something is due, lease it in one transaction for all lanes, and publish it."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from jorel.core.destination import Destination, RemoteStep, Sink
from jorel.core.looking_ahead import FAR, NEAR
from jorel.core.times import MINUTE, SECOND
from jorel.outage import Outage
from jorel.service.alarm import Alarm
from jorel.service.connectors import Connectors
from jorel.service.delivery import Delivery, Publication, Slots
from jorel.service.running import RunningPipeline
from jorel.service.settler import Settler
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.clock import elapsed
from jorel.store.outbox.claim import LEASE_BYTES, Claim, Request, claim
from jorel.store.outbox.due import FEW_ROWS
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.leases import LEASE, Lease, renew

_LEASE_ROWS = 2_000
_CLAIM_ROWS = 16_000  # that one claim asks for, and the bytes that it takes, over all lanes
_CLAIM_BYTES = 6_000_000
_MAX_BYTES = 32_000_000  # in flight over all lanes
_SHARED_BYTES = 12_000_000  # beyond this only idle lanes claim, so that a hung topic leaves room for the others
_FULL_LEASES_A_LANE = 4
_LEASES_A_LANE = 24  # however small, which is half a second of steady traffic
_RETRY_LEASES_A_LANE = 64
_RELEASED_WITHIN = 3.0  # seconds after a lease runs out, while Postgres answers
_ROUNDS_A_LEASE = 8  # of calls to a named sink, which bounds what a crash repeats
_WAIT_FOR_TIMERS = 0.018  # so that what they fire in a beat goes out in the same beat
_MOST_ALLOWANCE = SECOND // 2
_RENEW_AFTER = LEASE / SECOND / 4


@dataclass(eq=False)
class _LaneState:
    lane: Lane
    most_rows: int  # in one lease
    outage: Outage  # of the whole destination
    retries: Outage  # of single messages
    since: int | None = None  # the due time of the first row that may be free
    first_seen: int | None = None  # that of an earlier row, which is most likely leased
    quiet_until: int = 0  # by `elapsed`
    near_until: int = 0  # the same. Rows have lately had to wait for its leases, so those must not reach far ahead
    # Those of rows on their first try are apart, since a retry that hangs must not keep others waiting.
    leases: list[Lease] = field(default_factory=list)
    retry_leases: list[Lease] = field(default_factory=list)
    rows: int = FEW_ROWS
    last: Claim = field(default_factory=Claim)
    served: int = 0  # when it last had a lease, by `elapsed`

    def keep_near(self) -> None:
        self.near_until = elapsed() + MINUTE

    def ahead(self, most: int, instant: int) -> int:
        return min(most, NEAR) if instant < self.near_until else most


class Dispatcher:
    def __init__(
        self,
        storage: Storage,
        connectors: Connectors,
        pipelines: Mapping[str, RunningPipeline],
        on_committed: Callable[[Committed], None],
        on_settled: Callable[[Delivery], None],
    ) -> None:
        self._storage, self._connectors, self._on_settled = storage, connectors, on_settled
        self._pipelines = pipelines
        self._alarm, self._settler = Alarm(storage.now, storage.beat, looks_ahead=True), Settler(storage, on_committed)
        self._lanes: dict[Lane, _LaneState] = {}
        self._slots: dict[Destination, Slots] = {}
        self._publishing: dict[Delivery, asyncio.Task[None]] = {}
        self._deliveries: set[Delivery] = set()
        self._bytes = self._round_trip = 0
        self._changed = asyncio.Event()
        self._claiming = self._stopping = self._is_behind = self._missed_a_turn = False
        self._tasks = asyncio.TaskGroup()

    async def run(self) -> None:
        async with self._tasks:
            self._tasks.create_task(self._settler.run())
            self._tasks.create_task(self._serve())
            while True:
                await asyncio.sleep(_RENEW_AFTER / 2)
                await self._renew()

    def expect(self, lane: Lane, due: int) -> None:
        """Tells of a row in the lane that is due then."""
        if not (state := self._lanes.get(lane)):
            about = {"route": lane.route, "topic": str(lane.destination)}
            outages = Outage("publishing", about), Outage("publishing a message", about)
            state = self._lanes[lane] = _LaneState(lane, self._most_rows(lane.destination), *outages)
        state.since = due if state.since is None else min(state.since, due)
        self._set_alarm(state)

    def expect_stored(self, lane: Lane, due: int) -> None:
        """The same, for a row that has just been stored, and may lie within the stretch of a lease."""
        self.expect(lane, due)
        if any(lease.covers(due) for lease in self._lanes[lane].leases):
            self._lanes[lane].keep_near()
            self._settler.hurry()
        if self._missed_a_turn and due <= self._storage.now():
            self._alarm.hurry()  # what that turn fired has waited for one beat already

    def expect_first(self, lane: Lane, due: int) -> None:
        """The same, for the lane's first row. In steady traffic it is leased, and the next claim can look at it."""
        state = self._lanes.get(lane)
        if state and state.leases and state.since is not None and state.since < self._storage.now() + FAR:
            state.first_seen = due
        else:
            self.expect(lane, due)

    def end_backoff(self, lane: Lane) -> None:
        """It is over, or a reroute or another replica has ended it."""
        if (state := self._lanes.get(lane)) and state.last.backs_off:
            state.last.backs_off, state.quiet_until = False, 0

    def end_waits(self) -> None:
        """They were counted in this process's time, and the database's has been moved."""
        for state in self._lanes.values():
            state.quiet_until = 0
            self._set_alarm(state)

    def hurry(self) -> bool:
        """Has what was published settled without delay. Returns whether any lease is still in hand."""
        self._settler.hurry()
        return not self._is_idle()

    async def finish(self, max_wait: float) -> None:
        """Claims no more, and settles every lease. Publishes still unanswered after `max_wait` seconds are given up."""
        self._stopping = True
        self._settler.hurry()
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(self._is_idle), max_wait / 2)
        for delivery in self._deliveries:
            delivery.stopping = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._until(self._is_idle), max_wait / 2)
        for task in self._publishing.values():
            task.cancel()
        await self._until(self._is_idle)

    async def _serve(self) -> None:
        while True:
            await self._alarm.wait()
            if not self._is_behind:
                await self._let_timers_finish()
            if self._stopping:
                return
            self._claiming, self._is_behind = True, False
            if requests := self._requests():
                await self._claim(requests)
            self._claiming = False
            self._changed.set()
            self._alarm.clear()  # of what the timers fired meanwhile, which this claim has taken
            for state in self._lanes.values():
                self._set_alarm(state)
            if self._is_behind:
                self._alarm.hurry()

    async def _let_timers_finish(self) -> None:
        await asyncio.sleep(0)  # those that the same beat has woken start their turns
        if firing := [each.timers.at_rest for each in self._pipelines.values() if not each.timers.at_rest.is_set()]:
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_FOR_TIMERS):
                    for at_rest in firing:
                        await at_rest.wait()
        self._missed_a_turn = not all(at_rest.is_set() for at_rest in firing)

    def _set_alarm(self, state: _LaneState) -> None:
        if state.since is not None and self._has_room(state):
            quiet_for = state.quiet_until - elapsed()
            self._alarm.set(max(state.since, self._storage.now() + quiet_for) if quiet_for > 0 else state.since)

    def _has_room(self, state: _LaneState) -> bool:
        if len(state.retry_leases) >= _RETRY_LEASES_A_LANE:
            return False
        return not state.leases or (
            len(state.leases) < _LEASES_A_LANE
            and sum([len(lease.rows) for lease in state.leases]) <= (_FULL_LEASES_A_LANE - 1) * state.most_rows
            and self._bytes < _SHARED_BYTES
            and not state.outage.failures
        )

    def _requests(self) -> list[Request]:
        """For the lanes that have something due, the one that has waited longest first."""
        now, most, instant, rows, requests = self._storage.now(), self._alarm.ahead, elapsed(), 0, []
        lanes = self._lanes.values()
        due = [each for each in lanes if each.since is not None and each.since <= now + each.ahead(most, instant)]
        for state in sorted(due, key=lambda state: state.served):
            if not (running := self._pipelines.get(state.lane.pipeline)):
                state.since = None  # its messages wait for a replica that runs it, and knows its limits
            elif state.quiet_until <= instant and self._has_room(state):
                if (rows := rows + state.rows) > _CLAIM_ROWS:
                    self._is_behind = True
                    break
                requests.append(self._request(state, running, state.ahead(most, instant)))
                state.since = state.first_seen = None
        return requests

    def _request(self, state: _LaneState, running: RunningPipeline, ahead: int) -> Request:
        lane, last = state.lane, state.last
        since = min([each for each in (state.since, state.first_seen) if each is not None])
        request = Request(lane, since, min(state.rows, state.most_rows), sweep=last.sweep, lag=last.lag)
        request.input_first, request.crowd = running.ingest.comes_first, last.crowd
        if route := running.pipeline.routes_by_name.get(lane.route):
            request.obey(route)
            request.allowance = min(self._round_trip, _MOST_ALLOWANCE)
        request.ahead = 0 if request.rate else ahead
        return request

    def _most_rows(self, destination: Destination) -> int:
        if not isinstance(destination, Sink):
            return _LEASE_ROWS
        pace = self._connectors.sender_to(destination).pace
        return min(_LEASE_ROWS, pace.messages * pace.calls * _ROUNDS_A_LEASE)

    async def _claim(self, requests: list[Request]) -> None:
        storage, asked_at, pipelines = self._storage, time.monotonic(), dict(self._pipelines)
        is_steady = storage.steady_for > 2 * _RELEASED_WITHIN
        leases_after = storage.now() - int(_RELEASED_WITHIN * SECOND) if is_steady else 0
        claims = await storage.run_often(claim, requests, min(_CLAIM_BYTES, _MAX_BYTES - self._bytes), leases_after)
        self._round_trip = int((time.monotonic() - asked_at) * SECOND)
        for lane, claimed in claims.items():
            state, running = self._lanes[lane], pipelines[lane.pipeline]
            lease, claimed.lease = claimed.lease, None
            state.last, state.quiet_until = claimed, max(state.quiet_until, elapsed() + claimed.wait)
            if lease:
                self._start(state, running, lease, asked_at)
            self._is_behind |= bool(claimed.crowd)
            if (due := claimed.next_due) is not None and (
                claimed.is_behind or claimed.crowd or running.attends_to(due)
            ):
                self.expect(lane, due)

    def _start(self, state: _LaneState, running: RunningPipeline, lease: Lease, asked_at: float) -> None:
        is_behind, route = state.last.is_behind, running.pipeline.routes_by_name.get(state.lane.route)
        # A claim looks at `rows` rows however few of them it takes, so that follows their number and size.
        most = _LEASE_ROWS if is_behind or len(lease.rows) > FEW_ROWS // 2 else FEW_ROWS
        state.rows, state.served = min(most, 2 + 2 * LEASE_BYTES * len(lease.rows) // (lease.size + 1)), elapsed()
        delivery = self._delivery(running, lease, route.max_attempts if route else None, asked_at)
        if delivery.is_awaited or lease.rate or lease.is_gated:
            state.keep_near()
        delivery.is_awaited |= is_behind
        delivery.is_cancelled = running.ingest.cancels.reach
        (state.retry_leases if delivery.is_retry else state.leases).append(lease)
        self._bytes += lease.size
        self._is_behind |= is_behind
        self._deliveries.add(delivery)
        self._tasks.create_task(self._deliver(state, delivery))

    def _delivery(self, running: RunningPipeline, lease: Lease, max_attempts: int | None, asked_at: float) -> Delivery:
        if isinstance(destination := lease.lane.destination, RemoteStep):
            from jorel.service.remote import CALLS_AT_ONCE, RemoteCall

            slots = self._slots.setdefault(destination, Slots(CALLS_AT_ONCE))
            return RemoteCall(self._storage, running.routes, lease, slots, max_attempts, asked_at)
        sender = self._connectors.sender_to(destination)
        slots = self._slots.setdefault(destination, Slots(sender.pace.calls))
        return Publication(sender, lease, slots, max_attempts, asked_at)

    async def _deliver(self, state: _LaneState, delivery: Delivery) -> None:
        result = delivery.result
        publishing = self._publishing[delivery] = self._tasks.create_task(delivery.publish())
        await asyncio.wait([publishing])
        del self._publishing[delivery]
        result.ended = self._storage.now()
        if result.sent and delivery.is_retry:
            state.retries.ended()
        delivery.is_awaited |= self._stopping or not self._has_room(state)
        if backoff := await delivery.settle(self._settler):
            state.outage.failed(result.error or result.first_failures[-1].reason)
            state.last.backs_off, state.quiet_until = True, elapsed() + backoff
        elif result.answered:
            state.outage.ended()
        if result.failed:
            state.retries.failed(next(iter(result.failed.values())).reason)
        was_crowded = self._bytes >= _SHARED_BYTES
        self._deliveries.remove(delivery)
        (state.retry_leases if delivery.is_retry else state.leases).remove(delivery.lease)
        self._bytes -= delivery.lease.size
        for each in self._lanes.values() if was_crowded else [state]:
            self._set_alarm(each)
        if state.last.is_behind:
            self._alarm.hurry()
        self._changed.set()
        self._on_settled(delivery)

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
        return not self._claiming and not self._deliveries

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            self._changed.clear()
            await self._changed.wait()
