"""An ordering key's messages go out in order, however many of its batches a stream has outstanding."""

import asyncio
import gzip
import random

import psycopg
import pytest

from tests.support.world import message, numbers

ROUTES = {
    "plain": "default: {topic-name: out}",
    "in a thread": "default: {topic-name: out, steps: [{encode: gzip}, {decode: gzip}]}",
}


@pytest.mark.parametrize("config", ROUTES.values(), ids=ROUTES)
async def test_a_batch_that_is_held_up_is_not_overtaken_on_its_ordering_key(world, config):
    await world.start(config)
    await world.send(message(aggregation_id="busy", jorel_control="cancel"))
    await world.settled()
    with psycopg.connect(world.database_url) as holder:
        holder.execute("SELECT FROM jorel.keys FOR UPDATE")
        await world.send(message(0, delay=0, aggregation_id="busy", ordering_key="line"))
        await world.stored("pg_stat_activity WHERE wait_event_type = 'Lock' AND datname = current_database()", 1)
        await world.send(message(1, delay=0, ordering_key="line"))
        await asyncio.sleep(1)  # time enough to overtake
    assert numbers(await world.outputs("out", 2)) == [0, 1]


async def test_a_batch_that_is_stored_in_parts_is_not_overtaken_between_them(world):
    await world.start(
        "default: {topic-name: out, steps: [decode: gzip, {encode: base64}, set: {text: attributes.number}]}"
    )
    large, small = gzip.compress(bytes(15_000_000)), gzip.compress(b"")
    await world.send(*(message(large, delay=0, number=number, ordering_key="line") for number in range(12)))
    for number in range(12, 30):
        await world.send(message(small, delay=0, number=number, ordering_key="line"))
        await asyncio.sleep(0.02)
    assert numbers(await world.outputs("out", 30)) == list(range(30))


async def test_bursts_of_mixed_sizes_keep_the_order_of_each_key(world):
    await world.start(ROUTES["plain"])
    chance, lines = random.Random(0), [str(line) for line in range(5)]
    for start in range(0, 900, 30):
        for number in range(start, start + 30):
            body = str(number).ljust(chance.choice([10, 10, 10, 200_000]))
            await world.send(message(body, delay=0, ordering_key=chance.choice(lines)))
        await asyncio.sleep(0.05)
    outputs = await world.outputs("out", 900)
    for line in lines:
        sent = numbers(output for output in outputs if output.ordering_key == line)
        assert sent == sorted(sent)
