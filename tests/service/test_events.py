"""Several subscriptions, keys from bodies and repeats, on real replicas."""

import asyncio
import json
from collections import Counter

from jorel.core.times import SECOND, parse_instant
from tests.support.events import EXPIRY
from tests.support.waiting import until
from tests.support.world import message

REPEATS = "default: {topic-name: out}"


def expiry(world, delay):
    return f"project-id: {world.project}\ningress-subscription: [created, paid]\n{EXPIRY.replace('1s', delay)}"


def created(order):
    return message(json.dumps({"order": {"id": order}}))


def paid(order):
    return message(json.dumps({"order_id": order, "state": "paid"}))


def orders(outputs):
    return sorted(int(output.attributes["aggregation-id"]) for output in outputs)


async def test_orders_expire_unless_an_event_or_an_operator_cancels_them(world):
    await world.start(expiry(world, "1s"), replicas=2)
    assert (await world.jorel("pause", "expire")).code == 0  # a command can take longer to start than any short delay
    await world.send(*map(created, range(200)), topic="created")
    await world.send(*map(paid, range(0, 200, 2)), topic="paid")
    published = await world.jorel("publish", '{"order_id": "1", "state": "paid"}', "--subscription", "paid")
    assert (published.code, published.out.split("/")[-1], published.err) == (0, "paid\n", "")
    assert (await world.json("cancel", "3", "--type", "expire"))["caught"] == 1
    await world.stored("outbox", 98)
    assert (await world.jorel("resume", "expire")).code == 0
    await world.outputs("expired", 98)
    assert orders((await world.settled())["expired"]) == list(range(5, 200, 2))


async def test_expiries_wait_while_the_payments_cannot_be_read(world):
    await world.start(expiry(world, "6s"))
    await world.send(paid(0), topic="paid")
    await world.send(created(1), created(2), topic="created")
    await world.stored("keys", 1)
    await world.stored("outbox", 2)
    path = f"projects/{world.project}/subscriptions/paid"
    payments = world.broker.subscriptions.pop(path)
    world.broker.end_streams()
    payment = paid(1)
    payment.message_id = "1"
    payment.publish_time.GetCurrentTime()
    payments.offer([payment])
    for number in range(9):  # the other subscription is still being read
        await world.send(message(jorel_control="cancel", aggregation_id=number))
        await asyncio.sleep(1)
    assert world.received["expired"] == []
    world.broker.subscriptions[path] = payments
    await world.outputs("expired", 1)
    assert orders((await world.settled())["expired"]) == [2]


async def test_no_repeat_outlives_its_cancel_and_each_tick_comes_once(world):
    await world.start(REPEATS, replicas=2)
    await world.send(*(message(key, aggregation_id=key, jorel_repeat="1s") for key in range(300)))
    await world.outputs("out", 600)
    await world.send(*(message(aggregation_id=key, jorel_control="cancel") for key in range(300)))
    await world.stored("keys WHERE idle_since IS NULL", 0)
    ticks = (await world.settled())["out"]
    assert max(Counter((each.data, each.attributes["jorel-tick"]) for each in ticks).values()) == 1
    assert len({each.id for each in ticks}) == len(ticks)
    assert [each for each in ticks if each.arrived < parse_instant(each.attributes["jorel-tick"]) / SECOND] == []


async def test_a_repeat_is_listed_and_goes_on_after_a_restore(world, other_url):
    replica = await world.start(REPEATS)
    assert (await world.jorel("publish", "report", "--id", "7", "--repeat", "2s")).err == ""
    await world.outputs("out", 1)
    await replica.stop()
    assert "repeating" in (await world.jorel("waiting")).out
    assert (await world.jorel("backup", "saved.jorel")).code == 0
    assert (await world.jorel("restore", "saved.jorel", JOR_EL_POSTGRES_URL=other_url)).code == 0
    before = len(world.received["out"])
    await world.start(JOR_EL_POSTGRES_URL=other_url)
    await until(lambda: len(world.received["out"]) >= before + 3, 45)
