import asyncio
import time


async def until(condition, seconds=30):
    """Wait for `condition()` to be true, and return its value."""
    give_up = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up, f"still not true after {seconds} s"
        await asyncio.sleep(0.02)
    return value
