"""Replicas, their database and their Pub/Sub, seen from outside.

async def test_a_message_waits(world):
    await world.start("default: {topic-name: out}")
    sent = await world.send(message("hello", delay="1"))
    [output] = await world.outputs("out", 1)
    assert output.arrived >= sent + 1
"""

import asyncio
import contextlib
import json
import re
import secrets
import time
from collections import defaultdict
from dataclasses import dataclass
from itertools import groupby, islice

import psycopg
from google.pubsub_v1 import types

from jorel.config import load_config
from jorel.connectors.pubsub.wire import RpcError, open_channel
from tests.support.commands import jorel
from tests.support.replica import Replica
from tests.support.waiting import until

INGRESS = "ingress-subs"
_MARKER = "test-marker"


def message(data=b"", attributes=None, *, ordering_key="", **named):
    """`message_type="a"` stands for the attribute `message-type`."""
    named = {name.replace("_", "-"): str(value) for name, value in named.items()}
    data = data if isinstance(data, bytes) else str(data).encode()
    return types.PubsubMessage.pb()(data=data, attributes=named | (attributes or {}), ordering_key=ordering_key)


def numbered(numbers, **attributes):
    return [message(number, **{"delay": 0} | attributes) for number in numbers]


def bodies(outputs):
    return [output.data.decode() for output in outputs]


def numbers(outputs):
    return [int(output.data) for output in outputs]


@dataclass
class Output:
    data: bytes
    attributes: dict  # without jorel-id
    id: str
    ordering_key: str
    arrived: float  # Unix seconds


class World:
    """`broker` is the built-in Pub/Sub, for its faults, or None on Google's emulator."""

    def __init__(self, folder, database_url, address, broker=None):
        self.folder, self.database_url, self.address, self.broker = folder, database_url, address, broker
        self.project = f"test-{secrets.token_hex(4)}"
        self.replicas = []
        self.received = defaultdict(list)
        self._collectors = {}
        self._markers = set()
        self._config = self._ingress = None

    async def __aenter__(self):
        self._channel = open_channel(self.address)
        return self

    async def __aexit__(self, *_):
        for replica in self.replicas:
            replica.kill()
            print(f"--- replica {replica.process.pid}\n{replica.output}")  # pytest shows it if the test failed
        for collector in self._collectors.values():
            collector.cancel()
        await asyncio.gather(*self._collectors.values(), return_exceptions=True)
        await self._channel.close()
        assert not any("Traceback" in replica.output for replica in self.replicas), "a replica logged a traceback"

    # Replicas and commands.

    async def configure(self, text, *, missing=(), **ingress_settings):
        """Writes the config that later replicas and commands use, and creates its topics, but for the `missing`."""
        if "project-id:" not in text:
            margin = re.match(r"\n*( *)", text)[1]
            text = f"{margin}project-id: {self.project}\n{margin}ingress-subscription: {INGRESS}\n{text}"
        self._config = self.folder / f"config-{len(list(self.folder.glob('*.yaml')))}.yaml"
        self._config.write_text(text)
        config = load_config(self._config)
        self.project = config.project_id
        if config.inputs and not self._ingress:
            self._ingress, *_ = config.inputs.values()
            self._subscriptions = [path.rpartition("/")[2] for path in config.inputs]
            for subscription, topic in config.inputs.items():
                await self._create(topic, subscription, **ingress_settings)
        for path in [topic for each in config.all.values() for topic in each.topics]:
            if path.rpartition("/")[2] not in missing and path != self._ingress:
                await self.create_topic(path)

    async def start(self, config=None, *, replicas=None, **variables):
        """Returns a replica that has started, or a list of them if `replicas` is given."""
        if config:
            await self.configure(config)
        started = [self.launch(**variables) for _ in range(replicas or 1)]
        for replica in started:
            await replica.logged("started")
        return started if replicas else started[0]

    def launch(self, **variables):
        """A replica, without waiting for it."""
        log = self.folder / f"replica-{len(self.replicas)}.log"
        self.replicas.append(Replica(log, self._variables() | variables))
        return self.replicas[-1]

    async def jorel(self, *arguments, **variables):
        return await jorel(*arguments, cwd=self.folder, **self._variables() | variables)

    async def json(self, *arguments):
        result = await self.jorel(*arguments, "--json")
        assert result.code == 0, result.err
        return json.loads(result.out)

    @property
    def config_path(self):
        return self._config

    def _variables(self):
        return {
            "JOR_EL_POSTGRES_URL": self.database_url,
            "JOR_EL_CONFIG": str(self._config or ""),
            "PUBSUB_EMULATOR_HOST": self.address,
        }

    # The database.

    def sql(self, statement, *parameters):
        with psycopg.connect(self.database_url, prepare_threshold=None) as connection:
            connection.execute("SET LOCAL search_path = jorel")
            cursor = connection.execute(statement, parameters or None)
            return cursor.fetchall() if cursor.description else None

    def count(self, rows):
        """Such as `world.count("outbox WHERE key IS NULL")`."""
        return self.sql(f"SELECT count(*) FROM {rows}")[0][0]

    async def stored(self, rows, count):
        """Waits for a table to hold exactly this many rows."""
        give_up = time.monotonic() + 45
        while (found := await asyncio.to_thread(self.count, rows)) != count:
            assert time.monotonic() < give_up, f"{rows} holds {found} rows, not {count}"
            await asyncio.sleep(0.1)

    # Pub/Sub.

    async def send(self, *messages, topic=None):
        """Returns a Unix time that is no later than any of their publish times, which an emulator cuts to the ms."""
        before = time.time() - 0.001
        for _, same_key in groupby(messages, lambda each: each.ordering_key):
            while request := list(islice(same_key, 1000)):
                await self._publish(f"projects/{self.project}/topics/{topic}" if topic else self._ingress, request)
        return before

    async def outputs(self, topic, count, seconds=45):
        """Waits for at least `count` outputs, and returns all so far, in the order of their arrival."""
        with contextlib.suppress(AssertionError):
            await until(lambda: len(self.received[topic]) >= count, seconds)
        assert len(self.received[topic]) >= count, f"{topic} got {len(self.received[topic])} of {count} outputs"
        return list(self.received[topic])

    async def settled(self):
        """Waits until nothing is unacked, in the outbox or on its way here, and returns each topic's outputs.

        Google's emulator does not tell what is unacked, so there a test first waits for its last input's output.
        """
        if self.broker and self._ingress:
            await until(lambda: not any(self.broker.subscription(name).unacked for name in self._subscriptions), 45)
        await self.stored("outbox", 0)
        markers = {path: secrets.token_hex(8) for path in self._collectors}
        for path, marker in markers.items():
            await self._publish(path, [message(attributes={_MARKER: marker})])
        await until(lambda: self._markers.issuperset(markers.values()))
        return self.received

    async def create_topic(self, name):
        """What is published to it is collected under its short name."""
        path = name if "/" in name else f"projects/{self.project}/topics/{name}"
        if path not in self._collectors:
            subscription = path.replace("/topics/", "/subscriptions/") + "-subs"
            await self._create(path, subscription, ack_deadline_seconds=600)
            self._collectors[path] = asyncio.create_task(self._collect(path.rpartition("/")[2], subscription))

    async def create_subscription(self, name, topic):
        """A further pipeline's input, which `send(..., topic=topic)` reaches."""
        await self._create(f"projects/{self.project}/topics/{topic}", f"projects/{self.project}/subscriptions/{name}")

    async def _create(self, topic, subscription, **settings):
        create_topic = types.Topic.pb()(name=topic)
        create_subscription = types.Subscription.pb()(name=subscription, topic=topic, **settings)
        # A replica may be retrying this topic, and what it publishes before the subscription exists would be lost.
        if self.broker:
            await self.broker.create_topic(create_topic)
            await self.broker.create_subscription(create_subscription)
        else:
            async with self._replicas_frozen():
                await self._call("Publisher/CreateTopic", create_topic)
                await self._call("Subscriber/CreateSubscription", create_subscription)

    @contextlib.asynccontextmanager
    async def _replicas_frozen(self):
        """At a moment when they hold no lease, since a call that is under way would still arrive."""

        def freeze_between_calls():
            for replica in self.replicas:
                replica.freeze()
            if is_calling := bool(self.replicas and self.count("leases")):
                thaw()
            return not is_calling

        def thaw():
            for replica in self.replicas:
                replica.thaw()

        await until(freeze_between_calls)
        yield
        thaw()

    async def _collect(self, topic, subscription):
        pull = types.PullRequest.pb()(subscription=subscription, max_messages=1000)
        while True:
            with contextlib.suppress(RpcError):
                received = types.PullResponse.pb().FromString(await self._call("Subscriber/Pull", pull))
                for each in received.received_messages:
                    self._note(topic, each.message)
                if ack_ids := [each.ack_id for each in received.received_messages]:
                    ack = types.AcknowledgeRequest.pb()(subscription=subscription, ack_ids=ack_ids)
                    await self._call("Subscriber/Acknowledge", ack)

    def _note(self, topic, received):
        attributes = dict(received.attributes)
        if _MARKER in attributes:
            self._markers.add(attributes[_MARKER])
        else:
            output_id = attributes.pop("jorel-id", None)
            self.received[topic].append(
                Output(received.data, attributes, output_id, received.ordering_key, time.time())
            )

    async def _publish(self, topic, messages):
        await self._call("Publisher/Publish", types.PublishRequest.pb()(topic=topic, messages=messages))

    async def _call(self, method, request):
        call = self._channel.unary_unary(f"/google.pubsub.v1.{method}")
        return await call(request.SerializeToString(), wait_for_ready=True, timeout=120)
