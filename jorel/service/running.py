"""One pipeline on one replica: its ingest and its timers.

Replicas that all woke for every due time would do the same work several times over. So one of them is the pipeline's
timekeeper, and wakes on time. The others stand by: they take only what their polls find overdue.
Nothing but cost and punctuality depends on there being exactly one.
"""

import asyncio
from collections.abc import Callable
from contextlib import AsyncExitStack

from jorel.config import Config
from jorel.connectors.contracts import Source
from jorel.core.times import MILLISECOND
from jorel.core.watermark import BACKLOG_SILENCE
from jorel.service.ingest import Ingest
from jorel.service.schedules import run_schedules
from jorel.service.storage import Storage
from jorel.service.timers import Timers
from jorel.store.commit import Committed
from jorel.store.db.clock import elapsed
from jorel.store.ingest import watermarks
from jorel.store.pipelines import route_versions
from jorel.store.pipelines.route_versions import RouteVersions

_OVERDUE = 400 * MILLISECOND  # a row that went out on time has been settled by then
_FOUND_WITHIN = 1_200 * MILLISECOND  # by the timekeeper's poll, once another replica has stored it


class RunningPipeline:
    def __init__(
        self, storage: Storage, config: Config, sources: list[Source], on_committed: Callable[[Committed], None]
    ) -> None:
        self.config, self.pipeline, self.sources = config, config.pipeline, sources
        self.routes = RouteVersions(self.pipeline)
        self.ingest = Ingest(storage, self.routes, sources, self._on_stored)
        self.timers = Timers(storage, self.routes, on_committed, self.ingest.comes_first)
        self.is_timekeeper, self._punctual_until = True, 0
        self._storage, self._on_committed = storage, on_committed
        self._closed = asyncio.Event()

    def attends_to(self, due: int) -> bool:
        """Whether this replica is to wake for what is due then, and not leave it to the timekeeper."""
        return self.is_timekeeper or elapsed() < self._punctual_until or due < self._storage.now() - _OVERDUE

    async def register(self) -> None:
        await self._storage.run(watermarks.register, self.pipeline)
        await self._storage.run(route_versions.register, self.pipeline)

    async def run(self) -> None:
        """Runs until it is closed, and all that its sources delivered is stored and acked."""
        async with asyncio.TaskGroup() as tasks, AsyncExitStack() as ending:
            ending.callback(self.ingest.abandon)
            chores = [
                tasks.create_task(self.timers.run()),
                tasks.create_task(run_schedules(self._storage, self.routes, self._on_stored)),
            ]
            async with asyncio.TaskGroup() as reading:
                for source in self.sources:
                    reading.create_task(self.ingest.read(source))
            await self._closed.wait()
            for chore in chores:
                chore.cancel()

    def close(self) -> None:
        self._closed.set()
        for source in self.sources:
            source.close()

    def report(self) -> watermarks.Report:
        """The cancel for one subscription's message may be in another, so input is being read only while all are."""
        can_lag = any(source.origin.can_lag for source in self.sources)
        return watermarks.Report(all(source.is_reading for source in self.sources), BACKLOG_SILENCE * can_lag)

    def _on_stored(self, committed: Committed) -> None:
        soon = committed.now + _FOUND_WITHIN
        if any(due is not None and due < soon for due in (committed.wake, *committed.work.values())):
            self._punctual_until = elapsed() + _FOUND_WITHIN  # the timekeeper may not learn of it in time
        self._on_committed(committed)
