"""Handing over the rows of one lease."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator

from jorel.connectors.contracts import Pace, Sender
from jorel.core.destination import PublishFailed, Refused, Sink
from jorel.core.envelope import Envelope
from jorel.core.message import OUTPUT_ID
from jorel.core.times import SECOND
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.outbox.claim import LEASE, Lease
from jorel.store.outbox.lanes import LaneKind
from jorel.store.outbox.settle import Result, settle


class Delivery(ABC):
    def __init__(self, lease: Lease, asked_at: float) -> None:
        self.lease, self.result = lease, Result()
        self.renewed = asked_at  # by the monotonic clock, from before the database was asked
        self.stopping = False

    @abstractmethod
    async def publish(self) -> None:
        """Fills in `result` as answers come, so that it is right even if this is cancelled."""

    @abstractmethod
    async def _hand_over(self, indexes: list[int]) -> None:
        """One call, which raises as a sender does."""

    async def settle(self, storage: Storage) -> tuple[Committed, int]:
        return await storage.run(settle, self.lease, self.result)

    def outputs(self, indexes: list[int]) -> list[Envelope]:
        return [self.lease.messages[index] for index in indexes]

    async def _send_all(self, runs: list[list[int]], pace: Pace) -> None:
        """The runs go out side by side, and each run one call at a time."""
        pending = iter(runs)

        async def work() -> None:
            for run in pending:
                for start in range(0, len(run), pace.messages):
                    await self._send(run[start : start + pace.messages])

        await asyncio.gather(*(work() for _ in runs[: pace.calls]))

    def _in_batches(self, size: int) -> Iterator[list[int]]:
        indexes = range(len(self.lease.messages))
        return (list(indexes[start : start + size]) for start in indexes[::size])

    async def _send(self, indexes: list[int]) -> None:
        # Once the lease may have lapsed, as after a freeze, another replica may have sent or cancelled these rows.
        if self.result.error or self.stopping or time.monotonic() - self.renewed > LEASE / SECOND:
            self.stopping = True
            return
        try:
            await self._hand_over(indexes)
        except Refused as refusal:
            if len(indexes) == 1:
                kind = "sink" if isinstance(self.lease.lane.destination, Sink) else "topic"
                self.result.dead[indexes[0]] = f"the {kind} refused it: {refusal}"
            else:
                await self._send(indexes[: len(indexes) // 2])
                await self._send(indexes[len(indexes) // 2 :])
        except PublishFailed as failure:
            self.result.error = str(failure)
        else:
            self.result.sent += indexes


class Publication(Delivery):
    def __init__(self, sender: Sender, lease: Lease, asked_at: float) -> None:
        super().__init__(lease, asked_at)
        self._sender = sender
        for message, output_id in zip(lease.messages, lease.ids, strict=True):
            # Just decoded, so nothing shares them. A replayed output has its id already.
            message.attributes.setdefault(OUTPUT_ID, output_id.hex())

    async def publish(self) -> None:
        pace = self._sender.pace
        if self.lease.expired:
            return
        if self.lease.lane.kind is LaneKind.ORDERED:
            by_ordering_key = defaultdict(list)
            for index, message in enumerate(self.lease.messages):
                by_ordering_key[message.ordering_key].append(index)
            await self._send_all(list(by_ordering_key.values()), pace)
        else:
            await self._send_all(list(self._in_batches(pace.messages)), pace)

    async def _hand_over(self, indexes: list[int]) -> None:
        await self._sender.publish(self.lease.lane.destination, self.outputs(indexes))
