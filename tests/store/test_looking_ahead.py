"""A busy replica takes work a little before its time, and must neither send it early nor let it jump a queue."""

import asyncio
import time

from jorel.connectors.contracts import Pace
from jorel.core.times import SECOND
from jorel.service.delivery import Publication, Slots
from jorel.store.keys import firing
from jorel.store.outbox.claim import Request, claim
from tests.support.timeline import START, TICK, pipeline, published, route

AHEAD = 20 * TICK


async def claim_ahead(store):
    [lane] = await store.lanes()
    return (await store.run_often(claim, [Request(lane, 0, 100, ahead=AHEAD)], 3_000_000))[lane]


async def test_rows_that_are_leased_ahead_wait_for_their_time_and_hold_up_none_that_are_due(store):
    class Recorder:
        pace = Pace()

        async def publish(self, destination, messages):
            calls.append((time.monotonic() - claimed, [message.data for message in messages]))

    await store.start(pipeline(route("no")))
    await store.receive([published(delay, 0, delay, key=None) for delay in (0, 10, 15, 21)])
    calls, claimed = [], time.monotonic()
    found = await claim_ahead(store)
    await asyncio.wait_for(Publication(Recorder(), found.lease, Slots(5), None, claimed).publish(), 20)
    assert [bodies for _, bodies in calls] == [[b"0"], [b"10", b"15"]]
    assert calls[1][0] >= 15 * TICK / SECOND
    assert found.next_due == START + 21 * TICK


async def test_a_row_with_an_ordering_key_is_not_leased_ahead(store):
    await store.start(pipeline(route("no")))
    await store.receive([published(delay, 0, delay, key=None, ordering_key="line") for delay in (0, 10)])
    assert [message.data for message in (await claim_ahead(store)).lease.messages] == [b"0"]


async def test_a_window_that_fires_ahead_keeps_its_due_time(store):
    await store.start(pipeline(route("last")))
    await store.receive([published("near", 0, 10, key="a"), published("far", 0, 30, key="b")])
    turn = await store.run_often(firing.fire_due, store.routes, 100, ahead=AHEAD)
    assert (turn.fired, turn.skipped, turn.committed.wake) == (1, None, START + 30 * TICK)
    assert [(output.at, output.content) for output in await store.play([])] == [(10, "near"), (30, "far")]


async def test_nothing_keyed_is_taken_ahead_while_input_is_not_being_read(store):
    await store.start(pipeline(route("no")))
    await store.receive([published("keyed", 0, 10)])
    store.now += 60 * SECOND
    assert (await claim_ahead(store)).lease is None
