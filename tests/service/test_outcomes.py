"""What `status` and `trace` say became of a message, and what controls do to a window's output."""

from datetime import datetime

import pytest

from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message


@pytest.mark.parametrize(
    ("aggregation", "second", "ends"),
    [
        ("no", {"jorel-control": "cancel"}, {"sent": 0, "cancelled": 1, "superseded": 0}),
        ("last", {"delay": "0"}, {"sent": 1, "cancelled": 0, "superseded": 1}),
    ],
    ids=["cancelled", "superseded"],
)
async def test_a_message_that_is_dropped_in_flight_has_one_outcome(world, aggregation, second, ends):
    await world.start(f"default: {{topic-name: out, aggregation: {aggregation}}}")
    with world.broker.holding("publish", "out") as held:
        await world.send(message("first", aggregation_id="k", delay=0))
        await until(lambda: held.requests)
        await world.send(message("second", second, aggregation_id="k"))
        await world.stored(f"outbox WHERE position('\\x{b'first'.hex()}'::bytea IN message) > 0", 0)
    await world.settled()
    await world.stored("leases", 0)
    [route] = [each for each in await world.json("status") if each["route"] == "default"]
    assert {name: route["outcomes"][name] for name in ends} == ends


async def test_a_trace_gives_the_due_time_that_a_delay_step_set(world):
    await world.start("default: {steps: [delay: 1h, send: out]}")
    await world.send(message("later", aggregation_id="k"))
    await world.stored("outbox", 1)
    [event] = [each for each in await world.json("trace", "k") if each.get("outcome") == "received"]
    assert (datetime.fromisoformat(event["due"]) - datetime.fromisoformat(event["publish_time"])).seconds == 3600


OWN_KEY = "{window: {type: session, size: 1s, key: attributes.user, reducer: count}}"
REKEYED = "{window: {type: session, size: 1s, reducer: count}}, {set: {attributes.aggregation-id: attributes.user}}"


@pytest.mark.parametrize("window", [OWN_KEY, REKEYED], ids=["its own key", "given a key later"])
async def test_a_flush_does_not_bring_a_cancel_from_before_the_firing_to_life(world, window):
    await world.start(f"default: {{steps: [{window}, {{delay: 1h}}, {{send: out}}]}}")
    await world.send(
        message("a", user="u", aggregation_id="visit"), message(aggregation_id="u", jorel_control="cancel")
    )
    await world.stored("outbox", 1)
    await world.send(message(aggregation_id="u", jorel_control="flush"))
    assert bodies((await world.settled())["out"]) == ["1"]


@pytest.mark.parametrize("window", [OWN_KEY, REKEYED], ids=["its own key", "given a key later"])
@pytest.mark.parametrize(("control", "expected"), [("cancel", []), ("flush", ["1"])])
async def test_a_control_from_after_the_firing_reaches_the_output_even_if_it_is_read_first(
    world, window, control, expected
):
    await world.start(f"default: {{steps: [{window}, {{delay: 1h}}, {{send: out}}]}}")
    sent = await world.send(message(aggregation_id="u", jorel_control=control))
    await world.settled()
    late = message("a", user="u", aggregation_id="visit")
    late.message_id = "1"
    late.publish_time.FromMicroseconds(int((sent - 1.5) * 1e6))
    world.broker.subscription(INGRESS).offer([late])
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    await world.stored("keys WHERE wake IS NOT NULL", 0)
    await world.stored("handovers", 0)
    assert bodies((await world.settled())["out"]) == expected
