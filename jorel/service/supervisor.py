"""Keeping a replica's pipelines as the registry says. One that fails stops alone, and is tried again."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from jorel.config import Config
from jorel.config.outline import conflicts, outline_of
from jorel.core.plugin_versions import NeedsAttention
from jorel.core.times import SECOND
from jorel.errors import JorelError
from jorel.service.connectors import Connectors
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.failures import BrokenQuery, first_line
from jorel.store.ingest import watermarks
from jorel.store.pipelines import plugin_state, registry
from jorel.store.pipelines.registry import Entry, Owner

log = structlog.get_logger()

_FIRST_RETRY, _LAST_RETRY = 1.0, 15.0
_MENDED_AFTER = 1.5  # seconds of running, since a source that is wrong takes a moment to say so
_DRAIN_WITHIN = 8.0
_START_WITHIN = 5.0  # a long migration of one pipeline must not hold the replica back


@dataclass(eq=False)
class _Runner:
    """One version of one pipeline on this replica, through all the tries to run it."""

    name: str
    version: int | None  # None for the file's
    task: asyncio.Task[None] = field(init=False)
    running: RunningPipeline | None = None
    since: float = 0
    reason: str | None = None
    thorough: bool = False  # whether its next start looks at all that it has stored
    tried: asyncio.Event = field(default_factory=asyncio.Event)
    retired: asyncio.Event = field(default_factory=asyncio.Event)

    def retire(self) -> None:
        if not self.retired.is_set():
            self.retired.set()
            if self.running:
                self.running.close()
            # What it still holds after that was not acked, and comes again.
            asyncio.get_running_loop().call_later(_DRAIN_WITHIN, self.task.cancel)


class Supervisor:
    def __init__(
        self,
        storage: Storage,
        config: Config,
        pipelines: dict[str, RunningPipeline],
        connectors: Connectors,
        on_committed: Callable[[Committed], None],
    ) -> None:
        """It keeps `pipelines` to those that are running."""
        self._storage, self._config, self._pipelines = storage, config, pipelines
        self._connectors, self._on_committed = connectors, on_committed
        self._outlines = {name: outline_of(each) for name, each in config.all.items()}
        self._runners: dict[str, _Runner] = {}
        self._reported: set[str] = set()
        self._finishing = False
        self._tasks = asyncio.TaskGroup()
        self.started = asyncio.Event()

    async def run(self) -> None:
        async with self._tasks:
            await self._follow()
            self._tasks.create_task(self._announce())
            while True:
                await asyncio.sleep(registry.REPORT_EVERY / SECOND)
                await self._follow()

    async def finish(self) -> None:
        self._finishing = True
        for runner in self._runners.values():
            runner.retire()
        if self._runners:
            await asyncio.wait([runner.task for runner in self._runners.values()])

    async def _announce(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_WITHIN):
                for runner in list(self._runners.values()):
                    await runner.tried.wait()
        self.started.set()

    async def _follow(self) -> None:
        entries = await self._report()
        if unclaimed := self._outlines.keys() - entries.keys():
            for name in unclaimed:
                await self._storage.run(registry.claim_for_file, name, self._outlines[name])
            entries = await self._report()
        if self._finishing:
            return
        wanted = {
            name: entry
            for name, entry in entries.items()
            if entry.version or (entry.owner is Owner.FILE and name in self._outlines)
        }
        for name, runner in list(self._runners.items()):
            if name not in wanted or wanted[name].version != runner.version or _is_outdated(runner, wanted[name]):
                runner.retire()
            if runner.task.done():
                del self._runners[name]
        for name, entry in wanted.items():
            if not (before := self._runners.get(name)) or before.retired.is_set():
                runner = self._runners[name] = _Runner(name, entry.version, reason=before.reason if before else None)
                runner.task = self._tasks.create_task(self._keep(runner, before))

    async def _report(self) -> dict[str, Entry]:
        for runner in self._runners.values():
            if runner.reason and runner.running and time.monotonic() - runner.since > _MENDED_AFTER:
                runner.reason = None
                log.info("a pipeline works again", pipeline=runner.name)
        reasons = {name: runner.reason for name, runner in self._runners.items() if runner.reason}
        attention, self._reported = dict.fromkeys(self._reported) | reasons, set(reasons)
        return await self._storage.run_often(registry.report, list(self._outlines), list(self._runners), attention)

    async def _keep(self, runner: _Runner, before: _Runner | None) -> None:
        if before:
            await asyncio.wait([before.task])
        pause = _FIRST_RETRY
        while not runner.retired.is_set():
            try:
                await self._run(runner)
            except Exception as error:
                cause = first_cause(error)
                if isinstance(cause, BrokenQuery):
                    raise
                if len(self._runners) == 1 and runner.version is None and not isinstance(cause, NeedsAttention):
                    raise  # with nothing else to run, it is better to exit and be seen
                self._failed(runner, cause)
            runner.tried.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(runner.retired.wait(), pause)
            pause = min(1.3 * pause, _LAST_RETRY)

    def _failed(self, runner: _Runner, cause: BaseException) -> None:
        reason = first_line(cause) if isinstance(cause, JorelError) else f"{type(cause).__name__}: {first_line(cause)}"
        if reason != runner.reason:
            log.warning("a pipeline needs attention; its messages are kept", pipeline=runner.name, reason=reason)
        runner.reason, runner.thorough = reason, isinstance(cause, NeedsAttention)

    async def _run(self, runner: _Runner) -> None:
        if not (
            config := await (self._managed(runner.name, runner.version) if runner.version else self._filed(runner))
        ):
            return
        running = RunningPipeline(self._storage, config, self._connectors.sources_of(config), self._on_committed)
        await running.register()
        if keys := await self._storage.run(plugin_state.migrate, running.routes, runner.thorough):
            log.info("migrated stored state", pipeline=runner.name, keys=keys)
        if runner.retired.is_set():
            return
        runner.running, runner.since = running, time.monotonic()
        self._pipelines[runner.name] = running
        runner.tried.set()
        if runner.version:
            log.info("running a managed pipeline", pipeline=runner.name, version=runner.version)
        try:
            await running.run()
        finally:
            runner.running = None
            del self._pipelines[runner.name]

    async def _filed(self, runner: _Runner) -> Config:
        await self._storage.run(registry.claim_for_file, runner.name, self._outlines[runner.name])
        config = self._config.all[runner.name]
        await self._storage.run(watermarks.register, config.pipeline)  # for `status`, even if its source cannot be made
        return config

    async def _managed(self, name: str, version: int) -> Config | None:
        if config := await self._storage.run(plugin_state.load_managed, self._config, name, version):
            # The file may have changed since this was committed, and then it is the managed pipeline that gives way.
            others = self._outlines | await self._storage.run(registry.outlines, Owner.API)
            if reason := next(conflicts(name, outline_of(config), others), None):
                raise JorelError(reason)
        return config


def _is_outdated(runner: _Runner, entry: Entry) -> bool:
    """Whether another replica has migrated the pipeline past this one's plugins."""
    own = runner.running.pipeline.plugins if runner.running else {}
    return any(entry.plugins.get(name, 0) > version for name, version in own.items())


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
