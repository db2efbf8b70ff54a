"""While an old snapshot is open, vacuum clears nothing. A claim must not read what has piled up."""

import psycopg

from jorel.core.times import SECOND
from jorel.store.outbox.claim import Request, claim
from jorel.store.outbox.settle import Ended, Result, settle
from tests.support.timeline import START, TICK, pipeline, published

_BLOCKS_READ = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(oid)) FROM pg_class WHERE relnamespace = 'jorel'::regnamespace
"""


async def test_a_claim_on_an_ordered_lane_reads_no_more_for_the_dead_rows_of_an_old_snapshot(store, database_url):
    async def send_one(tx, lane, since):
        before = await tx.value(_BLOCKS_READ)
        tx.commit = keep_open  # the count is the transaction's
        lease = (await claim(tx, [Request(lane, since, 64)], 3_000_000, since - 3 * SECOND))[lane].lease
        await settle(tx, [Ended(lease, Result(sent=[0]))])
        del tx.commit
        return await tx.value(_BLOCKS_READ) - before

    async def keep_open():
        pass

    async def blocks_for_one(number):
        await store.move(store.now + 60 * SECOND)
        at = (store.now - START) // TICK
        await store.receive([published(f"one-{number}", at, 0, key=None, ordering_key="one")])
        [lane] = await store.lanes()
        return lane, await store.run_often(send_one, lane, store.now)

    await store.start(pipeline({"topic-name": "out"}))
    lane, fresh = await blocks_for_one(0)
    with psycopg.connect(database_url, prepare_threshold=None) as old:
        old.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT count(*) FROM jorel.outbox")
        for statement in (
            f"""
            INSERT INTO leases (term, lane, expires, first, last, order_groups)
            SELECT n, {lane.id}, {START} + n, '', '', ARRAY[n] FROM generate_series(1, 50000) n
            """,
            f"""
            INSERT INTO outbox (lane, due, order_group, sort_key, position, message)
            SELECT {lane.id}, {START} + n, n, int8send({START} + n), '', '' FROM generate_series(1, 50000) n
            """,
            "DELETE FROM leases",
            "DELETE FROM outbox",
        ):
            await store.run(lambda tx, statement=statement: tx.execute(statement))
        _, piled_up = await blocks_for_one(1)
    assert piled_up < fresh + 100, (fresh, piled_up)
