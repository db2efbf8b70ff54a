"""Schedules: every replica wakes for each tick, and the first to lock its row feeds it to the routes."""

import asyncio
from collections.abc import Callable

import structlog

from jorel.core.schedule import Schedule
from jorel.outage import Outage
from jorel.service.alarm import Alarm
from jorel.service.storage import Storage
from jorel.store.commit import Committed
from jorel.store.db.failures import BrokenQuery, first_line
from jorel.store.ingest import schedules
from jorel.store.pipelines.route_versions import RouteVersions

log = structlog.get_logger()

_TICKS_AT_ONCE = 2  # a tick holds a connection while its steps run, and a plugin can block


async def run_schedules(storage: Storage, routes: RouteVersions, on_committed: Callable[[Committed], None]) -> None:
    ticking = asyncio.Semaphore(_TICKS_AT_ONCE)

    async def keep(schedule: Schedule) -> None:
        alarm, outage = Alarm(storage.now, storage.beat), Outage("a schedule", {"schedule": schedule.name})
        ticked = None
        while True:
            try:
                async with ticking:
                    ticked, committed = await storage.run(schedules.tick, routes, schedule, ticked)
            except BrokenQuery:
                raise
            except Exception as error:  # one schedule's fault must not end the replica
                await asyncio.sleep(outage.failed(f"{type(error).__name__}: {first_line(error)}"))
                continue
            outage.ended()
            if committed:
                on_committed(committed)
                log.info("tick", schedule=schedule.name)
            alarm.set(schedule.after(ticked))
            await alarm.wait()

    await storage.run(schedules.register, routes.pipeline)
    async with asyncio.TaskGroup() as tasks:
        for schedule in routes.pipeline.schedules:
            tasks.create_task(keep(schedule))
