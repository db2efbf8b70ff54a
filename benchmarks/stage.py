"""A private Postgres, a Pub/Sub that records what it is sent, and replicas of Jor-El or of a peer."""

import asyncio
import contextlib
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

from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Broker, Refusal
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
_PEERS = Path(__file__).parents[1] / ".jorel/peers"
SYSTEMS = {
    "jorel": [sys.executable, "-m", "jorel", "run"],
    "graphile-worker": ["node", _PEERS / "graphile_worker.mjs"],
    "pg-boss": ["node", _PEERS / "pg_boss.mjs"],
    "pgqueuer": [_PEERS / "venv/bin/python", _PEERS / "with_pgqueuer.py"],
    "apscheduler": [_PEERS / "venv/bin/python", _PEERS / "with_apscheduler.py"],
}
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
        super().__init__()
        self.latency, self.missing = 0.0, None
        self.requests, self.published, self.last_ack = [], 0, 0.0

    async def publish(self, request):
        if request.topic == self.missing:
            raise Refusal(Code.NOT_FOUND, "no such topic")
        await asyncio.sleep(self.latency / 2)
        self.requests.append((time.time(), request))
        self.published += len(request.messages)
        await asyncio.sleep(self.latency / 2)
        return types.PublishResponse.pb()(message_ids=["1"] * len(request.messages))

    async def acknowledge(self, request):
        await asyncio.sleep(self.latency)
        self.last_ack = time.time()
        return await super().acknowledge(request)

    def take_outputs(self):
        """The time and message of each output since the last call."""
        requests, self.requests = self.requests, []
        return [(at, message) for at, request in requests for message in request.messages]


class Stage:
    def __init__(self, folder, cluster, broker):
        self.folder, self.cluster, self.broker, self.url = folder, cluster, broker, cluster.url
        self.replicas, self.peak_mb = [], 0.0

    async def subscribe(self, name):
        topic, path = f"{PROJECT}/topics/{name}-topic", f"{PROJECT}/subscriptions/{name}-subs"
        await self.broker.create_topic(types.Topic.pb()(name=topic))
        await self.broker.create_subscription(types.Subscription.pb()(name=path, topic=topic))
        return self.broker.subscriptions[path]

    async def start(self, system="jorel", config=CONFIG, replicas=1, **variables):
        (self.folder / "config.yaml").write_text(config)
        for _ in range(replicas):
            environment = os.environ | {
                "PATH": f"{_PEERS}/node/bin:{os.environ['PATH']}",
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
                process = subprocess.Popen(SYSTEMS[system], cwd=self.folder, env=environment, stdout=log, stderr=log)
            self.replicas.append(psutil.Process(process.pid))
            if "PUBSUB_EMULATOR_HOST" not in variables:
                await self.until(lambda: len(self.ingress.readers) >= len(self.replicas), 60, "stream")
        await asyncio.sleep(1.5)

    def message(self, data, attributes, ordering_key="", at=None):
        message_id = next(self.broker.message_ids)
        message = _Message(data=data, attributes=attributes, ordering_key=ordering_key, message_id=message_id)
        message.publish_time.FromMicroseconds(int((at or time.time()) * 1e6))
        return message

    async def until(self, condition, seconds, what):
        give_up = time.time() + seconds
        while not condition():
            self.memory_mb()
            if time.time() > give_up:
                raise Shortfall(f"no {what} in {seconds:.0f} s: {(self.folder / 'log').read_text()[-500:]}")
            await asyncio.sleep(0.05)

    def memory_mb(self):
        now = max(replica.memory_info().rss for replica in self.replicas) / 1e6
        self.peak_mb = max(self.peak_mb, now)
        return now

    def cpu_seconds(self):
        """Of the replicas, and of Postgres."""
        postgres = psutil.Process(self.cluster.pid)
        return _cpu_seconds(self.replicas), _cpu_seconds([postgres, *postgres.children()])

    def cpu_a_message(self, before, count):
        """Since `cpu_seconds` returned `before`."""
        spent = zip(("replica", "Postgres"), self.cpu_seconds(), before, strict=True)
        return {f"{name} us/msg": (now - then) / count * 1e6 for name, now, then in spent}

    def wal_bytes(self):
        with self.connect() as connection:
            return int(connection.execute("SELECT pg_current_wal_lsn() - '0/0'").fetchone()[0])

    def connect(self, **options):
        return psycopg.connect(self.cluster.url, options="-c search_path=jorel", **options)

    async def steady_load(self, seconds, rate, delays=(1, 2, 3, 4), attributes=lambda number: {}, into=None):
        """Returns each message's lateness in milliseconds, once all have come out."""
        chance, dues, start = random.Random(1), [], time.time()
        for tick in range(int(seconds * 100)):
            await asyncio.sleep(start + tick / 100 - time.time())
            batch = []
            for _ in range(rate // 100):
                delay = chance.choice(delays)
                batch.append(self.message(body(len(dues), 256), {"delay": str(delay), **attributes(len(dues))}))
                dues.append(batch[-1].publish_time.ToMicroseconds() / 1e6 + delay)
            (into or self.ingress).offer(batch)
        await self.until(lambda: self.broker.published >= len(dues), 120, "end of releasing")
        outputs = [(at, int(message.data[:9])) for at, message in self.broker.take_outputs()]
        check_exactly([number for _, number in outputs], range(len(dues)))
        return [(at - dues[number]) * 1e3 for at, number in outputs]


def check_exactly(numbers, expected):
    if (seen := Counter(numbers)) != Counter(expected):
        missing = len(set(expected) - set(seen))
        raise Shortfall(f"{missing} missing, {seen.total() - len(expected) + missing} repeated or unexpected")


def spread(lateness):
    late = sorted(lateness)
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
            stage = Stage(Path(name), cluster, broker)
            stage.ingress = await stage.subscribe("ingress")
            try:
                yield stage
            finally:
                for replica in stage.replicas:
                    replica.kill()
                    replica.wait()
                cluster.crash()  # quicker than a checkpoint of data that nobody wants
