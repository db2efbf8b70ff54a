"""What every replica does on the side: find the others' work, report on its input, and prune."""

import asyncio
import itertools
import secrets
import time
from collections import Counter
from collections.abc import Mapping

import structlog

from jorel.core.times import SECOND
from jorel.core.watermark import LATE, Cause
from jorel.service.dispatch import Dispatcher
from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store import stats, tallies, upkeep
from jorel.store.db import clock_steps
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks
from jorel.store.keys import firing
from jorel.store.outbox import lanes, leases

log = structlog.get_logger()

Pipelines = Mapping[str, RunningPipeline]

_POLL_EVERY = 0.5
_SOON = 2 * SECOND
_REPORT_EVERY = 1.0
_PRUNE_EVERY = 6.0
_ADD_UP_EVERY = 2.0
_AGE_EVERY = 30  # rounds of adding up
_MINUTES_KEPT = 65
_GRACE = 2.0  # after an outage, for the holders of leases that ran out during it to settle or renew them


async def poll(storage: Storage, pipelines: Pipelines, dispatcher: Dispatcher) -> None:
    """A replica wakes on time for what it stored itself. This finds the rest."""

    async def once(tx: Transaction) -> bool:
        """Returns whether anything is due soon."""
        times = []
        for lane, due, retry_at in await lanes.ready_times(tx):
            if running := pipelines.get(lane.pipeline):
                if retry_at <= tx.now:
                    dispatcher.end_backoff(lane)
                if running.attends_to(due):
                    dispatcher.expect_first(lane, due)
                times.append(due)
        for name, wake in (await firing.next_wakes(tx)).items():
            if wake is not None and (running := pipelines.get(name)):
                if running.attends_to(wake):
                    running.timers.expect(wake)
                times.append(wake)
        return any(at < tx.now + _SOON for at in times)

    while True:
        started = time.monotonic()
        pause = _POLL_EVERY if await storage.run_often(once) else 2 * _POLL_EVERY
        # While a long transaction blocks vacuum, the query wades through dead rows. It must not take over.
        await asyncio.sleep(min(max(pause, 5 * (time.monotonic() - started)), 4 * _POLL_EVERY))


async def report(storage: Storage, pipelines: Pipelines) -> None:
    async def once(tx: Transaction) -> tuple[int, dict[str, Cause | None]]:
        await tx.begun()
        released = await leases.release_expired(tx) if storage.steady_for > _GRACE else 0
        found = await watermarks.report(tx, {name: running.report() for name, running in pipelines.items()})
        for name, keeps_time in (await watermarks.keep_time(tx, replica, list(pipelines))).items():
            if running := pipelines.get(name):
                running.is_timekeeper = keeps_time
        return released, {name: each.cause if tx.now - each.at > LATE else None for name, each in found.items()}

    logged: dict[str, Cause | None] = {}
    replica = secrets.randbits(62)
    while True:
        released, causes = await storage.run_often(once)
        if released:
            log.warning("leases ran out; their messages may go out twice", count=released)
        for name, cause in causes.items():
            if cause and cause != logged.get(name):
                log.info("keyed messages and windows wait for ingest", pipeline=name, cause=cause.value)
            elif not cause and logged.get(name):
                log.info("ingest has caught up", pipeline=name)
        logged |= causes
        await asyncio.sleep(_REPORT_EVERY)


async def watch_clock(storage: Storage) -> None:
    clock, steps, was_behind = storage.database.clock, None, False
    while True:
        await storage.run_often(clock_steps.share_correction, clock)
        if clock.correction and not was_behind:
            log.warning("the database's clock is behind; going by publish times", seconds=clock.correction // SECOND)
        elif was_behind and not clock.correction:
            log.info("the database's clock is no longer corrected")
        was_behind = bool(clock.correction)
        if steps != clock.steps:  # and at the start, for a step that came while no replica ran
            steps = clock.steps
            await storage.run(clock_steps.end_waits)
        await asyncio.sleep(_REPORT_EVERY)


async def evict(storage: Storage) -> None:
    """On a loop of its own, since every other may be waiting for the locks that it frees."""
    while True:
        await asyncio.sleep(2 * _REPORT_EVERY)
        if evicted := await storage.run_often(upkeep.evict_stalled):
            log.warning("ended the database sessions of a stalled replica", count=evicted)


async def prune(storage: Storage, pipelines: Pipelines) -> None:
    while True:
        more = [await storage.run(upkeep.prune, running.pipeline) for running in list(pipelines.values())]
        await asyncio.sleep(0 if any(more) else _PRUNE_EVERY)


async def record_put_off(storage: Storage) -> None:
    """Waits for room on the disk, if need be."""

    async def write(tx: Transaction) -> None:
        changes = Counter(storage.put_off)
        stats.write_changes(tx, changes)
        tx.after_commit.append(lambda: storage.put_off.subtract(changes))

    while True:
        if any(storage.put_off.values()):
            await storage.run(write)
        for tally in [tally for tally, change in storage.put_off.items() if not change]:
            del storage.put_off[tally]
        await asyncio.sleep(_REPORT_EVERY)


async def add_up(storage: Storage) -> None:
    after, size = 0, tallies.FOLD_BYTES

    async def fold(tx: Transaction) -> tuple[int | None, bool]:
        nonlocal size
        tried, size = size, max(size // 2, 1)  # for the next try, should this one fail
        return await tallies.fold(tx, after, tried)

    for count in itertools.count():
        if not count % _AGE_EVERY:
            await storage.run(tallies.age, _MINUTES_KEPT)
            after = 0  # for a change that was committed long after it got its id
        # Starting near the last round's rows skips the dead ones that a long transaction keeps in the index.
        first, more = await storage.run_often(fold)
        size = min(4 * size, tallies.FOLD_BYTES)
        after = after if first is None else first - 1
        await asyncio.sleep(0 if more else _ADD_UP_EVERY)
