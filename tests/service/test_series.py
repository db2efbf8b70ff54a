"""With `last`, stale state never follows fresh, and nothing but stale state is dropped for that."""

import asyncio
import threading

import grpc
import pytest

from tests.support.connectors import StepServer, shouted
from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message

LAST = "{window: {type: debounce, reducer: last}}"
SEND = "{send: out}"


def switch(*cases):
    """The first case is for messages of kind `a`."""
    first, *rest = (f"steps: [{steps}]" for steps in cases)
    listed = [f"{{when: 'attributes.kind == \"a\"', {first}}}", *(f"{{{each}}}" for each in rest)]
    return f"{{switch: [{', '.join(listed)}]}}"


async def sent_after_an_outage(world, steps, *messages):
    """Each message's output waits for a retry by the time that the next arrives."""
    await world.start(f"default: {{delay: 0, steps: [{steps}]}}")
    with world.broker.refusing("publish", "out", grpc.StatusCode.PERMISSION_DENIED):
        for each in messages:
            await world.send(each)
            await world.stored(f"outbox WHERE position('\\x{each.data.hex()}'::bytea IN message) > 0", 1)
            await world.stored("lanes WHERE failures > 0", 1)
    return bodies((await world.settled())["out"])


@pytest.mark.parametrize(
    "steps",
    [
        f"{LAST}, {switch(SEND)}",
        f"{LAST}, {{try: {{steps: [{SEND}]}}}}",
        f"{switch(LAST)}, {SEND}",
        f"{{window: {{type: debounce, reducer: last, key: attributes.kind}}}}, {SEND}",
    ],
    ids=["send in a switch", "send in a try", "window in a switch", "window with its own key"],
)
async def test_a_stale_output_is_superseded_wherever_its_send_stands(world, steps):
    states = (message(text, aggregation_id="k", kind="a") for text in ("stale", "fresh"))
    assert await sent_after_an_outage(world, steps, *states) == ["fresh"]


@pytest.mark.parametrize(
    ("steps", "first_key"),
    [
        (f"{LAST}, {{set: {{attributes.aggregation-id: \"'tenant'\"}}}}, {SEND}", "j"),
        (f"{switch(LAST)}, {SEND}", "k"),
        (f"{switch(LAST, LAST)}, {SEND}", "k"),
    ],
    ids=["given the same key later", "not debounced", "from another window"],
)
async def test_an_output_that_only_shares_the_key_is_kept(world, steps, first_key):
    first = message("first", aggregation_id=first_key, kind="b", ordering_key="o")
    second = message("second", aggregation_id="k", kind="a", ordering_key="o")
    assert await sent_after_an_outage(world, steps, first, second) == ["first", "second"]


async def test_fresh_state_does_not_overtake_stale_in_a_remote_step(world):
    released = threading.Event()

    def slow_for_stale(given, _):
        if given.data == b"stale":
            released.wait(30)
        return shouted(given)

    with StepServer(slow_for_stale) as server:
        await world.start(f"default: {{delay: 0, steps: [{LAST}, {{remote: '{server.address}'}}, {SEND}]}}")
        await world.send(message("stale", aggregation_id="k"))
        await until(lambda: server.seen)
        await world.send(message("fresh", aggregation_id="k"))
        await asyncio.sleep(1)  # time enough to overtake
        released.set()
        assert bodies(await world.outputs("out", 2)) == ["STALE", "FRESH"]


async def test_a_straggler_that_is_due_sooner_does_not_go_before_the_output_that_it_follows(world):
    await world.start("default: {topic-name: out, aggregation: last}")
    assert (await world.jorel("pause", "default")).code == 0
    sent = await world.send(message("stale", aggregation_id="k", delay=1))
    await world.stored("outbox", 1)
    fresh = message("fresh", aggregation_id="k", delay=0)
    fresh.message_id = "1"
    fresh.publish_time.FromMicroseconds(int((sent + 0.9) * 1e6))
    world.broker.subscription(INGRESS).offer([fresh])
    await world.stored(f"outbox WHERE position('\\x{b'fresh'.hex()}'::bytea IN message) > 0", 1)
    assert (await world.jorel("resume", "default")).code == 0
    assert bodies((await world.settled())["out"]) == ["fresh"]


async def test_stale_state_does_not_follow_fresh_because_of_a_delay_step(world):
    await world.start(f"default: {{delay: 0, steps: [{LAST}, {{delay: attributes.wait}}, {SEND}]}}")
    await world.send(message("stale", aggregation_id="k", wait=3))
    await world.stored("outbox", 1)
    await world.send(message("fresh", aggregation_id="k", wait=0))
    assert bodies((await world.settled())["out"]) == ["fresh"]
