"""Saving every table from one snapshot, and loading it into an empty database in one transaction."""

import select
from collections.abc import Iterable
from dataclasses import dataclass
from typing import IO, Any, cast

import psycopg
from psycopg.sql import SQL, Composable, Identifier

from jorel.errors import JorelError
from jorel.store.backup_file import Column, Damaged, Header, Reader, Writer
from jorel.store.db.connections import connection_options
from jorel.store.db.failures import first_line, translated_errors
from jorel.store.db.migrate import migrating, revisions, upgrade_to
from jorel.store.db.revision import REVISION, SCHEMA
from jorel.store.db.tables import metadata

Connection = psycopg.Connection[Any]

# Under its own name, since replicas end any session of theirs that waits for its client, as a slow disk makes this do.
_LONG_WORK = "SET LOCAL application_name = 'jorel-backup'; SET LOCAL statement_timeout = 0"


@dataclass
class Snapshot:
    taken: int
    rows: dict[str, int]  # by table


def backup(url: str, file: IO[bytes]) -> Snapshot:
    """Blocks nothing that a replica does, but a migration waits for it."""
    names = [table.name for table in metadata.sorted_tables]
    with translated_errors(), psycopg.connect(prepare_threshold=None, **connection_options(url)) as connection:
        connection.execute(f"SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY; {_LONG_WORK}")
        # Before the snapshot is taken, since a table that a migration rewrote after that would look empty.
        _lock(connection, names, SQL("ACCESS SHARE"))
        if _revision(connection) != REVISION:
            raise JorelError(f"the tables are no longer at version {REVISION}: back up with the newer Jor-El")
        [(taken,)] = connection.execute("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")
        found = _tables(connection)
        header = Header(REVISION, taken, {name: found[name] for name in names})
        writer, rows = Writer(file, header), {}
        for name, columns in header.tables.items():
            cursor = connection.cursor()
            with cursor.copy(_copy(name, columns, SQL("TO STDOUT"))) as copy:
                writer.table(cast(Iterable[memoryview], copy))
            rows[name] = cursor.rowcount
        return Snapshot(taken, rows)


def restore(url: str, file: IO[bytes]) -> Snapshot:
    """A replica that starts meanwhile waits: for the migration's lock if there were no tables, or else for theirs."""
    reader = Reader(file)
    header = reader.header
    if header.revision not in revisions():
        raise JorelError(
            f"the backup's tables are at version {header.revision[:40]!r}, "
            f"and this Jor-El knows only up to {REVISION}: upgrade it"
        )
    with migrating(url) as migration:
        connection = cast(Connection, migration.connection.driver_connection)
        connection.execute(_LONG_WORK)
        _claim_empty(connection, header.revision)
        upgrade_to(migration, header.revision)
        # From here on, the file's names are known to be those of tables and columns that the migrations made.
        if _column_types(header.tables) != _column_types(_tables(connection)):
            raise JorelError(f"the backup's tables and this database's differ, though both claim {header.revision}")
        rows = {name: _load(connection, name, columns, reader.table()) for name, columns in header.tables.items()}
        reader.end()
        for name, columns in header.tables.items():
            _continue_ids(connection, name, columns)
        upgrade_to(migration, REVISION)
    return Snapshot(header.taken, rows)


def _claim_empty(connection: Connection, revision: str) -> None:
    if not (names := list(_tables(connection))):
        return
    _require_empty(connection, names)  # first without a lock, so that a mistaken restore stalls no running service
    _lock(connection, names, SQL("ACCESS EXCLUSIVE"))
    _require_empty(connection, names)
    if (current := _revision(connection)) > revision:
        raise JorelError(
            f"this database has empty tables at version {current}, and the backup needs those of {revision}: "
            "restore into a database without Jor-El's tables"
        )


def _require_empty(connection: Connection, names: list[str]) -> None:
    for name in names:
        if connection.execute(SQL("SELECT FROM {} LIMIT 1").format(Identifier(SCHEMA, name))).rowcount:
            raise JorelError(
                f"this database is not empty ({SCHEMA}.{name} has rows): "
                "restore into a new one, before any replica starts on it"
            )


def _load(connection: Connection, name: str, columns: list[Column], parts: Iterable[bytes]) -> int:
    cursor = connection.cursor()
    try:
        with cursor.copy(_copy(name, columns, SQL("FROM STDIN"))) as copy:
            for part in parts:
                copy.write(part)
                # libpq would otherwise buffer all that Postgres has not read yet.
                while connection.pgconn.flush():
                    select.select([], [connection], [], 1)
    except (psycopg.DataError, psycopg.IntegrityError, psycopg.errors.ProgramLimitExceeded) as error:
        raise Damaged(f"Postgres refuses the rows of {name} ({first_line(error)})") from None
    return cursor.rowcount


def _continue_ids(connection: Connection, name: str, columns: list[Column]) -> None:
    table = Identifier(SCHEMA, name)
    for column in columns:
        [(sequence,)] = connection.execute("SELECT pg_get_serial_sequence(%s, %s)", [table.as_string(), column.name])
        if sequence:
            statement = SQL("SELECT setval(%s, greatest(max({}), %s)) FROM {}").format(Identifier(column.name), table)
            connection.execute(statement, [sequence, column.last_id])


def _tables(connection: Connection) -> dict[str, list[Column]]:
    """A role that may not read a sequence gets no `last_id`, and the ids go on from the highest that is stored."""
    tables: dict[str, list[Column]] = {}
    for table, *column in connection.execute(
        """
        SELECT relname, attname, format_type(atttypid, atttypmod), (
            SELECT last_value FROM pg_sequences
            WHERE format('%%I.%%I', schemaname, sequencename)
                = pg_get_serial_sequence(format('%%I.%%I', nspname, relname), attname)
        )
        FROM pg_namespace n JOIN pg_class c ON relnamespace = n.oid JOIN pg_attribute ON attrelid = c.oid
        WHERE nspname = %s AND relkind = 'r' AND relname <> 'alembic_version' AND attnum > 0 AND NOT attisdropped
        ORDER BY relname, attnum
        """,
        [SCHEMA],
    ):
        tables.setdefault(table, []).append(Column(*column))
    return tables


def _column_types(tables: dict[str, list[Column]]) -> dict[str, list[tuple[str, str]]]:
    return {name: sorted((column.name, column.type) for column in columns) for name, columns in tables.items()}


def _revision(connection: Connection) -> str:
    [(revision,)] = connection.execute(f"SELECT coalesce(max(version_num), '') FROM {SCHEMA}.alembic_version")
    return str(revision)


def _lock(connection: Connection, names: list[str], mode: Composable) -> None:
    tables = SQL(", ").join(Identifier(SCHEMA, name) for name in names)
    connection.execute(SQL("LOCK {} IN {} MODE").format(tables, mode))


def _copy(name: str, columns: list[Column], direction: Composable) -> Any:
    listed = SQL(", ").join(Identifier(column.name) for column in columns)
    return SQL("COPY {} ({}) {} (FORMAT binary)").format(Identifier(SCHEMA, name), listed, direction)
