"""Claiming ticks in real Postgres, on a virtual clock."""

import asyncio
from itertools import count

import pytest

from jorel.core.times import DAY, HOUR, MINUTE
from jorel.store.ingest import schedules
from tests.support.timeline import START, pipeline


async def start(store, at, *crons):
    config = pipeline({"topic-name": "out"}, schedules=[{"name": "s", "cron": cron} for cron in crons])
    store.now = START + at
    await store.start(config)
    await store.run(schedules.register, config)
    return config


async def ticks_so_far(store, config, at, replicas=1):
    store.now = START + at
    await asyncio.gather(*(store.run(schedules.tick, store.routes, config.schedules[0], None) for _ in range(replicas)))
    return len(await store.rows("SELECT 1 FROM outbox"))


async def test_a_tick_is_never_early_and_is_claimed_once(store):
    config = await start(store, 0, "@hourly")
    assert await ticks_so_far(store, config, HOUR - 1) == 0
    store.database._clock = count(START + HOUR).__next__  # or a receipt would hide a second claim
    assert await ticks_so_far(store, config, HOUR, replicas=6) == 1


async def test_ticks_missed_during_a_stop_become_one(store):
    await start(store, 0, "@hourly")
    config = await start(store, DAY + MINUTE, "@hourly")
    assert [await ticks_so_far(store, config, DAY + at * MINUTE) for at in (1, 2, 60)] == [1, 1, 2]


@pytest.mark.parametrize("between", [["@daily"], []], ids=["changed", "removed"])
async def test_a_changed_or_restored_schedule_fires_nothing_for_the_past(store, between):
    await start(store, 0, "@hourly")
    await start(store, MINUTE, *between)
    config = await start(store, 5 * HOUR + MINUTE, "@hourly")
    assert [await ticks_so_far(store, config, at) for at in (5 * HOUR + MINUTE, 6 * HOUR)] == [0, 1]


async def test_a_tick_that_is_not_committed_is_not_used_up(store):
    async def crash(tx):
        await schedules.tick(tx, store.routes, config.schedules[0], None)
        raise InterruptedError

    config = await start(store, 0, "@hourly")
    store.now = START + HOUR
    with pytest.raises(InterruptedError):
        await store.run(crash)
    assert await ticks_so_far(store, config, HOUR + 1) == 1
