"""Settling leases. Nothing waits for most of them, so they gather and share a transaction."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator

from jorel.core.times import MILLISECOND
from jorel.service.alarm import BEAT, Alarm
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.outbox.settle import Ended, settle

# A crash repeats what was sent within these two times. The second is for a beat to come by itself.
_GATHER, _PATIENCE = 110 * MILLISECOND, 40 * MILLISECOND
_ROWS_AT_ONCE = 4_000

_Waiting = tuple[Ended, asyncio.Future[int]]


class Settler:
    def __init__(self, storage: Storage, on_committed: Callable[[Committed], None]) -> None:
        self._storage, self.on_committed = storage, on_committed
        self._alarm = Alarm(storage.now, storage.beat)
        self._waiting: list[_Waiting] = []
        self._last = 0

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            while True:
                self._alarm.patience = _PATIENCE
                await self._alarm.wait()
                waiting, self._waiting, self._last = self._waiting, [], self._storage.now()
                for group in _groups(waiting):
                    tasks.create_task(self._settle(group))

    async def settle(self, ended: Ended, *, soon: bool) -> int:
        """Returns how long the lease's lane now backs off for."""
        backoff = asyncio.Future[int]()
        self._waiting.append((ended, backoff))
        self._alarm.set(min(self._last, self._storage.now()) + _GATHER)
        if soon:
            self.hurry()
        return await backoff

    def hurry(self) -> None:
        if self._waiting:
            self._alarm.patience = BEAT
            self._alarm.set(0)

    async def _settle(self, group: list[_Waiting]) -> None:
        committed, backoffs = await self._storage.run_often(settle, [ended for ended, _ in group])
        self.on_committed(committed)
        for ended, backoff in group:
            if not backoff.done():
                backoff.set_result(backoffs.get(ended.lease.term, 0))


def _groups(waiting: list[_Waiting]) -> Iterator[list[_Waiting]]:
    by_pipeline: dict[str, list[_Waiting]] = defaultdict(list)
    for each in waiting:
        group = by_pipeline[pipeline := each[0].lease.lane.pipeline]
        group.append(each)
        if sum([len(ended.lease.rows) for ended, _ in group]) >= _ROWS_AT_ONCE:
            yield by_pipeline.pop(pipeline)
    yield from by_pipeline.values()
