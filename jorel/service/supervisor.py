"""Starting and stopping a replica's pipelines. One that fails stops alone, and is tried again."""

import asyncio
from collections.abc import Callable

from jorel.config import Config
from jorel.errors import JorelError
from jorel.outage import Outage
from jorel.service.edges import Edges
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store.effects import Applied

_RETRY_EVERY = 3.0


class Supervisor:
    def __init__(
        self,
        storage: Storage,
        config: Config,
        pipelines: dict[str, RunningPipeline],
        edges: Edges,
        on_applied: Callable[[Applied], None],
    ) -> None:
        """It keeps `pipelines` to those that are running."""
        self._storage, self._config, self._pipelines = storage, config, pipelines
        self._edges, self._on_applied = edges, on_applied
        self._runs: dict[str, asyncio.Task[None]] = {}
        self._outages: dict[str, Outage] = {}
        self._finishing = False
        self._tasks = asyncio.TaskGroup()
        self.started = asyncio.Event()

    async def run(self) -> None:
        async with self._tasks:
            while not self._finishing:
                for name, config in self._config.all.items():
                    if name not in self._pipelines:
                        await self._start(config)
                self.started.set()
                await asyncio.sleep(_RETRY_EVERY)

    async def finish(self) -> None:
        self._finishing = True
        for running in self._pipelines.values():
            running.close()
        if self._runs:
            await asyncio.wait(self._runs.values())

    async def _start(self, config: Config) -> None:
        running = RunningPipeline(self._storage, config, self._edges.source_of(config), self._on_applied)
        await running.register()
        if not self._finishing:
            self._pipelines[config.name] = running
            self._runs[config.name] = self._tasks.create_task(self._run(running))

    async def _run(self, running: RunningPipeline) -> None:
        name = running.config.name
        try:
            await running.run()
        except Exception as error:
            del self._pipelines[name]
            cause = first_cause(error)
            if len(self._config.all) == 1:
                raise  # with nothing else to run, it is better to exit and be seen
            reason = cause if isinstance(cause, JorelError) else repr(cause)
            self._outages.setdefault(name, Outage("a pipeline", {"pipeline": name})).failed(reason)


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
