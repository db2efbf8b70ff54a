"""Order, retries and refusals on the way out."""

import asyncio
import random
from collections import defaultdict

from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Refusal
from tests.support.accounting import repeats
from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message, numbered, numbers

CONFIG = """
    default: {topic-name: out}
    routing:
      - {message-type: other, topic-name: other}
"""


def first_arrivals_by_key(outputs):
    by_key = defaultdict(list)
    for output in {output.id: output for output in outputs}.values():
        by_key[output.ordering_key].append(int(output.data))
    return by_key


async def test_a_missing_topic_is_retried_in_order_and_delays_no_other(any_world):
    world = any_world
    await world.configure(CONFIG, missing=["other"])
    replicas = await world.start(replicas=2)
    for key in "abc":
        # Published last to first, and due in pairs: by due time, then by publish order.
        await world.send(
            *(message(n, ordering_key=key, message_type="other", deliver_at=10**9 + n // 2) for n in range(38, -1, -2)),
            *(message(n, ordering_key=key, message_type="other", deliver_at=10**9 + n // 2) for n in range(39, 0, -2)),
        )
    await world.stored("outbox", 120)
    await until(lambda: any(replica.logs("publishing failed") for replica in replicas))

    await world.send(*(message(n, ordering_key="a", delay=0) for n in range(5)))
    assert numbers(await world.outputs("out", 5)) == list(range(5))

    await world.create_topic("other")
    outputs = (await world.settled())["other"]
    assert len(outputs) == 120
    assert first_arrivals_by_key(outputs) == {key: list(range(40)) for key in "abc"}
    assert all(len(replica.logs("publishing failed")) <= 1 for replica in replicas)
    assert world.count("dead_letters") == 0


async def test_ordering_keys_hold_across_replicas_slow_answers_and_retries(world):
    await world.start(CONFIG, replicas=3)
    chance = random.Random(1)

    async def unreliably(request, proceed):
        roll = chance.random()
        await asyncio.sleep(chance.random() / 20)
        if roll < 0.04:
            await proceed(request)  # the answer is lost
        if roll < 0.08:
            raise Refusal(Code.UNAVAILABLE, "try again")
        return await proceed(request)

    with world.broker.intercepting("publish", "out", unreliably, lambda request: request.messages[0].ordering_key):
        for key in "abcd":
            await world.send(*(message(n, ordering_key=key, delay=2 + n / 100) for n in range(200)))
        outputs = (await world.settled())["out"]
    assert first_arrivals_by_key(outputs) == {key: list(range(200)) for key in "abcd"}
    assert len({(output.id, output.ordering_key, output.data) for output in outputs}) == 800


async def test_passing_faults_are_retried_and_a_hung_topic_delays_no_other(world):
    await world.start(CONFIG)
    codes = [Code.UNAVAILABLE, Code.PERMISSION_DENIED, Code.RESOURCE_EXHAUSTED, Code.DEADLINE_EXCEEDED]

    async def refuse(request, proceed):
        raise Refusal(codes.pop(), "not now")

    with world.broker.intercepting("publish", "out", refuse, lambda request: codes):
        await world.send(*numbered(range(50)))
        await world.outputs("out", 50)
    assert not codes

    with world.broker.holding("publish", "other") as held:
        for seed in range(4):  # more than a replica keeps in flight
            await world.send(message(bytes([seed]) * 9_000_000, delay=0, message_type="other"))
        await until(lambda: len(held.requests) >= 2 and not world.broker.subscription(INGRESS).unacked)
        await world.stored("outbox", 4)
        await world.send(*numbered(range(50, 99)), message("99".ljust(9_000_000), delay=0))
        await world.outputs("out", 100, seconds=10)  # a publish is given up after 20 s
    received = await world.settled()
    assert sorted(numbers(received["out"])) == list(range(100))
    assert sorted(output.data[0] for output in received["other"]) == list(range(4))
    assert world.count("dead_letters") == 0


async def test_a_refused_message_is_dead_alone_and_is_replayed_to_its_own_topic_only(world):
    await world.start("default: {topic-name: [strict, lenient]}")

    def breaks_the_schema(request):
        return any(each.data == b"bad" for each in request.messages)

    with world.broker.refusing("publish", "strict", Code.INVALID_ARGUMENT, breaks_the_schema):
        await world.send(*numbered(range(70)), message("bad", delay=0), *numbered(range(70, 100)))
        received = await world.settled()
    assert sorted(numbers(received["strict"])) == list(range(100))
    [letter] = await world.json("dead-letters", "list")
    assert "refused by the test" in letter["reason"]
    assert (letter["stage"], letter["topic"]) == ("output", f"projects/{world.project}/topics/strict")

    assert (await world.jorel("dead-letters", "replay", letter["id"])).out == "Replayed 1.\n"
    received = await world.settled()
    assert [bodies(received[topic]).count("bad") for topic in ("strict", "lenient")] == [1, 1]
    assert world.count("dead_letters") == 0


async def test_a_waiting_message_keeps_its_topic_and_time_when_the_config_changes(world):
    old = await world.start("default: {topic-name: old, delay: 3s}")
    sent = await world.send(message("waiting"))
    await world.stored("outbox", 1)
    await old.stop()
    await world.start("default: {topic-name: new, delay: 0s}")
    await world.send(message("fresh"))
    received = await world.settled()
    assert (bodies(received["old"]), bodies(received["new"])) == (["waiting"], ["fresh"])
    assert received["old"][0].arrived >= sent + 3


async def test_a_publish_that_outlasts_its_lease_is_not_repeated(world):
    await world.start(CONFIG)
    with world.broker.holding("publish", "out") as held:
        await world.send(*numbered(range(10)))
        await until(lambda: held.requests)
        [(first_expiry,)] = world.sql("SELECT expires FROM leases")
        await world.stored(f"pipelines WHERE reported_at > {first_expiry}", 1)  # a report takes back what has run out
    assert await repeats(world, range(10)) == 0
