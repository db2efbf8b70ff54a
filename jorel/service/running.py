"""One pipeline on one replica: its ingest and its timers."""

import asyncio
from collections.abc import Callable

from jorel.config import Config
from jorel.connectors.contracts import Source
from jorel.core.watermark import BACKLOG_SILENCE
from jorel.service.ingest import Ingest
from jorel.service.schedules import run_schedules
from jorel.service.storage import Storage
from jorel.service.timers import Timers
from jorel.store.commit import Committed
from jorel.store.ingest import watermarks
from jorel.store.pipelines import route_versions
from jorel.store.pipelines.route_versions import RouteVersions


class RunningPipeline:
    def __init__(
        self, storage: Storage, config: Config, source: Source | None, on_committed: Callable[[Committed], None]
    ) -> None:
        self.config, self.pipeline, self.source = config, config.pipeline, source
        self.routes = RouteVersions(self.pipeline)
        self.ingest = Ingest(storage, self.routes, on_committed)
        self.timers = Timers(storage, self.routes, on_committed)
        self._storage, self._on_committed = storage, on_committed
        self._closed = asyncio.Event()

    async def register(self) -> None:
        await self._storage.run(watermarks.register, self.pipeline)
        await self._storage.run(route_versions.register, self.pipeline)

    async def run(self) -> None:
        """Runs until it is closed, and all that its source delivered is stored and acked."""
        async with asyncio.TaskGroup() as tasks:
            chores = [
                tasks.create_task(self.timers.run()),
                tasks.create_task(run_schedules(self._storage, self.routes, self._on_committed)),
            ]
            if self.source:
                await self.ingest.read(self.source)
            await self._closed.wait()
            for chore in chores:
                chore.cancel()

    def close(self) -> None:
        self._closed.set()
        if self.source:
            self.source.close()

    def report(self) -> watermarks.Report:
        if not self.source:
            return watermarks.Report(is_reading=True, silence=0)
        return watermarks.Report(self.source.is_reading, BACKLOG_SILENCE if self.source.origin.can_lag else 0)
