"""A private Postgres, a Pub/Sub that records what it is sent, and replicas of Jor-El or of a peer."""

import asyncio
import contextlib
import itertools
import math
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import psycopg
from google.pubsub_v1 import types

from benchmarks.systems import PEERS, REDIS, SYSTEMS
from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Broker, Refusal
from jorel.dev.broker.roughness import Roughness
from jorel.dev.cluster import Cluster, free_port

PROJECT = "projects/jorel-test-project"
CONFIG = """
project-id: jorel-test-project
ingress-subscription: ingress-subs
default: {topic-name: default-topic}
routing:
  - {message-type: cancel, topic-name: cancel-topic}
  - {message-type: last, topic-name: last-topic, aggregation: last}
  - {message-type: all, topic-name: all-topic, aggregation: all}
"""
_Message = types.PubsubMessage.pb()
_NOISE = random.Random(1).randbytes(1 << 20).hex().encode()


class Shortfall(Exception):
    """The service did not do what was asked of it."""


def body(number, size):
    """Numbered text that does not compress away."""
    start = number * 7919 % (len(_NOISE) - size)
    return b"%09d" % number + _NOISE[start : start + size - 9]


class RecordingBroker(Broker):
    def __init__(self):
        super().__init__(roughness=Roughness(scattered_ids=True))
        self.latency, self.missing = 0.0, None
        self.requests, self.published, self.last_ack = [], 0, 0.0

    async def publish(self, request):
        if request.topic == self.missing:
            raise Refusal(Code.NOT_FOUND, "no such topic")
        self.record(request)
        await asyncio.sleep(self.latency)
        return types.PublishResponse.pb()(message_ids=["1"] * len(request.messages))

    async def acknowledge(self, request):
        await asyncio.sleep(self.latency)
        self.last_ack = time.time()
        return await super().acknowledge(request)

    def record(self, request):
        self.requests.append((time.time(), request))
        self.published += len(request.messages)

    def take_requests(self):
        """Each publish since the last call, with its time of arrival."""
        requests, self.requests = self.requests, []
        return requests

    def take_outputs(self):
        return [(at, message) for at, request in self.take_requests() for message in request.messages]


class Stage:
    def __init__(self, folder, cluster, broker, cleanup):
        self.folder, self.cluster, self.broker, self.url = folder, cluster, broker, cluster.url
        self.cleanup, self.subscriptions = cleanup, {}
        self.replicas, self.redis, self.peak_mb = [], None, 0.0

    async def subscribe(self, name):
        topic, path = f"{PROJECT}/topics/{name}-topic", f"{PROJECT}/subscriptions/{name}-subs"
        await self.broker.create_topic(types.Topic.pb()(name=topic))
        await self.broker.create_subscription(types.Subscription.pb()(name=path, topic=topic))
        self.subscriptions[name] = self.broker.subscriptions[path]
        return self.subscriptions[name]

    async def add_pipelines(self, count):
        """Returns the config of team1, team2 and so on. Each has a subscription and a topic of its name."""
        config = "pipelines:\n" if count else ""
        for name in (f"team{n + 1}" for n in range(count)):
            await self.subscribe(name)
            config += f"  {name}: {{ingress-subscription: {name}-subs, default: {{topic-name: {name}}}}}\n"
        return config

    def distance_postgres(self):
        """Adds 2 ms to the round trip, for replicas that start later. The link's own CPU is not counted."""
        command = [sys.executable, Path(__file__).with_name("slow_link.py"), str(self.cluster.port)]
        link = self.cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        self.url = self.url.replace(f":{self.cluster.port}/", f":{int(link.stdout.readline())}/")

    def _spawn(self, command, variables):
        environment = os.environ | {
            "PATH": f"{PEERS}/node/bin:{PEERS}/redis/bin:{os.environ['PATH']}",
            "PYTHONPATH": str(Path(__file__).parents[1]),  # this checkout, whichever one is installed
            "PUBSUB_EMULATOR_HOST": self.broker.address,
            "JOR_EL_POSTGRES_URL": self.url,
            "JOR_EL_CONFIG": "config.yaml",
            "JOR_EL_HTTP_PORT": str(free_port()),
            "NO_GCE_CHECK": "true",
            "METADATA_SERVER_DETECTION": "none",
            "PEER_POLL_MS": "100",
            **variables,
        }
        with (self.folder / "log").open("ab") as log:
            process = subprocess.Popen(command, cwd=self.folder, env=environment, stdout=log, stderr=log)
        self.cleanup.callback(process.wait)
        self.cleanup.callback(process.kill)
        return psutil.Process(process.pid)

    async def start(self, system="jorel", config=CONFIG, replicas=1, **variables):
        (self.folder / "config.yaml").write_text(config)
        if SYSTEMS[system].on_redis:
            variables["PEER_REDIS_PORT"] = port = str(free_port())
            self.redis = self._spawn([*REDIS, "--port", port], {})
            await self.until(lambda: "Ready to accept" in (self.folder / "log").read_text(), 20, "Redis")
        for _ in range(replicas):
            self.replicas.append(self._spawn(SYSTEMS[system].command, variables))
            if "PUBSUB_EMULATOR_HOST" not in variables:
                await self.until(lambda: len(self.ingress.readers) >= len(self.replicas), 60, "stream")
        await asyncio.sleep(1.5)

    def message(self, data, attributes, ordering_key="", at=None):
        [message_id] = self.broker.ids_for_request(1)  # as from publishers that each send one message at a time
        message = _Message(data=data, attributes=attributes, ordering_key=ordering_key, message_id=message_id)
        message.publish_time.FromMicroseconds(round((at or time.time()) * 1e6))
        return message

    async def store(self, messages):
        """Offers pairs of a body and attributes, in runs that the broker can hold, and waits for their acks."""
        for run in itertools.batched(messages, 10_000, strict=False):
            self.ingress.offer(self.message(*each) for each in run)
            await self.until(lambda: not self.ingress.unacked, 60, "end of storing")

    async def until(self, condition, seconds, what):
        give_up = time.time() + seconds
        while not condition():
            self.memory_mb()
            if time.time() > give_up:
                raise Shortfall(f"no {what} in {seconds:.0f} s: {self._last_words()}")
            await asyncio.sleep(0.05)

    def _last_words(self):
        return (self.folder / "log").read_text()[-500:]

    def memory_mb(self):
        if any(replica.status() == psutil.STATUS_ZOMBIE for replica in self.replicas):
            raise Shortfall(f"a replica ended: {self._last_words()}")
        now = max((replica.memory_info().rss for replica in self.replicas), default=0) / 1e6
        self.peak_mb = max(self.peak_mb, now)
        return now

    def cpu_seconds(self):
        """Of the replicas, and of their database."""
        database = self.redis or psutil.Process(self.cluster.pid)
        return _cpu_seconds(self.replicas), _cpu_seconds([database, *database.children()])

    def cpu_a_message(self, before, count):
        """Since `cpu_seconds` returned `before`."""
        service, database = ((now - then) / count * 1e6 for now, then in zip(self.cpu_seconds(), before, strict=True))
        return {"CPU us/msg": service + database, "service us/msg": service, "database us/msg": database}

    def wal_a_message(self, before, count):
        """Redis rewrites its log as it goes, and keeps no count of the bytes."""
        return {} if self.redis else {"WAL B/msg": (self.wal_bytes() - before) / count}

    def wal_bytes(self):
        with self.connect() as connection:
            return int(connection.execute("SELECT pg_current_wal_lsn() - '0/0'").fetchone()[0])

    def connect(self, **options):
        return psycopg.connect(self.cluster.url, options="-c search_path=jorel", **options)


def check_exactly(numbers, expected):
    if (seen := Counter(numbers)) != Counter(expected):
        missing = len(set(expected) - set(seen))
        raise Shortfall(f"{missing} missing, {seen.total() - len(expected) + missing} repeated or unexpected")


def spread(lateness):
    late = sorted(lateness) or [math.inf]
    return {
        "min ms": late[0],
        "p50 ms": statistics.median(late),
        "p99 ms": late[len(late) * 99 // 100],
        "max ms": late[-1],
    }


def _cpu_seconds(processes):
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


@contextlib.asynccontextmanager
async def staged():
    with tempfile.TemporaryDirectory(prefix="jorel-bench-") as name, Cluster(Path(name) / "postgres") as cluster:
        async with RecordingBroker() as broker:
            with contextlib.ExitStack() as cleanup:
                cleanup.callback(cluster.crash)  # quicker than a checkpoint of data that nobody wants
                stage = Stage(Path(name), cluster, broker, cleanup)
                stage.ingress = await stage.subscribe("ingress")
                yield stage
