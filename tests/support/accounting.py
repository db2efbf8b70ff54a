"""Numbered messages to the topic `out`, and the reckoning of what became of each."""

import asyncio
import contextlib
from collections.abc import Mapping

from tests.support.world import message, numbers


@contextlib.asynccontextmanager
async def trickle(world, delays):
    """Sends 200 messages a second while the block runs. Yields each one's earliest due time, by its number."""
    dues, over = {}, asyncio.Event()

    async def send():
        while not over.is_set():
            batch = {len(dues) + index: next(delays) for index in range(10)}
            sent = await world.send(*(message(number, delay=delay) for number, delay in batch.items()))
            dues.update({number: sent + delay for number, delay in batch.items()})
            await asyncio.sleep(0.05)

    sending = asyncio.create_task(send())
    try:
        yield dues
    finally:
        over.set()
        await sending


async def repeats(world, expected):
    """Checks that none was lost or early, and that each repeat has its original's id. Returns how many there were.

    `expected` is the messages' numbers, or their due times by number.
    """
    outputs = (await world.settled())["out"]
    assert set(numbers(outputs)) == set(expected)
    assert len({output.id for output in outputs}) == len({(o.id, o.data) for o in outputs}) == len(expected)
    if isinstance(expected, Mapping):
        assert [output for output in outputs if output.arrived < expected[int(output.data)]] == []
    assert world.count("dead_letters") == 0
    return len(outputs) - len(expected)
