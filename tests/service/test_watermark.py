"""Keyed outputs wait for input that is late, for as long as it is late and no longer."""

import asyncio
import secrets
import time

from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message, numbered, numbers
from tests.web.served import address_of, get, value

CONFIG = "default: {topic-name: out}\nrouting: [{message-type: noise, topic-name: noise}]"


def send_late(world, seconds, *messages, age=0, subscription=INGRESS):
    """They count as published `age` seconds ago, and Pub/Sub has them ready in `seconds`."""
    published = time.time() - age
    for each in messages:
        each.message_id = str(secrets.randbits(56))
        each.publish_time.FromNanoseconds(int(published * 1e9))
    asyncio.get_running_loop().call_later(seconds, world.broker.subscription(subscription).offer, messages)
    return published


def timer(key, delay):
    return message(key, delay=delay, aggregation_id=key, message_type="order")


def cancel(key):
    return message(jorel_control="cancel", aggregation_id=key, message_type="order")


def noise(count):
    return numbered(range(count), message_type="noise")


async def test_stragglers_delay_nothing(world):
    await world.start(CONFIG)
    dues = []
    for number in range(12):
        await world.send(*noise(99))
        send_late(world, 0, *noise(1), age=6 + 4 * number)
        dues.append(await world.send(timer(number, 0.5)) + 0.5)
        await asyncio.sleep(0.5)
    outputs = await world.outputs("out", 12, seconds=10)
    assert max(output.arrived - dues[int(output.data)] for output in outputs) < 3


async def test_when_all_input_is_late_outputs_flow_that_late_and_obey_their_cancels(world):
    address = await address_of(await world.start(CONFIG, JOR_EL_HTTP_PORT="0"))
    lag, dues = 5, []
    for number in range(40):
        send_late(world, lag, *noise(10))
        if number < 20:
            dues.append(send_late(world, lag, timer(number, 2)) + 2)
        if 4 <= number < 24 and number % 2:  # a second before it is due, and so read long after that
            send_late(world, lag, cancel(number - 4))
        await asyncio.sleep(0.25)

    assert {each["lag_cause"] for each in await world.json("status")} == {"late-input"}
    assert value(await get(f"{address}/metrics"), "jorel_ingest_behind_cause", cause="late-input") == 1
    await world.outputs("out", 10)
    outputs = (await world.settled())["out"]
    assert sorted(numbers(outputs)) == list(range(0, 20, 2))
    assert max(output.arrived - dues[int(output.data)] for output in outputs) < lag + 4


async def test_a_backlog_that_begins_late_keeps_its_cancel_and_the_wait_does_not_expire_the_rest(world):
    config = "default: {topic-name: out, expires-after: 15s}"  # it starts 4 s overdue, and waits 15 s more
    replica = await world.start(config)
    await world.send(timer(1, 5), timer(2, 5))
    await world.stored("outbox", 2)
    await replica.stop()
    stopped = time.time()
    await asyncio.sleep(9)
    await world.start()
    send_late(world, 6, cancel(1), age=time.time() - stopped)
    await world.send(message("unkeyed", delay=0))
    assert bodies(await world.outputs("out", 2)) == ["unkeyed", "2"]
    assert bodies((await world.settled())["out"]) == ["unkeyed", "2"]
    assert world.count("dead_letters") == 0


async def test_a_fed_pipeline_waits_for_a_feeder_that_is_behind(world):
    await world.configure(
        """
        default: {steps: [send: {pipeline: timers}]}
        pipelines:
          paid:
            ingress-subscription: paid-subs
            default:
              steps: [{set: {attributes.jorel-control: "'cancel'"}}, send: {pipeline: timers}]
              delay: 0s
          timers:
            default: {topic-name: expired, delay: 3s}
        """
    )
    await world.create_subscription("paid-subs", "paid")
    await world.start()

    def paid(seconds, *keys, age=0):
        events = [message(key, aggregation_id=key, message_type="t") for key in keys]
        send_late(world, seconds, *events, age=age, subscription="paid-subs")

    paid(0, *range(100, 130), age=6)
    await world.send(*(message(number, delay=0, aggregation_id=number, message_type="t") for number in range(10)))
    paid(6, 1, 3, 5, 7, 9)

    async def status_once_the_late_ones_are_in():
        await asyncio.sleep(7)
        return await world.json("status")

    asking = asyncio.create_task(status_once_the_late_ones_are_in())
    while not asking.done():  # the feeder stays behind for as long as the command takes
        paid(0, *range(100, 105), age=6)
        await asyncio.sleep(0.25)
    status = {each["pipeline"]: each for each in asking.result()}
    assert (status["timers"]["lag_cause"], status["timers"]["lagging_feeder"]) == ("feeder", "paid")
    await world.outputs("expired", 5)
    assert sorted(numbers((await world.settled())["expired"])) == [0, 2, 4, 6, 8]


async def test_a_feed_that_is_rate_limited_is_not_lag(world):
    await world.start(
        """
        default: {steps: [send: {pipeline: second}]}
        routing: [{message-type: slow, rate-limit: 5/s, steps: [send: {pipeline: second}]}]
        pipelines: {second: {default: {topic-name: out}}}
        """
    )
    await world.send(*numbered(range(100), message_type="slow"))
    await until(lambda: len(world.received["out"]) > 30)
    await world.send(timer("keyed", 0))
    await until(lambda: "keyed" in bodies(world.received["out"]))
    assert len(world.received["out"]) < 70
