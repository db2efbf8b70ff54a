"""One pipeline on one replica: its ingest and its timers."""

import asyncio
from collections.abc import Callable

from jorel.config import Config
from jorel.core.edges import Source
from jorel.service.ingest import Ingest
from jorel.service.schedules import run_schedules
from jorel.service.storage import Storage
from jorel.service.timers import Timers
from jorel.store import health, versions
from jorel.store.effects import Applied


class RunningPipeline:
    def __init__(
        self, storage: Storage, config: Config, source: Source | None, on_applied: Callable[[Applied], None]
    ) -> None:
        self.config, self.pipeline, self.source = config, config.pipeline, source
        self.ingest = Ingest(storage, self.pipeline, on_applied)
        self.timers = Timers(storage, self.pipeline, on_applied)
        self._storage, self._on_applied = storage, on_applied
        self._closed = asyncio.Event()

    async def register(self) -> None:
        await self._storage.run(health.register, self.pipeline)
        await self._storage.run(versions.register, self.pipeline)

    async def run(self) -> None:
        """Runs until it is closed, and all that its source delivered is stored and acked."""
        async with asyncio.TaskGroup() as tasks:
            chores = [
                tasks.create_task(self.timers.run()),
                tasks.create_task(run_schedules(self._storage, self.pipeline, self._on_applied)),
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

    @property
    def keeping_up(self) -> bool:
        return not self.source or self.source.keeping_up
