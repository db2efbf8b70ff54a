"""Replicas are stopped, killed and frozen at the worst moments, and then every message is accounted for."""

import asyncio
import itertools
import time

import psycopg

from tests.support.accounting import repeats, trickle
from tests.support.postgres_proxy import PostgresProxy
from tests.support.waiting import until
from tests.support.world import INGRESS, message, numbered

CONFIG = "default: {topic-name: out}"


async def test_a_rolling_restart_under_load_repeats_nothing_and_leaves_nothing_behind(any_world):
    world = any_world
    old = await world.start(CONFIG, replicas=2)
    async with trickle(world, delays=itertools.cycle([0, 0.3, 1])) as dues:
        for replica in old:
            await world.start()
            await replica.stop()
            # A live replica settles its leases at once. One that was left behind stays until it runs out.
            terms = [term for (term,) in world.sql("SELECT term FROM leases")]
            await world.stored(f"leases WHERE term = ANY ('{{{','.join(map(str, terms))}}}')", 0)
    await world.outputs("out", len(dues))
    assert await repeats(world, dues) == 0
    assert not any(replica.logs("leases ran out") for replica in world.replicas)
    assert {entry["severity"] for replica in world.replicas for entry in replica.logs()} == {"INFO"}


async def test_sigterm_waits_for_a_publish_in_flight_but_not_for_ever(world):
    replica = await world.start(CONFIG)
    with world.broker.holding("publish", "out", lands=True) as held:
        await world.send(*numbered(range(10)))
        await until(lambda: held.requests)
        stopping = asyncio.create_task(replica.stop())
        await replica.logged("stopping")
    await stopping
    assert await repeats(world, range(10)) == 0

    replica = await world.start()
    with world.broker.holding("publish", "out") as held:
        await world.send(*numbered(range(10, 20)))
        await until(lambda: held.requests)
        await replica.stop()
    assert (world.count("outbox"), world.count("leases")) == (10, 0)


async def test_a_kill_between_commit_and_ack_repeats_nothing(world):
    replica = await world.start(CONFIG)

    async def lose(request, proceed):
        await asyncio.Event().wait()

    with world.broker.intercepting("acknowledge", INGRESS, lose) as acks:
        sent = await world.send(*numbered(range(200), delay=2))
        await until(lambda: acks.requests)
        replica.kill()
    assert world.count("outbox") == world.broker.subscription(INGRESS).unacked == 200

    await world.start()
    world.broker.subscription(INGRESS).expire(time.monotonic() + 20)  # the longest deadline promised
    assert await repeats(world, dict.fromkeys(range(200), sent + 2)) == 0


async def test_a_kill_between_publish_and_delete_repeats_with_the_same_id_within_ten_seconds(world):
    replica = await world.start(CONFIG)
    with world.broker.holding("publish", "out", lands=True):
        await world.send(*numbered(range(200)))
        await world.outputs("out", 200)
        await until(lambda: not world.broker.subscription(INGRESS).unacked)
        survivor = await world.start()
        replica.kill()
    await world.outputs("out", 400, seconds=10)
    assert await repeats(world, range(200)) == 200
    assert survivor.logs("leases ran out")


async def test_a_frozen_replica_loses_its_lease_and_does_no_harm_when_it_wakes(world):
    frozen = await world.start(CONFIG)
    with world.broker.holding("publish", "out", lands=True):
        await world.send(*numbered(range(100)))
        await world.outputs("out", 100)
        await until(lambda: not world.broker.subscription(INGRESS).unacked)
        frozen.freeze()

    with world.broker.holding("publish", "out") as held:
        await world.start()
        await until(lambda: held.requests)
        frozen.thaw()
        await frozen.stop()  # it has read its publish's answer, and tried to settle
        assert world.count("outbox o JOIN leases l ON o.lane = l.lane AND sort_key BETWEEN first AND last") == 100
    assert await repeats(world, range(100)) == 100


async def redeliver_to_a_new_replica(world):
    world.broker.end_streams()
    await until(lambda: not world.broker.streams)
    world.broker.pass_ack_deadlines(INGRESS)
    await world.start()


async def test_a_replica_frozen_in_a_transaction_holds_up_no_other(world):
    frozen = await world.start(CONFIG)
    with psycopg.connect(world.database_url) as blocker:
        blocker.execute("LOCK jorel.receipts IN SHARE MODE")
        await world.send(*numbered(range(100)))
        await world.stored(
            "pg_stat_activity WHERE datname = current_database() AND backend_xid IS NOT NULL "
            "AND wait_event = 'relation' AND query LIKE '%INSERT INTO receipts%'",
            1,
        )
        frozen.freeze()

    # It holds the locks on its inputs' receipts, which their redeliveries need.
    await redeliver_to_a_new_replica(world)
    await world.outputs("out", 100, seconds=10)
    frozen.thaw()
    await frozen.stop()
    assert await repeats(world, range(100)) == 0


async def test_a_replica_frozen_in_the_middle_of_a_statement_holds_up_no_other(world):
    async with PostgresProxy(world.database_url) as proxy:
        frozen = await world.start(CONFIG, JOR_EL_POSTGRES_URL=proxy.url)
        proxy.freeze_at(b"\t" * 100)
        await world.send(message(b" " * 1_000_000 + b"\t" * 1000 + b"7", delay=0))
        await until(lambda: proxy.frozen)
        frozen.freeze()
        await redeliver_to_a_new_replica(world)
        await world.outputs("out", 1, seconds=10)
        assert await repeats(world, [7]) == 0
