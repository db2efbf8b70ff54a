"""While Postgres is away nothing is acked, little is held, and afterwards every message is accounted for."""

import asyncio
import itertools

import psycopg
import pytest

from jorel.connectors.pubsub.stream import MAX_MESSAGES
from jorel.dev.cluster import Cluster
from tests.support.accounting import repeats, trickle
from tests.support.postgres_proxy import PostgresProxy
from tests.support.waiting import until
from tests.support.world import INGRESS, numbered

CONFIG = "default: {topic-name: out}"


async def test_a_frozen_postgres_holds_input_back_with_its_leases_extended(world):
    total = MAX_MESSAGES + 3000
    async with PostgresProxy(world.database_url) as proxy:
        replica = await world.start(CONFIG, JOR_EL_POSTGRES_URL=proxy.url)
        ingress = world.broker.subscription(INGRESS)
        proxy.freeze()
        with world.broker.watching("modify_ack_deadline", INGRESS) as extensions:
            await world.send(*numbered(range(total)))

            def extended():
                return {ack_id for request in extensions.requests for ack_id in request.ack_ids}

            await until(lambda: len(extended()) >= MAX_MESSAGES)
            await replica.logged("Postgres failed")
        assert len(extended()) == MAX_MESSAGES == sum(reader.messages for reader in ingress.readers)
        assert all(0 < request.ack_deadline_seconds <= 20 for request in extensions.requests)
        assert ingress.unacked == total

        proxy.thaw()
        assert await repeats(world, range(total)) == 0
        await replica.logged("Postgres works again")
        assert len(replica.logs("Postgres failed")) == 1


async def test_sigterm_does_not_wait_for_a_frozen_postgres(world):
    async with PostgresProxy(world.database_url) as proxy:
        replica = await world.start(CONFIG, JOR_EL_POSTGRES_URL=proxy.url)
        ingress = world.broker.subscription(INGRESS)
        await world.send(*numbered([0], delay=0.5))
        await world.settled()
        proxy.freeze()
        await world.send(*numbered(range(10)))
        await until(lambda: any(reader.messages for reader in ingress.readers))
        await replica.stop()
    assert ingress.unacked == 10


@pytest.mark.usefixtures("stragglers")
async def test_a_postgres_crash_under_load_loses_nothing(world, tmp_path):
    with Cluster(tmp_path / "postgres") as cluster:
        world.database_url = cluster.url
        replicas = await world.start(CONFIG, replicas=2)
        async with trickle(world, delays=itertools.cycle([0, 0.5, 2])) as dues:
            await world.outputs("out", 100)
            await asyncio.to_thread(cluster.crash)
            for replica in replicas:
                await replica.logged("Postgres failed")
            await asyncio.to_thread(cluster.start)
            for replica in replicas:
                await replica.logged("Postgres works again")
        await repeats(world, dues)
        await asyncio.gather(*(replica.stop() for replica in replicas))
        assert [len(replica.logs("Postgres failed")) for replica in replicas] == [1, 1]


async def test_a_database_that_turns_read_only_is_an_outage_and_makes_no_dead_letter(world, unpooled_url):
    replica = await world.start(CONFIG)
    with psycopg.connect(unpooled_url, autocommit=True) as connection:

        def reconnect_all(read_only):
            connection.execute(
                f"ALTER DATABASE {connection.info.dbname} SET default_transaction_read_only = {read_only}"
            )
            connection.execute(
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
                "WHERE datname = current_database() AND application_name = 'jorel'"
            )

        reconnect_all(read_only=True)
        await world.send(*numbered(range(10)))
        await replica.logged("Postgres failed")
        await asyncio.sleep(3)  # reads succeed between the retries
        assert world.broker.subscription(INGRESS).unacked == 10
        reconnect_all(read_only=False)
    assert await repeats(world, range(10)) == 0
    assert len(replica.logs("Postgres failed")) == 1
