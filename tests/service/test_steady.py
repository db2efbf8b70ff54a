"""Steady traffic shares transactions, without changing what comes out."""

import asyncio

import pytest

from jorel.connectors.pubsub.acks import AckGathering
from jorel.service.alarm import BEAT, Beat
from jorel.store.db.clock import elapsed
from tests.support.waiting import until
from tests.support.world import INGRESS, message, numbers
from tests.web.served import address_of, get, value

CONFIG = """
default: {topic-name: out}
routing: [{message-type: edit, topic-name: latest, aggregation: last}]
"""


def test_only_a_busy_replica_makes_work_wait_or_looks_ahead():
    beat = Beat()
    beat.begin()
    assert (beat.next_for(now := elapsed(), BEAT), beat.is_busy) == (now, False)
    for _ in range(10):
        beat.begin()
    assert beat.next_for(beat.began + 1, BEAT) == beat.began + 1 + BEAT


async def test_a_trickle_shares_transactions_and_nothing_goes_early(world):
    await world.start(CONFIG)
    due = {}
    for number in range(0, 600, 2):
        timer = message(number, delay=1, aggregation_id=number)
        edit = message(number + 1, delay=1, aggregation_id=number, message_type="edit")
        due[number] = due[number + 1] = await world.send(timer, edit) + 1
        await asyncio.sleep(0.003)
    outputs = await world.outputs("out", 300) + await world.outputs("latest", 300)
    assert sorted(numbers(outputs)) == list(range(600))
    assert [each.data for each in outputs if each.arrived < due[int(each.data)]] == []
    assert world.count("receipts") < 150


async def test_a_trickle_shares_acks_and_a_stop_sends_those_that_wait(world):
    replica = await world.start(CONFIG)
    with world.broker.watching("acknowledge", INGRESS) as acks:
        for number in range(150):
            await world.send(message(number, delay="1h"))
            await asyncio.sleep(0.02)
        await world.stored("outbox", 150)
        await replica.stop()
    assert sum(len(request.ack_ids) for request in acks.requests) == 150
    assert len(acks.requests) < world.count("receipts") * 2 / 3


async def test_acks_wait_only_in_steady_traffic(monkeypatch):
    async def goes_at_once(*, may_wait):
        gathering.add(may_wait=may_wait)
        waiting = asyncio.create_task(gathering.wait())
        await asyncio.sleep(0)
        return not waiting.cancel()

    monkeypatch.setattr("jorel.connectors.pubsub.acks._STEADY_WITHIN", 3_600)
    gathering = AckGathering()
    assert [await goes_at_once(may_wait=True) for _ in range(10)] == [True] * 7 + [False] * 3
    assert await goes_at_once(may_wait=False)
    assert await goes_at_once(may_wait=True)


@pytest.mark.alone
async def test_a_replica_that_stands_by_leaves_what_is_on_time_to_the_timekeeper(world):
    await world.start(CONFIG)
    await until(lambda: world.sql("SELECT timekeeper FROM pipelines")[0][0])
    address = await address_of(await world.start(JOR_EL_HTTP_PORT="0"))
    await world.send(*(message(n, delay=3 + n / 100, aggregation_id=n, message_type="edit") for n in range(300)))
    await world.outputs("latest", 300)
    await world.settled()
    sent = value(await get(f"{address}/metrics"), "jorel_messages_total", outcome="sent")
    assert sent is not None
    assert sent < 60  # it may help after a stall


async def test_another_replica_keeps_time_once_the_timekeeper_is_gone(world):
    def timekeeper():
        return world.sql("SELECT timekeeper FROM pipelines")[0][0]

    first = await world.start(CONFIG)
    await until(timekeeper)
    kept_by = timekeeper()
    await world.start()
    await world.send(*(message(number, delay=3) for number in range(20)))
    await world.stored("outbox", 20)
    assert timekeeper() == kept_by
    first.kill()
    assert sorted(numbers(await world.outputs("out", 20))) == list(range(20))
    await until(lambda: timekeeper() != kept_by)
