"""Replicas on a Postgres that is read-only, short of connections or of room, or that holds damaged rows."""

import asyncio
import secrets
from contextlib import aclosing

import psycopg
import pytest

from jorel.service import housekeeping
from jorel.service.storage import Storage
from jorel.store import tallies
from jorel.store.db.connections import Database
from jorel.store.db.failures import Unavailable
from tests.support.accounting import repeats
from tests.support.timeline import pipeline, route
from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message, numbered

CONFIG = "default: {topic-name: out}"
DEAD_REPLICAS_LEASE = "INSERT INTO leases SELECT 1, id, 1, '', '\\xff', '{}' FROM lanes LIMIT 1"


async def test_a_replica_goes_on_past_damaged_rows_and_reports_them(world):
    replica = await world.start("default: {topic-name: out, aggregation: last}")
    await world.send(*(message(key, delay=2, aggregation_id=key) for key in "ab"))
    await world.stored("keys", 2)
    world.sql("UPDATE keys SET state = 'junk' WHERE key = (SELECT key FROM keys LIMIT 1)")
    world.sql("INSERT INTO tally_changes (changes) VALUES ('junk')")
    world.sql("UPDATE registry SET outline = 'junk', plugins = 'junk'")
    await replica.logged("damaged rows were set aside", times=2)
    assert bodies(await world.outputs("out", 1)) in (["a"], ["b"])
    assert world.count("dead_letters WHERE stage = 'damaged'") == 2
    assert (await world.jorel("pipelines", "list")).code == 0
    assert (await world.jorel("backup", "saved")).code == 0


async def test_a_damaged_managed_pipeline_needs_attention_until_it_is_applied_again(world):
    await (await world.start(CONFIG)).stop()
    (world.folder / "extra.yml").write_text("name: extra\ndefault: {topic-name: out}")
    assert (await world.jorel("pipelines", "apply", "extra.yml")).code == 0
    world.sql("UPDATE pipeline_versions SET document = document || '\\xff'")
    replica = await world.start()
    await replica.logged("needs attention")
    assert "is damaged" in replica.logs("needs attention")[0]["reason"]
    assert (await world.jorel("pipelines", "apply", "extra.yml")).code == 0
    await replica.logged("running a managed pipeline")


async def test_connections_to_a_server_that_has_become_a_standby_are_dropped(world, unpooled_url):
    world.database_url = unpooled_url
    replica = await world.start(CONFIG)
    with psycopg.connect(unpooled_url, autocommit=True) as connection:
        alter = f"ALTER DATABASE {connection.info.dbname} SET default_transaction_read_only"
        connection.execute(f"{alter} = on")
        connection.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE datname = current_database() AND application_name = 'jorel'"
        )
        await world.send(*numbered(range(10)))
        await replica.logged("Postgres failed")
        await asyncio.sleep(1)
        connection.execute(f"{alter} = off")  # as after a switchover, only new connections can write
    await world.outputs("out", 10, seconds=8)


@pytest.mark.parametrize(("limit", "replicas"), [(1, 1), (3, 2)])
async def test_every_job_goes_on_with_few_connections(world, unpooled_url, limit, replicas):
    role = f"few_{secrets.token_hex(4)}"
    database = psycopg.conninfo.conninfo_to_dict(unpooled_url)["dbname"]
    world.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'few' CONNECTION LIMIT {limit}")
    world.sql(f"GRANT CREATE ON DATABASE {database} TO {role}")
    url = psycopg.conninfo.make_conninfo(unpooled_url, user=role, password="few")
    await world.start(CONFIG, replicas=replicas, JOR_EL_POSTGRES_URL=url)
    await world.send(*numbered(range(100)))
    await world.outputs("out", 100)
    world.sql(DEAD_REPLICAS_LEASE)
    await world.send(*numbered(range(100, 200)))
    await asyncio.wait_for(world.stored("leases WHERE term = 1", 0), 15)
    assert await repeats(world, range(200)) == 0
    assert (await world.jorel("status", JOR_EL_POSTGRES_URL=url)).code == 0
    assert [entry for each in world.replicas for entry in each.logs("Postgres failed")] == []


async def test_stored_messages_drain_while_the_disk_is_full(world):
    replica = await world.start(CONFIG)
    world.sql("UPDATE routes SET paused = true")
    await world.send(*numbered(range(50)), *(message(n, delay=0, aggregation_id=n) for n in range(50, 100)))
    await world.stored("outbox", 100)
    await until(lambda: not world.broker.subscription(INGRESS).unacked)
    on_insert = "CREATE OR REPLACE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {}; END $$".format
    world.sql(on_insert("RAISE disk_full USING MESSAGE = 'could not extend file'"))
    for table in ("outbox", "receipts", "keys", "events", "tally_changes", "tallies", "dead_letters"):
        world.sql(f"CREATE TRIGGER no_room AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION no_room()")
    world.sql("UPDATE routes SET paused = false")
    world.sql(DEAD_REPLICAS_LEASE)
    await world.send(*numbered(range(100, 110)))
    await asyncio.wait_for(world.stored("outbox", 0), 15)
    assert world.broker.subscription(INGRESS).unacked == 10

    world.sql(on_insert("RETURN NULL"))  # dropping the triggers would lock their tables, and could deadlock
    assert await repeats(world, range(110)) == 0
    await replica.logged("Postgres works again")
    await until(lambda: world.sql("SELECT sum(count) FROM tallies WHERE name = 'sent'") == [(110,)])
    assert world.sql("SELECT count FROM tallies WHERE name = 'waiting'") in ([], [(0,)])
    assert len(replica.logs("Postgres failed")) == 1


async def test_a_fold_that_fails_is_tried_again_with_less(store, monkeypatch):
    sizes = []

    async def fold(tx, after, size):
        sizes.append(size)
        raise Unavailable("timed out")

    await store.start(pipeline(route("no")))
    monkeypatch.setattr(tallies, "fold", fold)
    async with aclosing(Database(store.database.url)) as database:
        adding = asyncio.create_task(housekeeping.add_up(Storage(database)))
        await until(lambda: len(sizes) >= 3)
        adding.cancel()
        await asyncio.wait([adding])
    assert sizes[:3] == [tallies.FOLD_BYTES, tallies.FOLD_BYTES // 2, tallies.FOLD_BYTES // 4]
