"""A failure holds up only the smallest thing that can have caused it."""

import asyncio
import time
from pathlib import Path

import grpc
import pytest
from aiohttp import web

from jorel.connectors.pubsub.wire import Code
from tests.support.connectors import Receiver, StepServer, shouted
from tests.support.waiting import until
from tests.support.world import bodies, message, numbered, numbers

POISON = [f"poison-{number}" for number in range(8)]


def to_hook(receiver, route="", concurrency=8):
    return f"""
    sinks: {{hook: {{webhook: {{url: "{receiver.url}", concurrency: {concurrency}}}}}}}
    default: {{steps: [send: {{sink: hook}}], {route}}}
    """


async def fail_poison(_, body):
    return 500 if body.startswith(b"poison") else 200


@pytest.mark.parametrize("ordered", [False, True])
async def test_messages_that_a_webhook_always_fails_hold_only_their_ordering_keys(world, ordered):
    async with Receiver(fail_poison) as receiver:
        await world.start(to_hook(receiver))
        await world.send(*(message(word, delay=0, ordering_key=word * ordered) for word in POISON))
        await world.send(message("behind", delay=0, ordering_key=POISON[0] * ordered))
        await until(lambda: len(receiver.posts) >= 24)
        await world.send(*(message(n, delay=0, ordering_key=f"k{n // 20}" * ordered) for n in range(600)))
        await until(lambda: len(receiver.landed) >= 601 - ordered, 20)
        await world.stored("outbox", 8 + ordered)
        assert ("behind" in receiver.landed) is not ordered
        assert "is retrying 8 messages for sink:hook: HTTP 500" in (await world.jorel("status")).out


async def test_a_webhook_that_fails_everything_is_left_alone(world):
    healthy = False

    async def answer(*_):
        return 200 if healthy else 503

    async with Receiver(answer) as receiver:
        await world.start(to_hook(receiver))
        await world.send(*numbered(range(3000)))
        await until(lambda: receiver.posts)
        await asyncio.sleep(3)
        assert len(receiver.posts) < 400
        healthy = True
        await world.stored("outbox", 0)
    assert sorted(map(int, receiver.landed)) == list(range(3000))


async def test_messages_that_a_remote_step_always_fails_hold_no_others(world):
    def transform(given, context):
        if given.data.startswith(b"poison"):
            context.abort(grpc.StatusCode.INTERNAL, "it crashed")
        return shouted(given)

    with StepServer(transform) as server:
        await world.start(f'default: {{steps: [{{remote: "{server.address}"}}, {{send: out}}]}}')
        await world.send(*(message(POISON[n // 76] if n % 76 == 0 else n, delay=0) for n in range(608)))
        assert len(set(numbers(await world.outputs("out", 600, seconds=20)))) == 600
        await world.stored("outbox", 8)


async def test_a_plugins_failing_message_ends_as_a_dead_letter_and_its_batch_goes_out(world):
    path = world.folder / "landed"
    await world.start(
        f"""
        sinks: {{file: {{plugin: {{name: "tests.support.connectors:Appender", settings: {{path: "{path}"}}}}}}}}
        default: {{steps: [send: {{sink: file}}], max-attempts: 3}}
        """,
        PYTHONPATH=str(Path(__file__).parents[2]),
    )
    await world.send(*numbered(range(5)), message("poison", delay=0), *numbered(range(5, 50)))
    await world.settled()
    assert sorted(map(int, path.read_text().split())) == list(range(50))
    [letter] = await world.json("dead-letters", "list")
    assert letter["reason"].startswith("gave up after 3 attempts")


async def test_retry_after_is_honoured_and_max_attempts_ends_in_a_dead_letter(world):
    times = []

    async def answer(*_):
        times.append(time.monotonic())
        return web.Response(status=429, headers={"Retry-After": "2"})

    async with Receiver(answer) as receiver:
        await world.start(to_hook(receiver, "max-attempts: 2"))
        await world.send(message("x", delay=0))
        await world.stored("dead_letters", 1)
    [first, second] = times
    assert second - first >= 2
    assert world.sql("SELECT reason FROM dead_letters") == [("gave up after 2 attempts: HTTP 429",)]
    assert world.count("outbox") == 0


async def test_ordering_keys_take_turns(world):
    async def answer(*_):
        await asyncio.sleep(0.01)
        return 200

    async with Receiver(answer) as receiver:
        await world.start(to_hook(receiver))
        await world.send(*numbered(range(30_000), ordering_key="crowd"))
        await until(lambda: not world.broker.subscription("ingress-subs").unacked)
        await world.send(*(message(f"other-{n}", delay=0, ordering_key=f"k{n}") for n in range(20)))
        await until(lambda: sum(body.startswith("other") for body in receiver.landed) == 20, 15)
    crowd = [int(body) for body in receiver.landed if body.isdigit()]
    assert crowd == list(range(len(crowd)))


@pytest.mark.parametrize("ordering_key", ["", "k"])
@pytest.mark.parametrize("stop", ["pause", "cancel", "expiry"])
async def test_no_call_to_a_slow_webhook_begins_two_seconds_after_its_messages_are_stopped(world, stop, ordering_key):
    begun = []

    async def answer(*_):
        begun.append(time.time())
        await asyncio.sleep(1)
        return 200

    async with Receiver(answer) as receiver:
        await world.start(to_hook(receiver, "expires-after: 3s" * (stop == "expiry")))
        sent = await world.send(*numbered(range(300), aggregation_id="a", message_type="t", ordering_key=ordering_key))
        await until(lambda: begun)
        commands = {"pause": ["pause", "default"], "cancel": ["cancel", "a", "--type", "t"]}
        if stop in commands:
            assert (await world.jorel(*commands[stop])).code == 0
        stopped = time.time() if stop in commands else sent + 3
        await until(lambda: time.time() > stopped + 4.5)
    assert max(begun) < stopped + 2
    assert world.count("leases") == 0


async def test_the_halves_of_a_refused_batch_go_side_by_side(world):
    await world.start("default: {topic-name: out}")
    open_calls = most = 0

    async def refuse_slowly(request, proceed):
        nonlocal open_calls, most
        open_calls += 1
        most = max(most, open_calls)
        await asyncio.sleep(0.05)
        open_calls -= 1
        return await proceed(request)

    with (
        world.broker.refusing("publish", "out", Code.INVALID_ARGUMENT),
        world.broker.intercepting("publish", "out", refuse_slowly),
    ):
        await world.send(*numbered(range(300), deliver_at=f"{time.time() + 1:.3f}"))
        await world.stored("dead_letters", 300)
    assert most >= 16


async def test_an_output_that_does_not_decode_is_set_aside_with_its_bytes(world):
    replica = await world.start("default: {topic-name: out}")
    assert (await world.jorel("pause", "default")).code == 0
    await world.send(*numbered(range(3)))
    await world.stored("outbox", 3)
    world.sql("UPDATE outbox SET message = 'junk' WHERE sort_key = (SELECT sort_key FROM outbox OFFSET 1 LIMIT 1)")
    assert (await world.jorel("resume", "default")).code == 0
    assert len(bodies((await world.settled())["out"])) == 2
    [(stage, stored)] = world.sql("SELECT stage, message FROM dead_letters")
    assert stage == "damaged" and b"junk" in stored
    assert replica.running
