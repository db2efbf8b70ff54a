"""Real Postgres on a virtual clock: a replica's transactions, one at a time, with no Pub/Sub."""

from contextlib import suppress

from jorel.core.duplicates import distinct_in_order
from jorel.core.plan import Plan
from jorel.store import fire, health, lanes, startup, upkeep, versions
from jorel.store.claim import Limits, claim
from jorel.store.database import Database
from jorel.store.ingest import ingest
from jorel.store.settle import Result, settle
from tests.support.timeline import START, TICK, Output

_STATE = ["pipelines", "receipts", "dedup_ids", "keys", "members", "outbox", "dead_letters"]


class SteppedStore:
    def __init__(self, url):
        self.now, self.outputs, self.pipeline = START, [], None
        self.database = Database(url, clock=lambda: self.now)
        self.run = self.database.run
        self.source = "subscription"

    async def start(self, pipeline):
        """As a replica starts. What is stored stays."""
        self.pipeline = pipeline
        await startup.upgrade(self.database)
        await self.run(health.register, pipeline)
        await self.run(versions.register, pipeline)

    async def wipe(self):
        async def wipe(tx):
            for table in _STATE:
                await tx.execute(f"DELETE FROM {table}")

        await self.run(wipe)
        self.now, self.outputs = START, []

    async def rows(self, query):
        return await self.run(lambda tx: tx.rows(query))

    async def receive(self, messages):
        for plan, part in self.pipeline.plans(distinct_in_order(messages), Plan(self.now)):
            await self.run(ingest, self.pipeline, self.source, [message.position for message in part], plan)

    async def play(self, deliveries, *, finish=True):
        """Like `simulate`. Returns every output so far."""
        for at, batch in deliveries:
            if (instant := START + at * TICK) > self.now:
                await self.run_until(instant - 1)
                await self._move(instant)
            await self.receive(batch)
        if finish:
            await self.run_until(None)
        return self.outputs

    async def run_until(self, until):
        while True:
            wake, ready = await self.run(self._next)
            soonest = min([due for _, due, _ in ready] + ([] if wake is None else [wake]), default=None)
            if soonest is None or (until is not None and soonest > until):
                return
            await self._move(soonest)
            if wake is not None and wake <= self.now:
                await self.run(fire.fire_due, self.pipeline, 1000)
                await self.run(fire.hand_over, self.pipeline)
            else:
                for lane in [lane for lane, due, _ in ready if due <= self.now]:
                    assert await self._publish(lane), "a lane that is due gave nothing"

    async def try_everything(self):
        """One turn of the timers and of each lane, whether or not they are held."""
        with suppress(fire.Held):
            await self.run(fire.fire_due, self.pipeline, 1000)
        for lane, _, _ in await self.run(lanes.ready_times):
            await self._publish(lane)

    async def prune(self):
        await self.run(upkeep.prune, self.pipeline)

    async def _next(self, tx):
        return dict(await fire.next_wakes(tx))[self.pipeline.name], await lanes.ready_times(tx)

    async def _move(self, instant):
        if instant > self.now:
            self.now = instant
            await self.run(health.beat, {self.pipeline.name: True})

    async def _publish(self, lane):
        if lease := (await self.run(claim, lane, 0, Limits(1000, 3_000_000))).lease:
            self.outputs += [Output.of(self.now, lane.topic, message) for message in lease.messages]
            await self.run(settle, lease, Result(sent=list(range(len(lease.ids)))))
        return lease
