"""Schedules: every replica wakes for each tick, and the first to lock its row feeds it to the routes."""

import asyncio
from collections.abc import Callable

import structlog

from jorel.core.pipeline import Pipeline
from jorel.core.schedule import Schedule
from jorel.outage import Outage
from jorel.service.alarm import Alarm
from jorel.service.storage import Storage
from jorel.store import schedules
from jorel.store.database import first_line
from jorel.store.effects import Applied

log = structlog.get_logger()


async def run_schedules(storage: Storage, pipeline: Pipeline, on_applied: Callable[[Applied], None]) -> None:
    async def keep(schedule: Schedule) -> None:
        alarm, outage = Alarm(storage.now), Outage("a schedule", {"schedule": schedule.name})
        ticked = None
        while True:
            try:
                ticked, applied = await storage.run(schedules.tick, pipeline, schedule, ticked)
            except Exception as error:  # one schedule's fault must not end the replica
                await asyncio.sleep(outage.failed(f"{type(error).__name__}: {first_line(error)}"))
                continue
            outage.ended()
            if applied:
                on_applied(applied)
                log.info("tick", schedule=schedule.name)
            alarm.set(schedule.after(ticked))
            await alarm.wait()

    await storage.run(schedules.register, pipeline)
    async with asyncio.TaskGroup() as tasks:
        for schedule in pipeline.schedules:
            tasks.create_task(keep(schedule))
