"""Three replicas under a steady load, with faults at a steady pace. Then calm, and the reckoning."""

import asyncio
import contextlib
import random
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import psycopg

from jorel.connectors.pubsub.stream import ACK_DEADLINE
from jorel.dev.cluster import Cluster
from tests.chaos import workload
from tests.chaos.broker import ChaosBroker
from tests.chaos.checker import check
from tests.chaos.lateness import CATCHING_UP, LATEST
from tests.support.connectors import Receiver
from tests.support.postgres_proxy import PostgresProxy
from tests.support.replica import Replica

_TICK = 0.02
_LEAST_REQUEST = 15
_FAULTS_AT_ONCE = 3
_CROWD, _CROWD_EVERY = 60, 5  # few enough that the limit makes up for an outage
_LEFT_OVER = """
    SELECT (SELECT count(*) FROM outbox), (SELECT count(*) FROM keys WHERE idle_since IS NULL),
        (SELECT count(*) FROM members), (SELECT count(*) FROM tally_changes),
        (SELECT coalesce(sum(abs(count)), 0) FROM tallies WHERE name IN ('waiting', 'due', 'windows', 'members'))
"""


@dataclass
class Seat:
    proxy: PostgresProxy
    replica: Replica | None = None
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


class Campaign:
    def __init__(self, folder, seed, mutant=None, say=lambda _: None):
        self.folder, self.chance, self.mutant, self.say = folder, random.Random(seed), mutant, say
        self.workload = workload.Workload(random.Random(seed))
        self.broker = ChaosBroker(self.workload.inputs, random.Random(seed))
        self.generation = 0
        self.postgres_lock = asyncio.Lock()
        self.injected = Counter()
        self._disruptions, self._delays, self._replicas, self._trouble = [], [], [], []

    async def run(self, messages, faults, gap):
        """Injects `faults` in order, `gap` seconds apart, and returns the checker's verdict."""
        async with contextlib.AsyncExitStack() as stack:
            self.cluster = stack.enter_context(Cluster(self.folder / "postgres"))
            await stack.enter_async_context(self.broker)
            self.webhook = await stack.enter_async_context(Receiver(self.broker.answer_webhook))
            self.seats = [Seat(await stack.enter_async_context(PostgresProxy(self.cluster.url))) for _ in range(3)]
            stack.callback(lambda: [replica.kill() for replica in self._replicas])
            await asyncio.gather(*map(self.launch, self.seats))
            await asyncio.sleep(1)  # for the streams to open
            stack.callback(asyncio.create_task(self._note_own_stalls()).cancel)
            await self._under_load(messages, faults, gap)
            await self._settle(60 + messages / 2000)
            dead = await self.sql("SELECT reason FROM dead_letters WHERE stage <> 'damaged'")
            await self._check_the_counts()
        self.say("checking")
        verdict = check(self.workload.inputs, self.broker.outputs(), self._disruptions, self._delays)
        for promise, example in [*self._trouble, *(("dead letter", reason) for (reason,) in dead)]:
            verdict.fail(promise, example)
        for replica in self._replicas:
            if "Traceback" in replica.output:
                verdict.fail("a replica logged a traceback", replica.output[-2000:])
        return verdict

    async def launch(self, seat, **variables):
        config = self.folder / f"config-{self.generation}.yaml"
        if not config.exists():
            config.write_text(workload.config(self.generation, self.webhook.url))
        variables |= {
            "JOR_EL_POSTGRES_URL": seat.proxy.url,
            "JOR_EL_CONFIG": str(config),
            "PUBSUB_EMULATOR_HOST": self.broker.address,
            "PYTHONPATH": str(Path(__file__).parents[2]),
        }
        command = ["tests.chaos.faked_time"] if "FAKETIME" in variables else ["jorel"]
        command = ["tests.chaos.mutants", self.mutant] if self.mutant else command
        seat.replica = Replica(self.folder / f"replica-{len(self._replicas)}.log", variables, command)
        self._replicas.append(seat.replica)
        await seat.replica.logged("started")

    async def stop(self, seat):
        started = time.time()
        await seat.replica.stop()
        if seat.replica.logs("with work in hand"):
            self._disruptions.append((started, time.time()))
            self._delays.append((started, time.time() + ACK_DEADLINE))

    def add(self, inputs):
        """Publishes a fault's own inputs, and returns their numbers."""
        self.broker.feed(self.workload.request_for(inputs))
        return range(len(self.workload.inputs) - len(inputs), len(self.workload.inputs))

    @contextlib.asynccontextmanager
    async def some_seat(self):
        seat = self.chance.choice([seat for seat in self.seats if not seat.lock.locked()] or self.seats)
        async with seat.lock:
            yield seat

    @contextlib.asynccontextmanager
    async def disrupting(self):
        started = time.time()
        async with self.delaying(ACK_DEADLINE):  # by when its unacked input has returned, and its leases have run out
            yield
        self._disruptions.append((started, time.time()))

    @contextlib.asynccontextmanager
    async def delaying(self, afterward):
        """The guarantees let work be late during this, and for so many seconds afterward."""
        started = time.time()
        yield
        self._delays.append((started, time.time() + afterward))

    async def pause(self, longest):
        await asyncio.sleep(self.chance.uniform(0.2, longest))

    async def _note_own_stalls(self):
        """This process is Pub/Sub and the way to Postgres, so when a busy machine stalls it, that is an outage."""
        while True:
            started = time.time()
            await asyncio.sleep(0.1)
            if (stall := time.time() - started) > 1.5:
                self._disruptions.append((started, time.time()))
                self._delays.append((started, time.time() + stall))

    async def _under_load(self, messages, faults, gap):
        """Each fault releases its share of the messages, so that the load lasts for as long as the faults do."""
        room, inputs = asyncio.Semaphore(_FAULTS_AT_ONCE), self.workload.inputs
        rate = messages / len(faults) / gap
        share = max(_LEAST_REQUEST, round(rate * _TICK))

        async def inject(fault):
            await fault(self)
            self.injected[fault.__name__] += 1
            room.release()

        async with asyncio.TaskGroup() as tasks:
            crowding = tasks.create_task(self._crowd_one_value())
            for index, fault in enumerate(faults, 1):
                await room.acquire()
                tasks.create_task(inject(fault))
                while (left := messages * index // len(faults) - len(inputs)) > 0:
                    self.broker.feed(self.workload.next_request(min(left, share, 1000)))
                    await asyncio.sleep(share / rate)
                if not index % 10:
                    self.say(f"{index} faults, {len(inputs):,} messages, {self.broker.unacked:,} unacked")
            crowding.cancel()

    async def _crowd_one_value(self):
        while True:
            self.add([workload.Input("limited", "", 0.5, harmed=True) for _ in range(_CROWD)])
            await asyncio.sleep(_CROWD_EVERY)

    async def _end_the_repeats(self, give_up):
        """Each must first tick once more. One that has not is lost, once the others have ticked on for long enough."""
        calm, alive, ticks = time.time(), self.workload.repeats.values(), self.broker.last_ticks
        for number in alive:
            self.workload.inputs[number].alive_at = calm
        flowing_since = None
        while any(ticks.get(number, 0) < calm for number in alive) and time.monotonic() < give_up:
            if self.broker.unacked or max(ticks.values(), default=0) < time.time() - 2:
                flowing_since = None
            elif time.monotonic() - (flowing_since := flowing_since or time.monotonic()) > CATCHING_UP + LATEST:
                break
            await asyncio.sleep(0.1)
        self.broker.feed(self.workload.request_to_end_repeats(), straggler_share=0)

    async def _settle(self, patience):
        give_up = time.monotonic() + patience
        if self._delays:  # which saves waiting for the deadlines
            async with self.delaying(ACK_DEADLINE):
                self.broker.end_streams()
                for name in workload.SUBSCRIPTIONS:
                    self.broker.pass_ack_deadlines(name)
        await self._end_the_repeats(give_up)
        while True:
            unacked = self.broker.unacked
            [left] = await self.sql(_LEFT_OVER)
            if not unacked and not any(left):
                return None
            if time.monotonic() > give_up:
                return self._trouble.append(("stalled", f"{unacked} unacked; outbox, keys, members, tallies: {left}"))
            await asyncio.sleep(0.5)

    async def _check_the_counts(self):
        """What Jor-El says of the debounced messages and the damaged rows must add up to what it was sent."""
        given = Counter(each.kind for each in self.workload.inputs)
        counts = dict(await self.sql("SELECT name, sum(count) FROM tallies WHERE route = 'debounced' GROUP BY name"))
        if not given["debounced"] == counts.get("received") == counts.get("sent", 0) + counts.get("superseded", 0):
            self._trouble.append(("miscounted", f"{given['debounced']} debounced messages, but {counts}"))
        if len(await self.sql("SELECT 1 FROM dead_letters WHERE stage = 'damaged'")) != given["damaged"]:
            self._trouble.append(("lost", "a damaged row"))

    async def sql(self, statement):
        def run():
            options = "-c search_path=jorel -c default_transaction_read_only=off"
            with psycopg.connect(self.cluster.url, options=options) as connection:
                cursor = connection.execute(statement)
                return cursor.fetchall() if cursor.description is not None else None

        return await asyncio.to_thread(run)


def schedule(faults, count, seed):
    """Every kind comes once before any comes again."""
    chance = random.Random(seed)
    rounds = (chance.sample(faults, len(faults)) for _ in range(count // len(faults) + 1))
    return [fault for each in rounds for fault in each][:count]
