"""Keeping a replica's pipelines as the catalog says. One that fails stops alone, and is tried again."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

import structlog

from jorel.config import Config
from jorel.config.outline import conflicts, outline_of
from jorel.core.migrators import NeedsAttention
from jorel.core.times import SECOND
from jorel.errors import JorelError
from jorel.service.edges import Edges
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store import catalog, health, migrating
from jorel.store.catalog import Entry, Owner
from jorel.store.database import first_line
from jorel.store.effects import Applied

log = structlog.get_logger()

_FIRST_RETRY, _LAST_RETRY = 1.0, 15.0
_MENDED_AFTER = 1.5  # seconds of running, since a source that is wrong takes a moment to say so
_DRAIN_WITHIN = 8.0
_START_WITHIN = 5.0  # a long migration of one pipeline must not hold the replica back


@dataclass(eq=False)
class _Slot:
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
        edges: Edges,
        on_applied: Callable[[Applied], None],
    ) -> None:
        """It keeps `pipelines` to those that are running."""
        self._storage, self._config, self._pipelines = storage, config, pipelines
        self._edges, self._on_applied = edges, on_applied
        self._outlines = {name: outline_of(each) for name, each in config.all.items()}
        self._slots: dict[str, _Slot] = {}
        self._reported: set[str] = set()
        self._finishing = False
        self._tasks = asyncio.TaskGroup()
        self.started = asyncio.Event()

    async def run(self) -> None:
        async with self._tasks:
            await self._follow()
            self._tasks.create_task(self._announce())
            while True:
                await asyncio.sleep(catalog.REPORT_EVERY / SECOND)
                await self._follow()

    async def finish(self) -> None:
        self._finishing = True
        for slot in self._slots.values():
            slot.retire()
        if self._slots:
            await asyncio.wait([slot.task for slot in self._slots.values()])

    async def _announce(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_WITHIN):
                for slot in list(self._slots.values()):
                    await slot.tried.wait()
        self.started.set()

    async def _follow(self) -> None:
        entries = await self._report()
        if unclaimed := self._outlines.keys() - entries.keys():
            for name in unclaimed:
                await self._storage.run(catalog.claim_for_file, name, self._outlines[name])
            entries = await self._report()
        if self._finishing:
            return
        wanted = {
            name: entry
            for name, entry in entries.items()
            if entry.version or (entry.owner is Owner.FILE and name in self._outlines)
        }
        for name, slot in list(self._slots.items()):
            if name not in wanted or wanted[name].version != slot.version or _is_outdated(slot, wanted[name]):
                slot.retire()
            if slot.task.done():
                del self._slots[name]
        for name, entry in wanted.items():
            if not (before := self._slots.get(name)) or before.retired.is_set():
                slot = self._slots[name] = _Slot(name, entry.version, reason=before.reason if before else None)
                slot.task = self._tasks.create_task(self._keep(slot, before))

    async def _report(self) -> dict[str, Entry]:
        for slot in self._slots.values():
            if slot.reason and slot.running and time.monotonic() - slot.since > _MENDED_AFTER:
                slot.reason = None
                log.info("a pipeline works again", pipeline=slot.name)
        reasons = {name: slot.reason for name, slot in self._slots.items() if slot.reason}
        attention, self._reported = dict.fromkeys(self._reported) | reasons, set(reasons)
        return await self._storage.run(catalog.report, list(self._outlines), list(self._slots), attention)

    async def _keep(self, slot: _Slot, before: _Slot | None) -> None:
        if before:
            await asyncio.wait([before.task])
        pause = _FIRST_RETRY
        while not slot.retired.is_set():
            try:
                await self._run(slot)
            except Exception as error:
                cause = first_cause(error)
                if len(self._slots) == 1 and slot.version is None and not isinstance(cause, NeedsAttention):
                    raise  # with nothing else to run, it is better to exit and be seen
                self._failed(slot, cause)
            slot.tried.set()
            with suppress(TimeoutError):
                await asyncio.wait_for(slot.retired.wait(), pause)
            pause = min(1.3 * pause, _LAST_RETRY)

    def _failed(self, slot: _Slot, cause: BaseException) -> None:
        reason = first_line(cause) if isinstance(cause, JorelError) else f"{type(cause).__name__}: {first_line(cause)}"
        if reason != slot.reason:
            log.warning("a pipeline needs attention; its messages are kept", pipeline=slot.name, reason=reason)
        slot.reason, slot.thorough = reason, isinstance(cause, NeedsAttention)

    async def _run(self, slot: _Slot) -> None:
        if not (config := await (self._managed(slot.name, slot.version) if slot.version else self._filed(slot))):
            return
        running = RunningPipeline(self._storage, config, self._edges.source_of(config), self._on_applied)
        await running.register()
        if keys := await self._storage.run(migrating.migrate, config.pipeline, slot.thorough):
            log.info("migrated stored state", pipeline=slot.name, keys=keys)
        if slot.retired.is_set():
            return
        slot.running, slot.since = running, time.monotonic()
        self._pipelines[slot.name] = running
        slot.tried.set()
        if slot.version:
            log.info("running a managed pipeline", pipeline=slot.name, version=slot.version)
        try:
            await running.run()
        finally:
            slot.running = None
            del self._pipelines[slot.name]

    async def _filed(self, slot: _Slot) -> Config:
        await self._storage.run(catalog.claim_for_file, slot.name, self._outlines[slot.name])
        config = self._config.all[slot.name]
        await self._storage.run(health.register, config.pipeline)  # for `status`, even if its source cannot be made
        return config

    async def _managed(self, name: str, version: int) -> Config | None:
        if config := await self._storage.run(migrating.load_managed, self._config, name, version):
            # The file may have changed since this was applied, and then it is the managed pipeline that gives way.
            others = self._outlines | await self._storage.run(catalog.outlines, Owner.API)
            if reason := next(conflicts(name, outline_of(config), others), None):
                raise JorelError(reason)
        return config


def _is_outdated(slot: _Slot, entry: Entry) -> bool:
    """Whether another replica has migrated the pipeline past this one's plugins."""
    own = slot.running.pipeline.plugins if slot.running else {}
    return any(entry.plugins.get(name, 0) > version for name, version in own.items())


def first_cause(error: BaseException) -> BaseException:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
