"""A busy replica takes work a little before its time, and must neither send it early nor let it jump a queue."""

import asyncio
import time

import pytest

from jorel.connectors.contracts import Pace
from jorel.core.looking_ahead import FAR, NEAR
from jorel.core.times import SECOND
from jorel.service.delivery import Publication, Slots
from jorel.store.keys import firing
from jorel.store.outbox.claim import Request, claim
from tests.support.timeline import START, TICK, control, pipeline, published, route, ticks

AHEAD = 20 * TICK


async def claim_ahead(store):
    [lane] = await store.lanes()
    return (await store.run_often(claim, [Request(lane, 0, 100, ahead=AHEAD)], 3_000_000))[lane]


async def publish_ahead(store, is_cancelled=lambda _: False):
    """Returns the claim, and each call's seconds since then and its bodies."""

    class Recorder:
        pace = Pace()

        async def publish(self, destination, messages):
            calls.append((time.monotonic() - claimed, [message.data.decode() for message in messages]))

    calls, claimed = [], time.monotonic()
    found = await claim_ahead(store)
    publication = Publication(Recorder(), found.lease, Slots(5), None, claimed)
    publication.is_cancelled = is_cancelled
    await asyncio.wait_for(publication.publish(), 20)
    return found, calls


async def test_rows_that_are_leased_ahead_wait_for_their_time_and_share_a_call_only_with_near_ones(store):
    await store.start(pipeline(route("no")))
    await store.receive([published(delay, 0, delay, key=None) for delay in (0, 10, 11, 12, 15, 21)])
    found, calls = await publish_ahead(store)
    assert [bodies for _, bodies in calls] == [["0"], ["10", "11"], ["12"], ["15"]]
    assert all(after >= int(bodies[-1]) * TICK / SECOND for after, bodies in calls)
    assert found.next_due == START + 21 * TICK


@pytest.mark.parametrize(("cancelled", "sent"), [("", [["other"], ["old", "new"]]), ("old", [["other"]])])
async def test_a_series_that_is_leased_ahead_goes_together_or_not_at_all(store, cancelled, sent):
    await store.start(
        pipeline(
            {"steps": [{"window": {"type": "debounce", "reducer": "last"}}, {"delay": ticks(10)}, {"send": "out"}]}
        )
    )
    for at, name, key in [(0, "old", "a"), (2, "other", "b"), (5, "new", "a")]:
        store.now = START + at * TICK
        await store.receive([published(name, at, 0, key)])
        await store.run_often(firing.fire_due, store.routes, 100)
    _, calls = await publish_ahead(store, lambda message: message.data.decode() == cancelled)
    assert [bodies for _, bodies in calls] == sent


async def test_a_row_with_an_ordering_key_is_not_leased_ahead(store):
    await store.start(pipeline(route("no")))
    await store.receive([published(delay, 0, delay, key=None, ordering_key="line") for delay in (0, 10)])
    assert [message.data for message in (await claim_ahead(store)).lease.messages] == [b"0"]


async def test_a_window_that_fires_ahead_keeps_its_due_time(store):
    await store.start(pipeline(route("last")))
    await store.receive([published("near", -300, 310, key="a"), published("far", -300, 330, key="b")])
    turn = await store.run_often(firing.fire_due, store.routes, 100, ahead=FAR)
    assert (turn.fired, turn.skipped, turn.committed.wake) == (1, None, START + 30 * TICK)
    assert [(output.at, output.content) for output in await store.play([])] == [(10, "near"), (30, "far")]


@pytest.mark.parametrize("cancel", [[], [published("gone", -500, 600, key="a"), control("cancel", -400, key="a")]])
async def test_a_short_window_stays_open_until_it_is_nearly_due(store, cancel):
    await store.start(pipeline(route("last")))
    await store.receive([*cancel, published("first", 0, 10, key="a"), published("soon", 0, 2, key="b")])
    turn = await store.run_often(firing.fire_due, store.routes, 100, ahead=FAR)
    assert (turn.ahead, turn.skipped, turn.committed.wake) == (NEAR, None, START + 10 * TICK)
    outputs = await store.play([(5, [published("second", 5, 10, key="a")])])
    assert [(output.at, output.content) for output in outputs] == [(2, "soon"), (15, "second")]


async def test_nothing_keyed_is_taken_ahead_while_input_is_not_being_read(store):
    await store.start(pipeline(route("no")))
    await store.receive([published("keyed", 0, 10)])
    store.now += 60 * SECOND
    assert (await claim_ahead(store)).lease is None
