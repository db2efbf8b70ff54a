"""The database's clock jumps, while Pub/Sub's stays true."""

import asyncio
import itertools

import psycopg
import pytest

from jorel.core.times import HOUR, SECOND
from jorel.store.db import clock, clock_steps
from jorel.store.ingest import schedules
from jorel.store.outbox.settle import Failure, Result
from tests.support.accounting import repeats, trickle
from tests.support.timeline import START, pipeline, published, route
from tests.support.world import numbered

CONFIG = "default: {topic-name: out}"


@pytest.fixture
def set_clock(world, unpooled_url):
    """Puts a function of the same name ahead of Postgres's own. Takes the seconds by which the clock is to be off."""
    world.database_url = unpooled_url
    with psycopg.connect(unpooled_url, autocommit=True) as connection:
        connection.execute(f"""
            CREATE TABLE public.skew AS SELECT 0 AS seconds;
            CREATE FUNCTION public.clock_timestamp() RETURNS timestamptz LANGUAGE sql
                AS 'SELECT pg_catalog.clock_timestamp() + make_interval(secs => seconds) FROM public.skew';
            ALTER DATABASE {connection.info.dbname} SET search_path = public, pg_catalog
        """)
        yield lambda seconds: connection.execute("UPDATE public.skew SET seconds = %s", [seconds])


async def test_a_clock_that_steps_back_is_corrected_and_nothing_is_early(world, set_clock):
    first = await world.start(CONFIG)
    async with trickle(world, delays=itertools.cycle([0, 1, 2])) as dues:
        await world.outputs("out", 50)
        set_clock(-40)
        await first.logged("clock is behind")
        second = await world.start()  # which has seen no step
        await second.logged("clock is behind")
        assert "s behind. Replicas go by publish times." in (await world.jorel("status")).out
        await world.outputs("out", len(dues), seconds=10)
        set_clock(0)
        await first.logged("no longer corrected")
    await repeats(world, dues)
    assert "clock" not in (await world.jorel("status")).out


async def test_output_goes_on_after_the_clock_was_an_hour_ahead(world, set_clock):
    replica = await world.start(CONFIG)
    set_clock(3600)
    await world.send(*numbered(range(10)))
    await world.outputs("out", 10)
    await replica.logged("time has jumped")
    set_clock(0)
    await replica.logged("time has jumped", times=2)
    sent = await world.send(*numbered(range(10, 15), delay=1), *numbered(range(15, 20), delay=1, aggregation_id="k"))
    outputs = await asyncio.wait_for(world.outputs("out", 20), 10)
    assert min(output.arrived for output in outputs[10:]) >= sent + 1
    assert not replica.logs("clock is behind")


async def test_a_backoff_from_a_clock_that_was_ahead_ends(store):
    await store.start(pipeline(route("no")))
    await store.receive([published("a", 0, 0, None)])
    store.now = START + HOUR
    [lane] = await store.lanes()
    await store.settle(await store.claim(lane), Result(failed={0: Failure("500")}))
    store.now = START + SECOND
    await store.run(clock_steps.end_waits)
    assert await store.publish(lane)


async def test_a_schedule_goes_on_after_the_clock_was_ahead(store):
    await store.start(pipeline(route("no"), schedules=[{"name": "often", "cron": "* * * * *"}]))
    await store.run(schedules.register, store.pipeline)
    ticked = []
    for store.now in (START + HOUR, START + SECOND, START + 61 * SECOND):
        _, committed = await store.run(schedules.tick, store.routes, store.pipeline.schedules[0], None)
        ticked.append(bool(committed))
    assert ticked == [True, False, True]


@pytest.mark.parametrize(
    ("step", "published_before", "published_after", "correction"),
    [(-40, None, 0, 40), (-40, None, -10, 30), (-40, None, 300, 40), (-40, 0, -40, 0), (0, 300, 300, 0)],
    ids=["behind", "late input", "no more than the step", "Pub/Sub stepped too", "no step"],
)
def test_the_correction_is_the_lesser_of_the_step_and_the_evidence(
    monkeypatch, step, published_before, published_after, correction
):
    monkeypatch.setattr(clock, "elapsed", lambda: 0)
    seen = clock.Clock()
    seen.read(START, 0)
    if published_before is not None:
        seen.saw_published(START + published_before * SECOND)
    seen.read(START + step * SECOND, 0)
    seen.saw_published(START + published_after * SECOND)
    assert seen.read(START + step * SECOND, 0) == seen.now() == START + (step + correction) * SECOND
