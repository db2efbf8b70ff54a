"""Random histories on a route with `rate-limit-by`, judged only by what went out and when."""

import random
from collections import defaultdict
from itertools import combinations

import pytest

from jorel.core.times import SECOND
from jorel.store.outbox.settle import Failure, Result
from tests.support.limits import cancel, limited, of, route_status, start
from tests.support.timeline import START, TICK

SAVED_UP = 0.05


class History:
    """Two replicas' worth of open leases, with failures, outages and cancels."""

    def __init__(self, store, seed, *, faults):
        self.store, self.random, self.faults = store, random.Random(seed), faults
        self.rate, self.topics = self.random.choice([5, 20, 100]), self.random.choice([["out-a"], ["out-a", "out-b"]])
        self.lines = self.random.choice([[""], ["x", "y"], ["", "", "x", "y", "z"]])
        self.inputs, self.dues, self.cancelled = {}, {}, {}
        self.leases, self.tried, self.sent = [], [], []

    async def play(self):
        await start(self.store, limited(f"{self.rate}/s", topic_name=self.topics))
        for _ in range(60):
            await self.random.choices([self.publish, self.cancel, self.claim, self.settle], [3, 1, 5, 4])[0]()
            steps = [0, 1, 1, 3, 10] + [150] * self.faults
            await self.store.move(self.store.now + self.random.choice(steps) * TICK)
        self.faults = False
        for _ in range(3_000):
            while self.leases:
                await self.settle()
            if not (ready := (await self.store.run(self.store._next))[1]):
                return
            await self.store.move(min(ready.values()))
            if not await self.claim():
                await self.store.move(self.store.now + TICK)
        pytest.fail("the outbox does not empty")

    async def publish(self):
        batch, at = [], (self.store.now - START) // TICK
        for _ in range(self.random.randint(1, 12)):
            merchant, line = self.random.choice("AAABBC"), self.random.choice(self.lines)
            key, delay = self.random.choice([None, "k{}"]), self.random.choice([1, 1, 4, 30])
            [message] = of(merchant, [1000 + len(self.inputs)], at, delay, key, ordering_key=line)
            name = message.data.decode()
            self.inputs[name], self.dues[name] = message, START + (at + delay) * TICK
            batch.append(message)
        await self.store.receive(batch)

    async def cancel(self):
        keyed = [name for name, message in self.inputs.items() if "aggregation-id" in message.attributes]
        for name in self.random.sample(keyed, min(3, len(keyed))):
            if name not in self.cancelled:
                await self.store.receive([cancel(f"k{name[1:]}", (self.store.now - START) // TICK)])
                self.cancelled[name] = self.store.now

    async def claim(self):
        rows = self.random.choice([2, 7, 200]) if self.faults else 200
        lanes = [lane for lane in await self.store.lanes() if not self.faults or self.random.random() < 0.8]
        claims = await self.store.claim_all(lanes, rows) if lanes else {}
        leases = [each.lease for each in claims.values() if each.lease]
        self.tried += [(lease.claimed, message.data.decode()) for lease in leases for message in lease.messages]
        self.leases += leases
        return leases

    async def settle(self):
        if not self.leases:
            return
        lease = self.leases.pop(self.random.randrange(len(self.leases)))
        indexes = list(range(len(lease.rows)))
        if self.faults and self.random.random() < 0.3:
            failed = Result(failed=dict.fromkeys(indexes, Failure("no")), answered=True)
            await self.store.settle(lease, self.random.choice([failed, Result(error="down"), Result()]))
        else:
            self.sent += [(lease.claimed, lease.lane, message.data.decode()) for message in lease.messages]
            await self.store.settle(lease, Result(sent=indexes, answered=True))


@pytest.mark.parametrize("faults", [False, True])
@pytest.mark.parametrize("seed", range(12))
async def test_nothing_is_lost_early_out_of_order_or_over_the_limit(store, seed, faults):
    history = History(store, seed, faults=faults)
    await history.play()

    copies = [(str(lane.destination).rpartition("/")[2], name) for _, lane, name in history.sent]
    assert len(copies) == len(set(copies))
    assert {(topic, name) for topic in history.topics for name in history.inputs.keys() - history.cancelled} <= {
        *copies
    }
    assert [name for at, name in history.tried if not history.dues[name] <= at <= history.cancelled.get(name, at)] == []
    for merchant in "ABC":
        times = [at for at, name in history.tried if name[0] == merchant]
        for (first, begin), (last, end) in combinations(enumerate(times), 2):
            assert last - first <= history.rate * ((end - begin) / SECOND + SAVED_UP) + 1e-6
    in_order = defaultdict(list)
    for _, lane, name in sorted(history.sent, key=lambda each: each[0]):
        if line := history.inputs[name].ordering_key:
            in_order[lane, line].append((history.dues[name], history.inputs[name].position))
        elif not faults:
            in_order[lane, name[0]].append(history.dues[name])
    assert all(order == sorted(order) for order in in_order.values())
    assert await store.rows("SELECT FROM outbox UNION ALL SELECT FROM rate_queues") == []
    found = await route_status(store)
    assert (found.waiting, found.limited, found.overdue) == (0, 0, 0)
