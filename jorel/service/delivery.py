"""Handing over the rows of one lease. `core/retries.py` says what a failure holds up.

No call begins later than `_BEGIN_WITHIN` after the claim. Rows that are left by then go back and are claimed afresh,
so a pause, a cancel or an expiry stops them, however slow their destination is.
"""

import asyncio
import time
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, nullcontext
from itertools import groupby

from jorel.connectors.contracts import Pace, Sender
from jorel.core import retries
from jorel.core.destination import DestinationFailed, Feed, PublishFailed, Refused, Sink
from jorel.core.effects import DeadLetter, Stage
from jorel.core.envelope import Envelope
from jorel.core.message import OUTPUT_ID
from jorel.core.times import MILLISECOND, SECOND
from jorel.service.settler import Settler
from jorel.store.db.clock import elapsed
from jorel.store.outbox.lanes import LaneKind
from jorel.store.outbox.leases import LEASE, Lease
from jorel.store.outbox.settle import Ended, Failure, Result
from jorel.store.outbox.sort_keys import time_in

_BEGIN_WITHIN = 1.2
_SHARE_A_CALL = 18 * MILLISECOND  # rows that are due within this of each other wait for the last of them
_TIMER_STEP = 0.0005  # the loop rounds a sleep to whole milliseconds

Run = list[int]  # rows that go out one call at a time, by index


class Slots:
    """The calls that a replica may have open to one destination. Retries may take only half, in case they all hang."""

    def __init__(self, calls: int) -> None:
        self.calls, self.retries = asyncio.Semaphore(calls), asyncio.Semaphore(max(1, calls // 2))


class Delivery(ABC):
    def __init__(self, lease: Lease, slots: Slots, max_attempts: int | None, asked_at: float) -> None:
        self.lease, self.result = lease, Result()
        self.renewed = asked_at  # by the monotonic clock, from before the database was asked
        self.stopping, self.is_retry = False, any(row.attempts for row in lease.rows)
        # The next message of an ordering key waits for the settlement, and so does a fed pipeline's watermark.
        self.is_awaited = isinstance(lease.lane.destination, Feed) or any(each.ordering_key for each in lease.messages)
        self.is_cancelled: Callable[[Envelope], bool] = lambda _: False  # by a cancel that the claim did not see
        self._slots = [slots.retries, slots.calls] if self.is_retry else [slots.calls]
        self._max_attempts, self._failures_in_a_row = max_attempts, 0
        self._deadline, self._begun = time.monotonic() + _BEGIN_WITHIN, 0

    @abstractmethod
    async def publish(self) -> None:
        """Fills in `result` as answers come, so that it is right even if this is cancelled."""

    @abstractmethod
    async def _call(self, indexes: list[int]) -> None:
        """One call, which raises as a sender does."""

    @abstractmethod
    def _dead_letter(self, message: Envelope, reason: str) -> DeadLetter: ...

    async def settle(self, settler: Settler) -> int:
        """Returns how long its lane now backs off for."""
        has_leftovers = len(self.result.sent) < len(self.lease.rows)
        return await settler.settle(Ended(self.lease, self.result), soon=self.is_awaited or has_leftovers)

    def outputs(self, indexes: list[int]) -> list[Envelope]:
        return [self.lease.messages[index] for index in indexes]

    async def _send_all(self, pace: Pace) -> None:
        runs = [(at, run) for at, indexes in self._by_time() for run in self._runs(indexes, pace)]
        pending = iter(runs)

        async def work() -> None:
            for at, run in pending:
                if at > self.lease.claimed:
                    await self._wait_until(at)
                    run = self._without_cancelled(run)
                while run and await self._send(batch := await self._next_batch(run, pace)):
                    run = run[len(batch) :]

        await (work() if len(runs) == 1 else asyncio.gather(*(work() for _ in runs[: pace.calls])))

    async def _next_batch(self, run: Run, pace: Pace) -> list[int]:
        """Waits until it may go, since a lease can hold a rate's coming allowance."""
        batch, lease = run[: self._batch_size(pace, run[0])], self.lease
        if lease.rate:
            self._begun += len(batch)
            await self._wait_until(lease.first_send + lease.rate.time_for(self._begun - 1))
        return batch

    async def _wait_until(self, at: int) -> None:
        while (early := self.lease.claimed_by + at - self.lease.claimed - elapsed()) > 0:
            await asyncio.sleep(early / SECOND + _TIMER_STEP)

    def _by_time(self) -> Iterator[tuple[int, list[int]]]:
        """The rows that go out together, and when. Some may have been leased before their time."""
        lease, rows = self.lease, self.lease.rows
        indexes = [index for index in range(len(rows)) if index not in lease.dead]
        if time_in(lease.stretch[1]) <= lease.claimed:  # as in a backlog, which is spared the sort
            yield from [(lease.claimed, indexes)] if indexes else []
            return
        times = [time_in(row.sort_key) for row in rows]
        if lease.lane.kind is LaneKind.ORDERED:  # an order group stays together
            last = dict(sorted(zip([row.group for row in rows], times, strict=True)))
            times = [last[row.group] for row in rows]
        indexes.sort(key=times.__getitem__)
        while indexes:
            count = bisect_right(indexes, max(times[indexes[0]] + _SHARE_A_CALL, lease.claimed), key=times.__getitem__)
            yield times[indexes[count - 1]], indexes[:count]
            indexes = indexes[count:]

    def _without_cancelled(self, run: Run) -> Run:
        """Those go back to wait for their cancel to be stored, and so does the rest of their order group."""
        lease = self.lease
        stopped = {index for index in run if self.is_cancelled(lease.messages[index])}
        if stopped and lease.lane.kind is LaneKind.ORDERED:
            groups = {lease.rows[index].group for index in stopped}
            stopped = {index for index in run if lease.rows[index].group in groups}
        return [index for index in run if index not in stopped]

    def _runs(self, indexes: list[int], pace: Pace) -> Iterator[Run]:
        """An order group stays in one run. Groups share a run where one call can hold them."""
        lease, rows = self.lease, self.lease.rows
        size = self._batch_size(pace, max(indexes, key=lambda index: rows[index].attempts))
        if lease.lane.kind is not LaneKind.ORDERED:
            yield from (indexes[start : start + size] for start in range(0, len(indexes), size))
            return
        shared: Run = []
        for _, members in groupby(indexes, lambda index: rows[index].group):
            group = list(members)
            if lease.messages[group[0]].ordering_key and not pace.mixes_ordering_keys:
                yield group
                continue
            if shared and len(shared) + len(group) > size:
                yield shared
                shared = []
            shared += group
        yield from [shared] if shared else []

    def _batch_size(self, pace: Pace, index: int) -> int:
        usual = min(pace.messages, self.lease.rate.burst) if self.lease.rate else pace.messages
        return retries.batch_size(usual, self.lease.rows[index].attempts, self._max_attempts)

    async def _send(self, indexes: list[int]) -> bool:
        """Returns whether all of them are done with, so that what follows them in their run may go."""
        try:
            async with AsyncExitStack() as slots:
                if not await self._may_begin(slots):
                    return False
                await self._call(indexes)
        except Refused as refusal:
            self.result.answered = True
            return await self._find_refused(indexes, refusal)
        except DestinationFailed as failure:
            self.result.error = str(failure)
            return False
        except PublishFailed as failure:
            return self._fail(indexes, Failure(str(failure), failure.retry_after))
        self.result.sent += indexes
        self.result.answered, self._failures_in_a_row = True, 0
        return True

    async def _may_begin(self, slots: AsyncExitStack) -> bool:
        try:
            for each in self._slots:
                async with asyncio.timeout(self._deadline - time.monotonic()) if each.locked() else nullcontext():
                    await slots.enter_async_context(each)
        except TimeoutError:
            return False
        # Once the lease may have lapsed, as after a freeze, another replica may have sent or cancelled these rows.
        lapsed = time.monotonic() - self.renewed > LEASE / SECOND
        gave_up = self.result.error or self._failures_in_a_row >= retries.CALLS_TO_BLAME_ALL
        return not (self.stopping or lapsed or gave_up or time.monotonic() > self._deadline)

    async def _find_refused(self, indexes: list[int], refusal: Refused) -> bool:
        """Halves the batch until the message at fault is alone."""
        if len(indexes) == 1:
            kind = "sink" if isinstance(self.lease.lane.destination, Sink) else "topic"
            return self._give_up(indexes[0], f"the {kind} refused it: {refusal}")
        rows, middle = self.lease.rows, len(indexes) // 2
        first, second = indexes[:middle], indexes[middle:]
        if self.lease.lane.kind is LaneKind.ORDERED and rows[first[-1]].group == rows[second[0]].group:
            done = await self._send(first) and await self._send(second)
        else:
            done = all(await asyncio.gather(self._send(first), self._send(second)))
        if not done and not self.result.error:
            # Time ran out. Counting this as an attempt makes the next try start from smaller batches.
            ended = {*self.result.sent, *self.result.dead, *self.result.failed}
            self.result.failed |= dict.fromkeys(set(indexes) - ended, Failure(f"its batch was refused: {refusal}"))
        return done

    def _fail(self, indexes: list[int], failure: Failure) -> bool:
        attempts = self.lease.rows[indexes[0]].attempts
        self._failures_in_a_row += 1
        if not attempts:
            self.result.first_failures.append(failure)
        if len(indexes) == 1 and retries.is_last_attempt(attempts, self._max_attempts):
            return self._give_up(indexes[0], f"gave up after {attempts + 1} attempts: {failure.reason}")
        self.result.failed |= dict.fromkeys(indexes, failure)
        return False

    def _give_up(self, index: int, reason: str) -> bool:
        self.result.dead[index] = self._dead_letter(self.lease.messages[index], reason)
        return True


class Publication(Delivery):
    def __init__(self, sender: Sender, lease: Lease, slots: Slots, max_attempts: int | None, asked_at: float) -> None:
        super().__init__(lease, slots, max_attempts, asked_at)
        self._sender = sender
        for message, output_id in zip(lease.messages, lease.ids, strict=True):
            # Just decoded, so nothing shares them. A replayed output has its id already.
            message.attributes.setdefault(OUTPUT_ID, output_id.hex())

    async def publish(self) -> None:
        await self._send_all(self._sender.pace)

    async def _call(self, indexes: list[int]) -> None:
        await self._sender.publish(self.lease.lane.destination, self.outputs(indexes))

    def _dead_letter(self, message: Envelope, reason: str) -> DeadLetter:
        return DeadLetter(message, reason, self.lease.lane.route, Stage.OUTPUT, str(self.lease.lane.destination))
