"""A prepared statement keeps the plan that it got while the tables were empty. That plan must suit full ones."""

import psycopg
import pytest

from jorel.store.db.wire import Connection
from tests.support.timeline import control, on_time, pipeline, published, route

_ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid) + pg_stat_get_xact_tuples_fetched(oid))
    FROM pg_class WHERE relnamespace = 'jorel'::regnamespace
"""


def traffic(at):
    return on_time(
        published(f"plain-{at}", at, key=None),
        published(f"ordered-{at}", at, key=None, ordering_key="line"),
        published(f"kept-{at}", at, key=f"kept-{at}"),
        published(f"paid-{at}", at, key=f"paid-{at}"),
        control("cancel", at + 1, f"paid-{at}"),
        *(published(f"edit-{at + n}", at + n, key=f"page-{at}", message_type="edit") for n in range(2)),
    )


@pytest.mark.parametrize("analyzed", [False, True])
async def test_steady_work_reads_few_rows_however_many_have_come_since_it_was_planned(
    store, database_url, analyzed, monkeypatch
):
    async def play(at):
        await store.play(traffic(at), finish=False)
        await store.run_until(store.now + 500_000)

    async def counted(work, *arguments, **named):
        async def counting(tx):
            before, commit = await tx.value(_ROWS_READ), tx.commit

            async def count_and_commit():
                tx.commit = commit
                read.append((work.__name__, await tx.value(_ROWS_READ) - before))
                await commit()

            tx.commit = count_and_commit
            return await work(tx, *arguments, **named)

        return await store.database.run_often(counting)

    monkeypatch.setattr("jorel.store.db.connections._PLANS_KEPT_SECONDS", 3_600)
    await store.start(pipeline(route("no"), route("last", message_type="edit")))
    if analyzed:
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
    await play(0)
    for kind in ({}, {"message_type": "edit"}, {"ordering_key": "far"}):
        await store.receive([published(f"{n}{list(kind)}", 50, 10**6, key=f"old-{n}", **kind) for n in range(2000)])
    read, store.run_often = [], counted
    await play(100)
    assert {name for name, _ in read} == {"ingest", "fire_due", "claim", "settle"}
    assert [each for each in read if each[1] > 200] == []


async def test_a_batch_with_timers_cancels_and_edits_takes_two_round_trips(store, monkeypatch):
    async def counted(connection, statements, seconds):
        trips.append(statements)
        await exchange(connection, statements, seconds)

    await store.start(pipeline(route("no"), route("last", message_type="edit")))
    await store.receive([published("paid", 0, 10**6, key="paid")])
    trips, exchange = [], Connection.exchange
    monkeypatch.setattr(Connection, "exchange", counted)
    edit = published("edit", 0, 10**6, key="page", message_type="edit")
    await store.receive([published("kept", 0, 10**6, key="kept"), control("cancel", 1, "paid"), edit])
    assert len(trips) == 2
    assert await store.rows("SELECT count(*) FROM outbox") == [(1,)]
