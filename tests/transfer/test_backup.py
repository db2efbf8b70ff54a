import asyncio
import io
import secrets
import shutil
import stat
from pathlib import Path

import psycopg
import pytest
from msgspec.structs import replace
from psycopg.conninfo import make_conninfo

from jorel.errors import JorelError
from jorel.store.backup import backup, restore
from jorel.store.backup_file import Column, Reader, Writer
from jorel.store.db import migrate as migrations
from jorel.store.db.migrate import migrate
from jorel.store.db.revision import REVISION
from jorel.store.db.tables import metadata
from tests.support.commands import finished, jorel, started
from tests.support.waiting import until
from tests.support.world import bodies, message

CONFIG = """
default: {topic-name: out}
routing: [{message-type: edit, topic-name: latest, aggregation: last}]
"""


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


def contents(url):
    return {name: sql(url, f"SELECT md5(t::text) FROM {name} t ORDER BY 1") for name in metadata.tables}


def untouched(url):
    return sql(url, "SELECT 1 FROM pg_namespace WHERE nspname = 'jorel'") == []


def add_handovers(url, count, size):
    rows = f"SELECT 'p', repeat('x', {size})::bytea FROM generate_series(1, {count})"
    return sql(url, f"INSERT INTO jorel.handovers (pipeline, effects) {rows} RETURNING id")


def saved(url):
    backup(url, file := io.BytesIO())
    return file.getvalue()


def rewritten(file, change=lambda header: header, rows=lambda name, parts: parts):
    """With checksums that match."""
    reader = Reader(io.BytesIO(file))
    writer = Writer(output := io.BytesIO(), change(reader.header))
    for name in reader.header.tables:
        writer.table(rows(name, list(reader.table())))
    return output.getvalue()


@pytest.fixture
def file(database_url):
    migrate(database_url)
    add_handovers(database_url, 2, 1_500_000)  # rows that span frames
    return saved(database_url)


async def test_a_restored_database_delivers_messages_windows_and_dead_letters(world, other_url, tmp_path):
    replica = await world.start(CONFIG)
    edits = [message(body, delay="1h", message_type="edit", aggregation_id="k") for body in ("old", "new")]
    await world.send(message(b"waiting \0", delay="1h", aggregation_id="w"), *edits, message("dead"))
    await world.stored("dead_letters", 1)
    result = await world.jorel("backup", "state")
    assert "1 waiting message, 1 key and 1 dead letter." in result.out, result.err
    assert stat.S_IMODE((tmp_path / "state").stat().st_mode) == 0o600
    replica.kill()

    world.database_url = other_url
    assert (await world.jorel("restore", "state")).out == result.out.replace("Saved", "Restored")
    await world.start()
    flush = {"jorel_control": "flush"}
    await world.send(message(aggregation_id="w", **flush), message(message_type="edit", aggregation_id="k", **flush))
    assert (await world.jorel("dead-letters", "replay", "1", "--set", "delay=0")).code == 0
    assert sorted(bodies(await world.outputs("out", 2))) == ["dead", "waiting \0"]
    assert bodies(await world.outputs("latest", 1)) == ["new"]


def test_a_backup_is_one_snapshot_and_ids_are_never_given_out_again(file, database_url, other_url):
    sql(database_url, "DELETE FROM jorel.handovers WHERE id = 2")
    before = contents(database_url)

    class Meanwhile(io.BytesIO):
        def write(self, data):
            if not self.tell():
                add_handovers(database_url, 1, 1)
            return super().write(data)

    backup(database_url, output := Meanwhile())
    restore(other_url, io.BytesIO(output.getvalue()))
    assert contents(other_url) == before != contents(database_url)
    assert add_handovers(other_url, 1, 1) == [(3,)]


def test_a_bad_file_is_named_for_what_it_is_and_leaves_nothing(file, other_url):
    def renamed(header):
        return replace(header, tables={name + '"; SELECT 1; --': each for name, each in header.tables.items()})

    def widened(header):
        return replace(header, tables=header.tables | {"outbox": [Column("x) FROM PROGRAM 'true' --", "bigint")]})

    first_line, middle = file[: file.index(b"\n") + 1], len(file) // 2
    for bad, error in [
        (b"", "not a Jor-El backup"),
        (b"PGDMP" + file, "not a Jor-El backup"),
        (file.replace(b"format 1", b"format 2", 1), "format 2.*upgrade"),
        (rewritten(file, lambda header: replace(header, revision="9999")), "version '9999'.*upgrade"),
        (rewritten(file, lambda header: replace(header, revision="head")), "version 'head'"),
        *[(file[:cut], "truncated") for cut in (len(first_line), 100, middle, -20, -1)],
        (file[:middle] + b"y" + file[middle + 1 :], "damaged: a checksum"),
        (first_line + b"\xff" * 100, "damaged: a part claims"),
        (file + b"\n", "damaged: something follows"),
        (rewritten(file, lambda header: replace(header, taken="now")), "damaged: its header"),
        (rewritten(file, rows=lambda name, parts: [b"junk"] if name == "outbox" else parts), "damaged: Postgres"),
        (rewritten(file, renamed), "differ"),
        (rewritten(file, widened), "differ"),
    ]:
        with pytest.raises(JorelError, match=error):
            restore(other_url, io.BytesIO(bad))
        assert untouched(other_url)


def test_a_role_that_may_only_read_the_tables_can_back_up(file, database_url, other_url):
    role, password = f"jorel_test_{secrets.token_hex(6)}", secrets.token_hex(8)
    sql(database_url, f"CREATE ROLE {role} LOGIN PASSWORD '{password}'")
    try:
        sql(database_url, f"GRANT USAGE ON SCHEMA jorel TO {role}")
        sql(database_url, f"GRANT SELECT ON ALL TABLES IN SCHEMA jorel TO {role}")
        restore(other_url, io.BytesIO(saved(make_conninfo(database_url, user=role, password=password))))
    finally:
        sql(database_url, f"DROP OWNED BY {role}; DROP ROLE {role}")
    assert contents(other_url) == contents(database_url)
    assert add_handovers(other_url, 1, 1) == [(3,)]


def test_only_an_empty_database_is_restored_into(file, database_url, other_url):
    migrate(other_url)
    restore(other_url, io.BytesIO(file))
    with pytest.raises(JorelError, match="not empty"):
        restore(other_url, io.BytesIO(file))
    assert contents(other_url) == contents(database_url)


def test_an_older_backup_is_restored_at_its_version_and_then_migrated(
    file, database_url, other_url, tmp_path, monkeypatch
):
    later = shutil.copytree(Path(migrations.__file__).with_name("migrations"), tmp_path / "migrations")
    (later / "versions/9000_later.py").write_text(
        f"from alembic import op\nrevision, down_revision = '9000', '{REVISION}'\n"
        "def upgrade(): op.execute('ALTER TABLE jorel.handovers RENAME effects TO renamed')\n"
    )
    monkeypatch.setattr(migrations, "__file__", str(tmp_path / "migrate.py"))
    monkeypatch.setattr("jorel.store.backup.REVISION", "9000")
    restore(other_url, io.BytesIO(file))
    assert sql(other_url, "SELECT length(renamed) FROM jorel.handovers") == [(1_500_000,)] * 2

    sql(other_url, "DELETE FROM jorel.handovers")
    with pytest.raises(JorelError, match="empty tables at version 9000"):
        restore(other_url, io.BytesIO(file))


@pytest.mark.parametrize("has_tables", [False, True])
async def test_a_replica_that_starts_during_a_restore_waits_for_it(world, other_url, has_tables):
    def sessions(condition):
        return world.count(f"pg_stat_activity WHERE datname = current_database() AND {condition}")

    migrate(other_url)
    sql(other_url, "INSERT INTO jorel.routes (pipeline, name, paused) VALUES ('default', 'default', true)")
    file = saved(other_url)
    if has_tables:
        migrate(world.database_url)
    await world.configure(CONFIG)
    async with started("restore", "-", cwd=world.folder, JOR_EL_POSTGRES_URL=world.database_url) as restoring:
        restoring.stdin.write(file[:-1])
        replica = world.launch()
        replica.freeze()
        await until(lambda: sessions("query LIKE 'COPY%'"))
        replica.thaw()
        await until(lambda: sessions("wait_event_type = 'Lock'"))
        assert (await finished(restoring, file[-1:])).code == 0
    await replica.logged("started")
    assert world.sql("SELECT name FROM routes WHERE paused") == [("default",)]


async def test_a_backup_that_fails_leaves_the_earlier_file_and_no_other(file, database_url, tmp_path):
    options = {"cwd": tmp_path, "JOR_EL_POSTGRES_URL": database_url}
    (tmp_path / "state").write_text("earlier")
    with psycopg.connect(database_url) as blocker:
        blocker.execute("LOCK jorel.outbox")
        async with started("backup", "state", "--force", **options) as process:
            refused, nowhere = await asyncio.gather(
                jorel("backup", "state", **options), jorel("backup", "missing/state", **options)
            )
            waiting = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
            await until(lambda: sql(database_url, waiting))
            assert len(list(tmp_path.iterdir())) == 2
        assert process.returncode != 0
    assert "--force" in refused.err and nowhere.err == "cannot write missing/state: No such file or directory\n"
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
