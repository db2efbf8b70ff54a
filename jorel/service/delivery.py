"""Publishing the rows of one lease."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator

from jorel.core.edges import PublishFailed, Refused, Sink
from jorel.core.limits import MAX_REQUEST_MESSAGES
from jorel.core.message import OUTPUT_ID, Message
from jorel.core.times import SECOND
from jorel.store.claim import LEASE, Lease
from jorel.store.lanes import LaneKind
from jorel.store.settle import Result

_REQUESTS_AT_ONCE = 200


class Delivery:
    def __init__(self, sink: Sink, lease: Lease, asked_at: float) -> None:
        self.lease, self.result = lease, Result()
        self.renewed = asked_at  # by the monotonic clock, from before the database was asked
        self.stopping = False
        self._sink = sink
        for message, output_id in zip(lease.messages, lease.ids, strict=True):
            # Just decoded, so nothing shares them. A replayed output has its id already.
            message.attributes.setdefault(OUTPUT_ID, output_id.hex())

    async def publish(self) -> None:
        """Fills in `result` as answers come, so that it is right even if this is cancelled."""
        if self.lease.expired:
            self.result.dead = dict.fromkeys(
                range(len(self.lease.messages)), "expired: it waited past its route's expires-after"
            )
            return
        runs = list(self._runs())
        pending = iter(runs)

        async def work() -> None:
            for run in pending:
                for start in range(0, len(run), MAX_REQUEST_MESSAGES):
                    await self._send(run[start : start + MAX_REQUEST_MESSAGES])

        await asyncio.gather(*(work() for _ in runs[:_REQUESTS_AT_ONCE]))

    def outputs(self, indexes: list[int]) -> list[Message]:
        return [self.lease.messages[index] for index in indexes]

    def _runs(self) -> Iterator[list[int]]:
        """Groups of rows. The groups go out side by side, and each group one request at a time."""
        indexes = range(len(self.lease.messages))
        if self.lease.lane.kind is not LaneKind.ORDERED:
            yield from (
                list(indexes[start : start + MAX_REQUEST_MESSAGES]) for start in indexes[::MAX_REQUEST_MESSAGES]
            )
            return
        by_ordering_key = defaultdict(list)
        for index in indexes:
            by_ordering_key[self.lease.messages[index].ordering_key].append(index)
        yield from by_ordering_key.values()

    async def _send(self, indexes: list[int]) -> None:
        # Once the lease may have lapsed, as after a freeze, another replica may have sent or cancelled these rows.
        if self.result.error or self.stopping or time.monotonic() - self.renewed > LEASE / SECOND:
            self.stopping = True
            return
        try:
            await self._sink.publish(self.lease.lane.topic, self.outputs(indexes))
        except Refused as refusal:
            if len(indexes) == 1:
                self.result.dead[indexes[0]] = f"the topic refused it: {refusal}"
            else:
                await self._send(indexes[: len(indexes) // 2])
                await self._send(indexes[len(indexes) // 2 :])
        except PublishFailed as failure:
            self.result.error = str(failure)
        else:
            self.result.sent += indexes
