"""Steady traffic shares transactions, without changing what comes out."""

import asyncio

from jorel.service.alarm import BEAT, Beat
from jorel.store.db.clock import elapsed
from tests.support.waiting import until
from tests.support.world import message, numbers

CONFIG = """
default: {topic-name: out}
routing: [{message-type: edit, topic-name: latest, aggregation: last}]
"""


def test_only_a_busy_replica_makes_work_wait_or_looks_ahead():
    beat = Beat()
    beat.begin()
    assert (beat.next_for(now := elapsed(), BEAT), beat.ahead) == (now, 0)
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
