"""Repeats and `until` on Postgres."""

import json

import pytest

from jorel.operations import controls, trace
from jorel.operations.inputs import KeyName
from jorel.store.keys import firing
from tests.support.timeline import START, TICK, control, on_time, pipeline, published, route


def repeat(name="a", at=0, **more):
    return published(name, at, None, jorel_repeat="1s", **more)


async def run_to(store, at):
    await store.run_until(START + at * TICK)
    await store.move(START + at * TICK)
    return [output.at for output in store.outputs]


@pytest.mark.parametrize("size", [10, 20_000])
async def test_missed_ticks_give_one_and_the_rest_keep_their_times(store, size):
    await store.start(pipeline(route("no")))
    await store.receive([repeat(data=b"x" * size)])
    await run_to(store, 150)
    await store.move(START + 750 * TICK)
    assert await run_to(store, 900) == [100, 750, 800, 900]
    await store.receive([control("cancel", 900)])
    assert len(await run_to(store, 2_000)) == 4
    assert await store.rows("SELECT FROM members UNION ALL SELECT FROM keys WHERE idle_since IS NULL") == []


async def test_trace_shows_the_next_tick_and_an_operators_cancel_catches_a_tick_that_has_fired_ahead(store):
    await store.start(pipeline(route("no")))
    await store.receive([repeat()])
    await run_to(store, 199)
    await store.run_often(firing.fire_due, store.routes, 10, ahead=2 * TICK)
    story = await trace.trace(store.database, trace.TraceQuery(id="k"))
    assert [(each.state, each.due.second) for each in story.waiting] == [("waiting", 2), ("repeating", 3)]
    await store.move(store.now + 1)
    assert (await controls.cancel(store.database, KeyName(id="k"))).caught == 2
    assert await run_to(store, 900) == [100]


async def test_ticks_go_by_the_config_of_their_day_even_if_their_route_has_gone(store):
    await store.start(pipeline(route("no"), route("no", message_type="t", topic_name="old")))
    await store.receive([repeat(message_type="t")])
    await run_to(store, 150)
    await store.start(pipeline(route("no"), route("no", message_type="t", name="renamed", topic_name="new")))
    await run_to(store, 350)
    assert [output.topic for output in store.outputs] == ["old", "new", "new"]
    story = await trace.trace(store.database, trace.TraceQuery(id="k"))
    assert [each.route for each in story.waiting] == ["renamed"]


async def test_a_cancel_reaches_a_repeat_that_is_being_handed_over_with_its_tick(store):
    await store.start(pipeline(route("no", steps=[{"set": {"attributes.aggregation-id": '"other"'}}])))
    await store.receive([repeat()])
    await store.move(START + 100 * TICK)
    await store.fire(hands_over=False)
    await store.receive([control("cancel", 100)])
    assert await run_to(store, 900) == [100]


async def test_until_drops_only_the_stored_member_that_it_fails_on(store):
    await store.start(pipeline(route("all", until="members.map(m, m.data.n).exists(n, n < 0)", format="json")))
    bodies = [{"n": n} for n in range(8)] + [{}, {"n": 9}, {"n": -1}]
    inputs = [published(at, at, None, data=json.dumps(each).encode()) for at, each in enumerate(bodies)]
    [output] = await store.play(on_time(*inputs))
    assert json.loads(output.data) == [each for each in bodies if each]
    assert await store.rows("SELECT count(*) FROM dead_letters UNION ALL SELECT count(*) FROM members") == [(1,), (0,)]
