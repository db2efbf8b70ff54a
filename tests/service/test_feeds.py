"""One pipeline's output as another's input: when it counts as published, and in what order."""

import random
import time

from tests.support.waiting import until
from tests.support.world import INGRESS, message, numbers

FEEDING = "default: {steps: [send: {pipeline: second}]}\npipelines:\n  second:\n    default: "


async def test_a_fed_pipelines_delay_does_not_count_from_a_time_that_was_past_already(world):
    await world.start(FEEDING + "{topic-name: out, delay: 2s}")
    sent = await world.send(message(1, deliver_at=int(time.time()) - 3600))
    [output] = await world.outputs("out", 1)
    assert output.arrived >= sent + 2


async def test_messages_that_are_due_together_are_fed_in_their_order(world):
    await world.start(
        FEEDING + "{steps: [send: each, {window: {type: debounce, reducer: last}}, send: last], delay: 1s}"
    )
    due, subscription = f"{time.time() + 4:.3f}", world.broker.subscription(INGRESS)
    for number in range(20):  # in batches of their own, under ids that say nothing of their order
        each = message(number, deliver_at=due, aggregation_id="k", ordering_key="line")
        each.message_id = str(random.Random(number).getrandbits(56))
        each.publish_time.GetCurrentTime()
        subscription.offer([each])
        await until(lambda: not subscription.unacked)
    assert numbers(await world.outputs("each", 20)) == list(range(20))
    assert numbers(await world.outputs("last", 1)) == [19]
