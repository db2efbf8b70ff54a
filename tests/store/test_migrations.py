import secrets
import subprocess
import sys
from contextlib import aclosing
from pathlib import Path

import psycopg
import pytest
import sqlalchemy
from alembic.script import ScriptDirectory
from psycopg.conninfo import make_conninfo

import jorel.store.db
from jorel.errors import JorelError
from jorel.store.db import startup
from jorel.store.db.connections import Database
from jorel.store.db.migrate import create_tables_sql, migrate
from jorel.store.db.revision import REVISION
from jorel.store.db.tables import metadata
from tests.support.commands import jorel as run_jorel
from tests.support.faulty_broker import FaultyBroker
from tests.support.world import World, bodies, message

CREATE_TABLES = Path(__file__).parents[2] / "sql/create_tables.sql"


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def take_shape(url):
    """Every column, index and comment as Postgres describes it. Drops the tables."""
    shape = execute(
        url,
        """
        SELECT (table_name, column_name, udt_name, is_nullable, column_default, collation_name, is_identity)::text
        FROM information_schema.columns WHERE table_schema = 'jorel'
        UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'jorel'
        UNION ALL SELECT (relname, obj_description(oid, 'pg_class'))::text FROM pg_class
        WHERE relnamespace = 'jorel'::regnamespace
        """,
    )
    execute(url, "DROP SCHEMA jorel CASCADE")
    return {line for (line,) in shape if "alembic_version" not in line}


async def upgrade(url):
    async with aclosing(Database(url)) as database:
        return await startup.upgrade(database)


@pytest.fixture
def role(database_url):
    """A role with no rights of its own, and its URL."""
    name, password = f"jorel_test_{secrets.token_hex(6)}", secrets.token_hex(8)
    execute(database_url, f"CREATE ROLE {name} LOGIN PASSWORD '{password}'")
    yield name, make_conninfo(database_url, user=name, password=password)
    execute(database_url, f"DROP OWNED BY {name}; DROP ROLE {name}")


def test_the_migrations_the_tables_and_the_sql_file_agree(database_url):
    assert CREATE_TABLES.read_text() == create_tables_sql(), "run `jorel migrate --sql > sql/create_tables.sql`"
    assert ScriptDirectory(str(Path(jorel.store.db.__file__).with_name("migrations"))).get_current_head() == REVISION
    migrate(database_url)
    migrated = take_shape(database_url)
    execute(database_url, CREATE_TABLES.read_text())
    assert take_shape(database_url) == migrated

    execute(database_url, "CREATE SCHEMA jorel")
    engine = sqlalchemy.create_engine(
        "postgresql+psycopg://", creator=lambda: psycopg.connect(database_url), poolclass=sqlalchemy.NullPool
    )
    metadata.create_all(engine)
    assert take_shape(database_url) == migrated


def test_ten_replicas_can_create_the_tables_together(database_url):
    # Alembic keeps its state in globals, so each needs a process. Forking after the imports makes them start as one.
    race = """if True:
        import multiprocessing, sys
        from jorel.store.db.migrate import migrate

        context = multiprocessing.get_context("fork")
        gate = context.Barrier(10)
        racers = [context.Process(target=lambda: (gate.wait(), migrate(sys.argv[1]))) for _ in range(10)]
        for racer in racers:
            racer.start()
        for racer in racers:
            racer.join()
        print(*(racer.exitcode for racer in racers))
    """
    result = subprocess.run([sys.executable, "-c", race, database_url], capture_output=True, text=True, timeout=90)
    assert result.stdout.split() == ["0"] * 10, result.stderr
    assert execute(database_url, "SELECT * FROM jorel.alembic_version") == [(REVISION,)]


async def test_migrate_says_what_it_did_and_other_commands_ask_for_it(database_url, tmp_path):
    async def run(*arguments):
        return await run_jorel(*arguments, cwd=tmp_path, JOR_EL_POSTGRES_URL=database_url)

    refused = await run("dead-letters", "list")
    assert refused.code == 1 and "run `jorel migrate`" in refused.err
    assert (await run("migrate")).out == f"The tables are now at version {REVISION}.\n"
    assert (await run("migrate")).out == f"The tables are already at version {REVISION}.\n"


async def test_tables_from_a_later_release_are_left_alone(database_url):
    assert await upgrade(database_url)
    execute(database_url, "UPDATE jorel.alembic_version SET version_num = '9999'")
    with pytest.raises(JorelError, match="version 9999"):
        await upgrade(database_url)


async def test_a_role_that_may_not_change_the_schema_runs_on_the_sql_file(database_url, role, tmp_path):
    name, url = role
    with pytest.raises(JorelError, match=r"may not create .* sql/create_tables\.sql"):
        await upgrade(url)
    execute(database_url, CREATE_TABLES.read_text())
    with pytest.raises(JorelError, match="grant it USAGE"):
        await upgrade(url)
    execute(database_url, f"GRANT USAGE ON SCHEMA jorel TO {name}")
    execute(database_url, f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA jorel TO {name}")

    async with FaultyBroker() as broker, World(tmp_path, url, broker.address, broker) as world:
        replica = await world.start("default: {topic-name: out}")
        await world.send(message("dead"), message("plain", delay=0), message("ordered", delay=3.5, ordering_key="k"))
        assert bodies((await world.settled())["out"]) == ["plain", "ordered"]
        await replica.stop()
        assert world.count("dead_letters") == 1
        assert replica.logs("failed") == []
