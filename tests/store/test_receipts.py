"""Receipts under batches that overlap, and the ids that a replica keeps from one batch to the next."""

import asyncio

from jorel.core.receipts import PUBSUB_DRIFT, Origin
from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext
from jorel.store.ingest.batches import ingest
from jorel.store.ingest.receipts import RecentReceipts
from tests.support.timeline import pipeline, published, route

ORIGIN = Origin("subscription", PUBSUB_DRIFT, can_lag=True)


async def receive(store, recent, *names, at=lambda name: 0):
    inputs = sorted((published(name, at(name), key=None) for name in names), key=lambda each: each.position)
    [routed] = route_batch(store.pipeline, inputs, StepContext(store.now))
    await store.run_often(ingest, store.routes, ORIGIN, routed, None, recent)


async def stored(store):
    return sorted(int(output.data) for output in await store.play([]))


async def test_batches_that_race_with_the_same_inputs_store_each_once(store):
    await store.start(pipeline(route("no")))
    replicas = [RecentReceipts() for _ in range(3)]
    for start in range(0, 100, 10):
        await asyncio.gather(*(receive(store, replicas[n % 3], *range(start + n, start + n + 5)) for n in range(6)))
    assert await stored(store) == list(range(100))


async def test_a_replica_knows_what_another_stored_since_its_last_batch(store):
    await store.start(pipeline(route("no")))
    one, other = RecentReceipts(), RecentReceipts()
    for recent, names in [(one, [1]), (one, [2]), (other, [3]), (one, [1, 3, 4]), (other, [2, 4, 5])]:
        await receive(store, recent, *names)
    assert await stored(store) == [1, 2, 3, 4, 5]


async def test_a_shuffled_backlog_and_batches_in_order_know_each_others_inputs(store):
    def minutes_apart(name):
        return -6_000 * name

    await store.start(pipeline(route("no")))
    recent = RecentReceipts()
    for names in ([3], range(40), [7, 41], range(20, 60)):
        await receive(store, recent, *names, at=minutes_apart)
    assert await stored(store) == list(range(60))


async def test_what_was_read_before_a_restore_hides_no_later_receipt(store):
    await store.start(pipeline(route("no")))
    one = RecentReceipts()
    for name in range(4):
        await receive(store, one, name)
    await store.run(lambda tx: tx.execute("TRUNCATE receipts, outbox RESTART IDENTITY"))
    await store.database.pool.drop_idle()
    await receive(store, RecentReceipts(), 9)
    await receive(store, one, 9)
    assert await stored(store) == [9]
