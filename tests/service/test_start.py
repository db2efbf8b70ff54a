"""A mistake in the settings is one clear line. An outage at start is waited out."""

import asyncio
import secrets

import pytest
from psycopg.conninfo import make_conninfo

from jorel.connectors.pubsub.wire import Code
from jorel.dev.broker import Refusal
from jorel.dev.cluster import free_port
from tests.support.postgres_proxy import PostgresProxy
from tests.support.world import INGRESS, message, numbered, numbers

CONFIG = "default: {topic-name: out}"


async def last_words(replica):
    assert await replica.exited() == 1
    [line] = [line for line in replica.output.splitlines() if not line.startswith("{")]
    return line


async def test_a_missing_subscription_is_one_clear_line(any_world):
    await any_world.configure(CONFIG)
    await any_world.configure(f"project-id: {any_world.project}\ningress-subscription: mistyped\n{CONFIG}")
    assert "subscriptions/mistyped does not exist" in await last_words(any_world.launch())


async def test_a_subscription_that_may_not_be_read_is_one_clear_line(world):
    async def deny(requests):
        await anext(requests)
        raise Refusal(Code.PERMISSION_DENIED, "User not authorized to perform this action.")
        yield

    world.broker.streaming_pull = deny
    await world.configure(CONFIG)
    assert "roles/pubsub.subscriber" in await last_words(world.launch())


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("", "JOR_EL_POSTGRES_URL is not set"),
        ("postgres://jorel:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://jorel:a@hunter2@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://jorel:hunter2%zz@127.0.0.1:{port}/postgres", "cannot be read"),
    ],
)
async def test_a_wrong_database_setting_is_one_clear_line_without_the_password(world, cluster, url, cause):
    await world.configure(CONFIG)
    replica = world.launch(JOR_EL_POSTGRES_URL=url.format(port=cluster.port))
    assert cause in await last_words(replica)
    assert "hunter2" not in replica.output


async def test_a_bad_config_is_reported_before_anything_is_touched(world):
    await world.configure(CONFIG)
    (bad := world.folder / "bad.yaml").write_text("project-id: p\ningress-subscription: subs\ndefault: {topic: out}")
    line = await last_words(world.launch(JOR_EL_CONFIG=str(bad)))
    assert line == f"{bad}:3: unknown key 'topic': did you mean 'topic-name'?"
    assert world.count("pg_namespace WHERE nspname = 'jorel'") == 0


async def test_a_database_that_is_away_at_start_is_waited_for_and_logged_once(world):
    await world.configure(CONFIG)
    password = secrets.token_hex(8)
    async with PostgresProxy(world.database_url) as proxy:
        proxy.freeze()
        patient = world.launch(JOR_EL_POSTGRES_URL=proxy.url)
        refused = world.launch(JOR_EL_POSTGRES_URL=make_conninfo(host="127.0.0.1", port=free_port(), password=password))
        await asyncio.gather(patient.logged("Postgres failed"), refused.logged("Postgres failed"))
        proxy.thaw()
        await world.send(*numbered([1]))
        assert numbers(await world.outputs("out", 1)) == [1]
        await asyncio.gather(patient.stop(), refused.stop())
    assert [len(replica.logs("failed")) for replica in (patient, refused)] == [1, 1]
    assert password not in refused.output


async def test_a_statement_that_cannot_run_stops_the_replica_and_costs_no_message(world):
    replica = await world.start("default: {topic-name: out}")
    world.sql("ALTER TABLE receipts RENAME details TO other")
    await world.send(message("kept", delay=0))
    assert await replica.exited() == 1
    assert "cannot run one of Jor-El's statements" in replica.output
    assert (world.count("dead_letters"), world.broker.subscription(INGRESS).unacked) == (0, 1)
