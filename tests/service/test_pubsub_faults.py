"""What goes wrong between a replica and Pub/Sub holds up nothing else, and does not go unseen."""

import asyncio
import itertools
import time

import pytest
from structlog.testing import capture_logs

from jorel.connectors.pubsub import acks, publisher, stream
from jorel.connectors.pubsub.subscriber import Subscriber
from jorel.connectors.pubsub.wire import Code, open_channel
from jorel.core.destination import DestinationFailed, Topic
from jorel.core.message import Message
from jorel.dev.broker import Refusal, Tls
from jorel.dev.traffic import alongside, read
from tests.support.accounting import repeats, trickle
from tests.support.faulty_broker import FaultyBroker
from tests.support.silent_proxy import SilentProxy
from tests.support.tls import self_signed
from tests.support.tokens import Tokens
from tests.support.waiting import until
from tests.support.world import INGRESS, World, message, numbered, numbers
from tests.web.served import address_of, answered, get, value

CONFIG = "default: {topic-name: out}"


@pytest.fixture
async def secure(tmp_path, database_url):
    """A world, its token endpoint, and the variables by which a process reaches it as it would Google."""
    certificate, key = self_signed(tmp_path)
    with Tokens() as tokens:
        tls = Tls(certificate.read_bytes(), key.read_bytes(), tokens.accepts)
        async with FaultyBroker(tls) as broker, World(tmp_path, database_url, broker.address, broker) as world:
            variables = {
                "PUBSUB_EMULATOR_HOST": "",
                "JOR_EL_PUBSUB_ENDPOINT": broker.tls_address,
                "GOOGLE_APPLICATION_CREDENTIALS": str(tokens.write_credentials(tmp_path / "credentials.json")),
                "GOOGLE_CLOUD_PROJECT": world.project,  # or the library might look it up
                "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH": str(certificate),
                "no_proxy": "127.0.0.1",
            }
            yield world, tokens, variables


async def test_a_replica_works_over_tls_while_its_tokens_expire(secure):
    world, tokens, variables = secure
    world.broker.roughness.straggler_every = 50
    replica = await world.start(CONFIG, **variables)
    async with trickle(world, itertools.cycle([0, 0.5])) as dues:
        await until(lambda: len(tokens.issued) >= 3)
        world.broker.end_streams()
    assert await repeats(world, dues) == 0
    assert (tokens.refused, replica.logs("failed")) == (0, [])


async def test_commands_use_the_endpoint(secure):
    world, _, variables = secure
    await world.configure(CONFIG)
    for command in (["setup"], ["publish", "hello", "--delay", "1"]):
        result = await world.jorel(*command, **variables)
        assert result.code == 0, result.err
    assert world.broker.subscription(INGRESS).unacked == 1
    mistyped = await world.jorel("setup", **variables | {"JOR_EL_PUBSUB_ENDPOINT": "https://127.0.0.1/"})
    assert (mistyped.code, "JOR_EL_PUBSUB_ENDPOINT" in mistyped.err) == (1, True)


async def test_a_failed_precondition_comes_with_advice(world):
    replica = await world.start(CONFIG)
    with world.broker.refusing("publish", "out", Code.FAILED_PRECONDITION):
        await world.send(*numbered([0]))
        await replica.logged("publishing failed")
        assert "JOR_EL_PUBSUB_ENDPOINT" in replica.output
        assert "JOR_EL_PUBSUB_ENDPOINT" in (await world.jorel("status")).out
    assert numbers(await world.outputs("out", 1)) == [0]


@pytest.mark.usefixtures("stragglers")
async def test_a_topic_that_hangs_on_400_ordering_keys_holds_up_no_other(world):
    await world.start(CONFIG + "\nrouting: [{message-type: stuck, topic-name: hung}]")
    with world.broker.holding("publish", "hung") as held:
        stuck = {"deliver_at": int(time.time()) + 3, "message_type": "stuck"}  # all are due at once
        await asyncio.gather(*(world.send(message(key, ordering_key=str(key), **stuck)) for key in range(400)))
        await until(lambda: len(held.requests) >= 100, 15)
        await world.send(*numbered(range(100)))
        await world.outputs("out", 100, seconds=10)
    assert set(numbers(await world.outputs("hung", 400))) == set(range(400))


async def test_a_hundred_streams_hold_up_neither_acks_nor_further_streams(world):
    await world.configure(CONFIG)
    ingress = world.broker.subscription(INGRESS)
    async with (
        open_channel(world.address) as channel,
        alongside(*(read(channel, ingress.settings.name, len) for _ in range(110))),
    ):
        await until(lambda: len(world.broker.streams) == 110, 10)
        await world.send(*numbered(range(10)))
        await until(lambda: not ingress.unacked, 10)


async def test_connections_that_go_silent_are_replaced_and_logged(world, monkeypatch):
    for name, seconds in {"_PING_EVERY": 0.3, "_SILENT_AFTER": 1.5, "_DRAIN_TIMEOUT": 0.2}.items():
        monkeypatch.setattr(stream, name, seconds)
    for module in (acks, publisher):
        monkeypatch.setattr(module, "_TIMEOUT", 1.0)
    await world.configure(CONFIG)
    ingress = world.broker.subscription(INGRESS)
    async with SilentProxy(world.broker.port) as proxy, open_channel(proxy.address) as channel:

        def publish():
            return publisher.Publisher(channel).publish(Topic(ingress.settings.topic), [Message(b"x", {}, "")])

        async with alongside(read(channel, ingress.settings.name, len)):
            await publish()
            await until(lambda: not ingress.unacked)
            await asyncio.sleep(1)  # for a ping to be answered
            with capture_logs() as logs:
                proxy.silence()
                world.broker.end_streams()  # as a server does when its pings go unanswered
                with pytest.raises(DestinationFailed, match="DEADLINE_EXCEEDED"):
                    await publish()
                await publish()
                await until(lambda: not ingress.unacked, 10)
    assert any("answered nothing" in entry["event"] for entry in logs)


async def test_a_stream_that_misses_a_ping_does_not_count_as_reading(world, monkeypatch):
    monkeypatch.setattr(stream, "_PING_EVERY", 0.5)
    await world.configure(CONFIG)
    async with SilentProxy(world.broker.port) as proxy, open_channel(proxy.address) as channel:
        subscriber = Subscriber(channel, world.broker.subscription(INGRESS).settings.name)
        async with alongside(subscriber.run()):
            await asyncio.sleep(1)  # for a ping to be answered
            await until(lambda: subscriber.is_reading)
            proxy.silence()
            await until(lambda: not subscriber.is_reading, 10)
            assert subscriber.is_open


async def stays_unready(address, seconds):
    await answered(f"{address}/readyz", lambda response: "no source is open" in response.text)
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        assert (await get(f"{address}/readyz")).status_code == 503
        await asyncio.sleep(0.2)
    scraped = await get(f"{address}/metrics")
    assert (value(scraped, "jorel_ready"), value(scraped, "jorel_source_open")) == (0, 0)


@pytest.mark.parametrize("fails_after", [1.5, 60], ids=["fails", "hangs"])
async def test_a_replica_that_gets_no_token_is_not_ready(secure, fails_after):
    world, tokens, variables = secure
    tokens.failing_after = fails_after
    replica = await world.start(CONFIG, JOR_EL_HTTP_PORT="0", **variables)
    address = await address_of(replica)
    await stays_unready(address, 4)
    assert value(await get(f"{address}/metrics"), "jorel_ingest_behind_cause", cause="not-reading") == 1


async def test_streams_that_keep_failing_are_not_open_until_one_has_lasted_on_a_server_that_never_answers(
    world, monkeypatch
):
    monkeypatch.setattr(stream, "_PROVED_AFTER", 2.5, raising=False)
    failing, opened = True, 0

    async def say_nothing(requests):
        nonlocal opened
        opened += 1
        await anext(requests)
        await asyncio.sleep(1.5 if failing else 60)
        raise Refusal(Code.UNAVAILABLE)
        yield

    world.broker.streaming_pull = say_nothing
    async with open_channel(world.address) as channel:
        source = Subscriber(channel, "projects/p/subscriptions/any")
        async with alongside(source.run()):
            await until(lambda: source.is_open)
            await until(lambda: not source.is_open, 10)
            watched = opened + 2
            while opened < watched:
                assert not source.is_open and not source.is_reading
                await asyncio.sleep(0.05)
            failing = False
            await until(lambda: source.is_reading, 10)
