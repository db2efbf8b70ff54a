"""An input takes effect once, however Pub/Sub delivers it, and whatever becomes of the streams."""

import asyncio
from types import SimpleNamespace

from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Refusal
from tests.support.waiting import until
from tests.support.world import INGRESS, message, numbered, numbers

CONFIG = "default: {topic-name: out}"


async def test_a_redelivery_has_no_effect_on_any_replica(world):
    first = await world.start(CONFIG)
    with world.broker.watching("publish", "ingress-topic") as published:
        await world.send(*numbered(range(100)), message("no delay"))
    await world.settled()
    inputs, ingress = list(published.requests[0].messages), world.broker.subscription(INGRESS)

    ingress.offer(inputs * 2)
    await world.settled()
    await first.stop()
    await world.start(replicas=2)
    await until(lambda: len(world.broker.streams) == 2)
    for start in range(0, 100, 10):
        ingress.offer(inputs[start:][::-1])
        await asyncio.sleep(0)
    assert sorted(numbers((await world.settled())["out"])) == list(range(100))
    assert world.count("dead_letters") == 1

    [reused] = numbered([100])  # as from an emulator that has restarted
    reused.message_id = inputs[0].message_id
    reused.publish_time.GetCurrentTime()
    ingress.offer([reused])
    assert sorted(numbers((await world.settled())["out"])) == list(range(101))


async def test_a_dedup_id_is_forgotten_after_the_window_which_a_stop_does_not_use_up(world):
    replica = await world.start("dedup-window: 4s\n" + CONFIG)
    await world.send(*numbered([0], jorel_dedup_id="once"))
    await world.settled()
    await replica.stop()
    await world.send(*numbered([1], jorel_dedup_id="once"))
    await asyncio.sleep(4)
    await world.start()
    assert numbers((await world.settled())["out"]) == [0]

    await world.stored("receipts", 0)
    await world.send(*numbered([2], jorel_dedup_id="once"))
    assert numbers((await world.settled())["out"]) == [0, 2]


async def test_an_exactly_once_subscription_gets_each_failed_ack_again(world):
    await world.configure(CONFIG, enable_exactly_once_delivery=True)
    await world.start()

    async def fail_half(request, proceed):
        failed = list(request.ack_ids[1::2])
        await proceed(type(request)(subscription=request.subscription, ack_ids=request.ack_ids[::2]))
        raise Refusal(Code.INVALID_ARGUMENT, "some failed", dict.fromkeys(failed, "TRANSIENT_FAILURE_INVALID_ACK_ID"))

    with world.broker.intercepting(
        "acknowledge", INGRESS, fail_half, lambda request: len(request.ack_ids) > 10
    ) as acks:
        await world.send(*numbered(range(40)))
        await world.settled()
    assert [len(request.ack_ids) for request in acks.requests] == [40, 20]

    # Only the newest ack id works, so these acks fail for good, and the redeliveries' succeed.
    with world.broker.holding("acknowledge", INGRESS) as held:
        await world.send(*numbered(range(40, 80)))
        await until(lambda: held.requests)
        world.broker.pass_ack_deadlines(INGRESS)
    assert sorted(numbers((await world.settled())["out"])) == list(range(80))


async def test_lost_streams_and_a_pubsub_outage_are_waited_out_and_logged_once(world):
    replica = await world.start(CONFIG)
    for start in range(0, 30, 10):
        await world.send(*numbered(range(start, start + 10)))
        await world.settled()
        [stream] = world.broker.streams
        stream.end()
        await until(lambda ended=stream: world.broker.streams - {ended})
    assert replica.logs("failed") == []  # every stream ends like this sooner or later

    await world.send(*numbered(range(30, 40), delay=1))
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    await world.broker.stop()
    await replica.logged("publishing failed")
    await asyncio.sleep(1.5)  # several retries
    await world.broker.start()
    await world.send(*numbered(range(40, 50)))
    assert sorted(numbers((await world.settled())["out"])) == list(range(50))
    for what in ("pulling", "publishing"):
        await replica.logged(f"{what} works again")
        assert len(replica.logs(f"{what} failed")) == 1


async def test_a_subscription_that_is_deleted_while_in_use_is_waited_for(world):
    replica = await world.start(CONFIG)
    await world.send(*numbered([0]))
    await world.settled()
    settings = world.broker.subscription(INGRESS).settings
    await world.broker.delete_subscription(SimpleNamespace(subscription=settings.name))
    await replica.logged("pulling failed")
    await world.broker.create_subscription(settings)
    await world.send(*numbered([1]))
    assert numbers(await world.outputs("out", 2)) == [0, 1]


async def test_a_stream_that_goes_silent_is_replaced(world):
    await world.start(CONFIG)
    await world.send(*numbered([0], delay=2))  # long enough for a ping to be answered
    await world.settled()
    world.broker.silence_streams()
    await world.send(*numbered([1]))
    assert numbers(await world.outputs("out", 2)) == [0, 1]


def copy_of(original, *, later_ms=0, data=None):
    copy = type(original).FromString(original.SerializeToString())
    copy.publish_time.FromMicroseconds(original.publish_time.ToMicroseconds() + later_ms * 1000)
    copy.data = original.data if data is None else data
    return copy


async def test_an_id_that_comes_again_is_a_redelivery_only_with_the_same_content_and_nearly_the_same_time(world):
    await world.start(CONFIG)
    with world.broker.watching("publish", "ingress-topic") as published:
        await world.send(*numbered([0]))
    await world.settled()
    [original], ingress = published.requests[0].messages, world.broker.subscription(INGRESS)
    ingress.offer([copy_of(original, later_ms=later) for later in (1, -1, 400)])
    assert numbers((await world.settled())["out"]) == [0]

    # An emulator that has restarted gives the id to another message, or to the same text when a script runs again.
    ingress.offer([copy_of(original, later_ms=1, data=b"1"), copy_of(original, later_ms=2_000)])
    assert sorted(numbers((await world.settled())["out"])) == [0, 0, 1]
