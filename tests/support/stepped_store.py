"""Real Postgres on a virtual clock: a replica's transactions, one at a time, with no Pub/Sub."""

from collections import Counter

from jorel.core.destination import Feed
from jorel.core.feed import FEEDS, as_input
from jorel.core.message import OUTPUT_ID
from jorel.core.receipts import PUBSUB_DRIFT, Origin
from jorel.core.routing import distinct_in_order, route_batch
from jorel.core.steps.base import StepContext
from jorel.core.watermark import BACKLOG_SILENCE, LagMeter
from jorel.store import upkeep
from jorel.store.db import startup
from jorel.store.db.connections import Database
from jorel.store.ingest import watermarks
from jorel.store.ingest.batches import ingest
from jorel.store.keys import firing
from jorel.store.outbox import lanes
from jorel.store.outbox.claim import Request, claim
from jorel.store.outbox.settle import Ended, Result, settle
from jorel.store.pipelines import route_versions
from tests.support.timeline import START, TICK, Output

# The clock jumps from one event to the next, and that is no gap with a backlog.
STEADY = watermarks.Report(is_reading=True, silence=0)
READING = watermarks.Report(is_reading=True, silence=BACKLOG_SILENCE)
_PARKING_CLAIMS = 20  # at one instant, which may give nothing because they only park rows
_STATE = [
    "pipelines",
    "receipts",
    "dedup_ids",
    "keys",
    "members",
    "handovers",
    "outbox",
    "dead_letters",
    "leases",
    "tally_changes",
    "routes",
    "allowances",
    "rate_queues",
]


class SteppedStore:
    def __init__(self, url):
        self.now, self.outputs, self.pipeline = START, [], None
        self.database = Database(url, clock=lambda: self.now)
        self.run, self.run_often = self.database.run, self.database.run_often
        self.source, self.meter = "subscription", LagMeter(1)
        self.obeys_limits = False  # whether claims apply `rate-limit` and `expires-after`
        self._crowds = {}

    async def start(self, pipeline, *fed):
        """As a replica starts. What is stored stays."""
        self.all = {each.name: route_versions.RouteVersions(each) for each in (pipeline, *fed)}
        self.pipeline, self.routes = pipeline, self.all[pipeline.name]
        await startup.upgrade(self.database)
        for each in (pipeline, *fed):
            await self.run(watermarks.register, each)
            await self.run(route_versions.register, each)

    async def wipe(self):
        async def wipe(tx):
            for table in _STATE:
                await tx.execute(f"DELETE FROM {table}")
            await tx.execute("UPDATE lanes SET failures = 0, retry_at = 0")

        await self.run(wipe)
        self.now, self.outputs, self.meter = START, [], LagMeter(1)

    async def rows(self, query):
        return await self.run(lambda tx: tx.rows(query))

    async def receive(self, messages, routes=None, origin=None):
        routes, origin = routes or self.routes, origin or Origin(self.source, PUBSUB_DRIFT, can_lag=True)
        for routed in route_batch(routes.pipeline, distinct_in_order(messages), StepContext(self.now)):
            await self.run_often(ingest, routes, origin, routed, self.meter if origin.can_lag else None)

    async def play(self, deliveries, *, finish=True):
        """Like `simulate`. Returns every output so far."""
        for at, batch in deliveries:
            if (instant := START + at * TICK) > self.now:
                await self.run_until(instant - 1)
                await self.move(instant)
            await self.receive(batch)
        if finish:
            await self.run_until(None)
        return self.outputs

    async def run_until(self, until):
        fruitless = Counter()
        while True:
            wakes, ready = await self.run(self._next)
            soonest = min([*wakes, *ready.values()], default=None)
            if soonest is None or (until is not None and soonest > until):
                return
            await self.move(soonest)
            if any(wake <= self.now for wake in wakes):
                await self.fire()
            elif not any([await self.publish(lane) for lane, due in ready.items() if due <= self.now]):
                fruitless[self.now] += 1
                if self.obeys_limits and fruitless[self.now] < _PARKING_CLAIMS:
                    continue
                # A fed pipeline waits for what its feeder has yet to hand over.
                retries = [due for lane, due in ready.items() if due > self.now and isinstance(lane.destination, Feed)]
                assert retries, "a lane that is due gave nothing"
                await self.move(min(retries))

    async def try_everything(self):
        """One turn of the timers and of each lane, whether or not they are held."""
        await self.fire()
        for lane in await self.lanes():
            await self.publish(lane)

    async def fire(self, *, hands_over=True):
        for routes in self.all.values():
            await self.run_often(firing.fire_due, routes, 1000)
            if hands_over:
                await self.run(firing.commit_handovers, routes)

    async def lanes(self):
        """Those that hold anything, and are not paused."""
        return list((await self.run(self._next))[1])

    async def publish(self, lane, *, fails=False):
        lease = await self.claim(lane)
        if lease:
            await self.deliver(lease, fails=fails)
        return lease

    async def claim(self, lane, rows=1000):
        return (await self.claim_all([lane], rows))[lane].lease

    async def claim_all(self, lanes, rows=1000):
        requests = [Request(lane, 0, rows, crowd=self._crowds.get(lane)) for lane in lanes]
        for request in requests if self.obeys_limits else ():
            request.obey(self.all[request.lane.pipeline].pipeline.routes_by_name[request.lane.route])
        claims = await self.run_often(claim, requests, 3_000_000)
        self._crowds |= {lane: claimed.crowd for lane, claimed in claims.items()}
        return claims

    async def settle(self, lease, result):
        return await self.run_often(settle, [Ended(lease, result)])

    async def deliver(self, lease, *, fails=False):
        if fails:
            return await self.settle(lease, Result(error="refused by the test"))
        sent = [index for index, output_id in enumerate(lease.ids) if output_id not in lease.expired]
        messages = [lease.messages[index] for index in sent]
        if isinstance(destination := lease.lane.destination, Feed):
            for message, output_id in zip(lease.messages, lease.ids, strict=True):
                message.attributes[OUTPUT_ID] = output_id.hex()
            await self.receive(map(as_input, messages), self.all[destination.pipeline], FEEDS)
        else:
            self.outputs += [Output.of(self.now, str(destination), message) for message in messages]
        return await self.settle(lease, Result(sent=sent))

    async def prune(self):
        await self.run(upkeep.prune, self.pipeline)

    async def move(self, instant):
        if instant > self.now:
            self.now = instant
            await self.run(watermarks.report, dict.fromkeys(self.all, STEADY))

    async def _next(self, tx):
        wakes = [wake for name, wake in (await firing.next_wakes(tx)).items() if wake is not None and name in self.all]
        return wakes, {lane: max(due, retry_at) for lane, due, retry_at in await lanes.ready_times(tx)}
