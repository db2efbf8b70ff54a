"""Connections and transactions. Nothing here outlives a transaction, so PgBouncer's transaction mode works."""

import asyncio
import copy
import re
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import starmap
from typing import Any, Concatenate, ParamSpec, TypeVar

import psycopg
from psycopg.conninfo import conninfo_to_dict

from jorel.errors import JorelError
from jorel.store.db.clock import Clock, elapsed
from jorel.store.db.pool import Connection, Pool, cut
from jorel.store.db.revision import SCHEMA
from jorel.threads import in_thread

P = ParamSpec("P")
T = TypeVar("T")
Row = tuple[Any, ...]

# A replica that stalls this long inside a transaction loses it, and so its locks.
STALL_SECONDS = 4
APPLICATION = "jorel"
_STATEMENT_SECONDS = 10
_BEGIN_SECONDS = 3
_CONTENTION_TRIES = 12
_PAGE_ROWS = 10_000

# Queue tables swing between empty and huge, so statistics mislead. With these scans off, a plan follows the index
# that its query was written for.
_BEGIN = f"""
    BEGIN ISOLATION LEVEL READ COMMITTED;
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint,
        set_config('search_path', '{SCHEMA}', true),
        set_config('idle_in_transaction_session_timeout', '{STALL_SECONDS}s', true),
        set_config('statement_timeout', '{_STATEMENT_SECONDS}s', true),
        set_config('lock_timeout', '{2 * STALL_SECONDS}s', true),
        set_config('enable_seqscan', 'off', true),
        set_config('enable_bitmapscan', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true),
        set_config('work_mem', '32MB', true),
        set_config('jit', 'off', true)
"""
_REFUSED_LOGIN = re.compile(
    r"authentication failed|no password supplied|(role|database) \".*\" does not exist|pg_hba\.conf"
    r"|permission denied for database|not permitted to log in|invalid .* value|invalid port|no such (user|database)"
)


class Unavailable(JorelError):
    """The database did not do the work, or did not say that it had. Nothing is wrong with the work itself."""


class LoginRefused(Unavailable):
    """At start this is a mistake in the settings. Later it is an outage like any other."""


class Contended(Unavailable):
    """Lost a deadlock or a race, or gave up on a lock."""


class DiskFull(Unavailable):
    """Work that needs no more room can still succeed."""


class BrokenQuery(JorelError):
    """Postgres cannot run a statement at all. Trying again would not help, and no message is at fault."""


class Transaction:
    """Reads go to Postgres at once. Writes are gathered, and go as one statement before the next read or the commit."""

    def __init__(self, connection: psycopg.AsyncConnection[Row], known: set[object]) -> None:
        self.now = 0
        self.known = known  # rows that this process has seen committed, and need not insert again
        self.remembered: dict[object, Any] = {}  # what this transaction need read or make only once
        self.before_commit: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[], None]] = []
        self.set_aside: Counter[tuple[str, str]] = Counter()  # damaged rows, by pipeline and kind
        self.put_off: Counter[Any] | None = None  # while the disk is full, takes the changes to the tallies
        self._connection = connection
        self._writes: list[str] = []
        self._write_parameters: list[Any] = []
        self._with_commit = ""

    def write(self, statement: str, *parameters: Any) -> None:
        """Writes that go together do not see each other, and so must not touch the same row."""
        self._writes.append(statement)
        self._write_parameters += parameters

    async def execute(self, statement: str, *parameters: Any, **named: Any) -> int:
        """Returns the number of rows that the statement touched."""
        await self._flush()
        return (await self._send(statement, parameters or named)).rowcount

    async def rows(self, statement: str, *parameters: Any, **named: Any) -> list[Row]:
        await self._flush()
        return await (await self._send(statement, parameters or named)).fetchall()

    async def rows_of(self, kind: Callable[..., T], statement: str, *parameters: Any, **named: Any) -> list[T]:
        """The statement's columns are the fields of `kind`, in order."""
        return list(starmap(kind, await self.rows(statement, *parameters, **named)))

    async def row(self, statement: str, *parameters: Any, **named: Any) -> Row:
        [row] = await self.rows(statement, *parameters, **named)
        return row

    async def value(self, statement: str, *parameters: Any, **named: Any) -> Any:
        rows = await self.rows(statement, *parameters, **named)
        return rows[0][0] if rows else None

    async def pages(self, statement: str, *parameters: Any) -> AsyncIterator[list[Row]]:
        """For a result of any size, which at once could outlast the timeouts on every try. Read it to its end."""
        rows = await self.rows(f"SELECT * FROM ({statement}) page LIMIT {_PAGE_ROWS}", *parameters)
        if len(rows) == _PAGE_ROWS:  # a cursor costs two more round trips, and few results need one
            await self.execute(f"DECLARE pages NO SCROLL CURSOR FOR {statement}", *parameters)
            while len(rows := await self.rows(f"FETCH {_PAGE_ROWS} FROM pages")) == _PAGE_ROWS:
                yield rows
            await self.execute("CLOSE pages")
        if rows:
            yield rows

    async def script(self, statements: str, seconds: float = _STATEMENT_SECONDS + 1) -> list[Row]:
        """Several statements in one round trip, and the rows of the last. Nothing of a user's may be in them."""
        await self._flush()
        cursor = await self._send(statements, None, seconds, binary=False)
        while cursor.nextset():
            pass
        return await cursor.fetchall()

    def with_commit(self, statement: str) -> None:
        """Runs it in the commit's round trip. Nothing of a user's may be in it."""
        self._with_commit += f"{statement}; "

    async def meanwhile(self, work: Callable[[], T]) -> T:
        """Runs blocking work in a thread, and keeps the transaction from being taken for a stalled one."""
        result = in_thread(work)
        while not (await asyncio.wait([result], timeout=STALL_SECONDS / 4))[0]:
            await self.execute("SELECT 1")
        return result.result()

    async def commit_and_go_on(self, last_statement: str) -> None:
        await self.script(f"{last_statement}; COMMIT; {_BEGIN}")

    async def _begin(self) -> None:
        self.now = (await self.script(_BEGIN, _BEGIN_SECONDS))[0][0]

    async def _commit(self) -> None:
        for finish in self.before_commit:
            finish()
        await self._flush()
        await self._send(f"{self._with_commit}COMMIT", None, binary=False)
        for notify in self.after_commit:
            notify()

    async def _flush(self) -> None:
        if self._writes:
            *others, last = self._writes
            parts = ", ".join(f"write_{number} AS ({statement})" for number, statement in enumerate(others))
            parameters, self._writes, self._write_parameters = self._write_parameters, [], []
            await self._send(f"WITH {parts} {last}" if others else last, parameters)

    async def _send(
        self, statement: str, parameters: Any, seconds: float = _STATEMENT_SECONDS + 1, *, binary: bool = True
    ) -> psycopg.AsyncCursor[Row]:
        # Cutting the socket needs no answer from a server that may be frozen.
        deadline = asyncio.get_running_loop().call_later(seconds, cut, self._connection)
        try:
            return await self._connection.execute(statement, parameters or None, binary=binary)
        except psycopg.Error:
            # psycopg raises the cut in place of the cancellation that caused it, and an outage would be retried.
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError from None
            raise
        finally:
            deadline.cancel()


class Database:
    def __init__(self, url: str, connections: int = 8, clock: Callable[[], int] | None = None) -> None:
        """`clock` stands in for the database's, so that tests can move time against real SQL."""
        self.url = url
        self.pool, self.clock = Pool(connection_options(url)), Clock()
        self._stand_in = clock
        self._slots = asyncio.Semaphore(connections)
        self._known: set[object] = set()

    def with_allowance(self, connections: int) -> "Database":
        """For work that may use this many connections more, from the same pool."""
        other = copy.copy(self)
        other._slots = asyncio.Semaphore(connections)
        return other

    async def run(
        self, work: Callable[Concatenate[Transaction, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `work` in one transaction. After Unavailable it may or may not have been committed."""
        async with self._slots:
            for _ in range(_CONTENTION_TRIES - 1):
                with suppress(Contended):
                    return await self._attempt(lambda tx: work(tx, *args, **kwargs))
            return await self._attempt(lambda tx: work(tx, *args, **kwargs))

    async def aclose(self) -> None:
        await self.pool.aclose()

    async def _attempt(self, work: Callable[[Transaction], Awaitable[T]]) -> T:
        with translated_errors():
            connection, tx = await self._begin()
            try:
                result = await work(tx)
                await tx._commit()
            except psycopg.errors.ReadOnlySqlTransaction:
                # The server has become a standby, and a new connection to the same address may reach the primary.
                await connection.close()
                await self.pool.drop_idle()
                raise
            except Exception:
                with suppress(psycopg.Error):
                    await tx._send("ROLLBACK", None, _BEGIN_SECONDS, binary=False)
                raise
            finally:
                # They refer back to the transaction, and a cycle would keep its batch until the collector's rare turn.
                tx.remembered.clear()
                tx.before_commit.clear()
                tx.after_commit.clear()
                await self.pool.give_back(connection)
            return result

    async def _begin(self) -> tuple[Connection, Transaction]:
        while True:
            connection = await self.pool.take()
            if not connection.used:
                self._known.clear()  # this may be a database restored from an earlier time
            tx, asked = Transaction(connection, self._known), elapsed()
            try:
                await tx._begin()
            except BaseException as error:
                await connection.close()
                await self.pool.give_back(connection)
                if not (connection.used and isinstance(error, psycopg.Error)):
                    raise
                await self.pool.drop_idle()  # whatever ended one has most likely ended them all
            else:
                corrected = self.clock.read(tx.now, asked)
                tx.now = self._stand_in() if self._stand_in else corrected
                return connection, tx


def connection_options(url: str) -> dict[str, Any]:
    try:
        given = conninfo_to_dict(url)
    except psycopg.ProgrammingError:
        given = None  # the error would quote the password
    # An unescaped @ or / in a password moves part of it into the host, port or database, which errors do show.
    if (
        given is None
        or "@" in str(given.get("host", ""))[1:]
        or "@" in str(given.get("dbname", ""))
        or not re.fullmatch(r"[\d,]*", str(given.get("port", "")))
    ):
        raise JorelError(
            "JOR_EL_POSTGRES_URL cannot be read: give it as postgresql://user:password@host:port/database, "
            "with any @ / : % in the password percent-encoded"
        )
    return {"connect_timeout": _BEGIN_SECONDS, **given, "application_name": APPLICATION, "client_encoding": "UTF8"}


@contextmanager
def translated_errors() -> Iterator[None]:
    """Tells the database's faults from the work's, which are raised as they are."""
    try:
        yield
    except (psycopg.errors.DeadlockDetected, psycopg.errors.LockNotAvailable) as error:
        raise Contended(f"Postgres: {first_line(error)}") from None
    except psycopg.errors.DiskFull as error:
        raise DiskFull(f"Postgres: {first_line(error)}") from None
    except psycopg.errors.InsufficientPrivilege as error:
        raise Unavailable(f"Postgres: {first_line(error)}") from None  # it works again once the right is granted
    except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
        if isinstance(error, psycopg.errors.InvalidCatalogName):
            raise LoginRefused(f"Postgres: {first_line(error)}") from None
        raise BrokenQuery(
            f"Postgres cannot run one of Jor-El's statements ({first_line(error)}): "
            "unless a later release has changed the tables, this is a bug"
        ) from error
    except psycopg.Error as error:
        if isinstance(error, psycopg.errors.UniqueViolation) and error.diag.table_name == "keys":
            raise Contended("another transaction made the same key") from None
        # Classes 22, 23 and 54 are bad data, a broken constraint and a value past a limit.
        if isinstance(error, psycopg.DataError) or (error.sqlstate or "").startswith(("23", "54")):
            raise
        kind = LoginRefused if _REFUSED_LOGIN.search(str(error)) else Unavailable
        raise kind(f"Postgres: {first_line(error)}") from None


def first_line(error: BaseException) -> str:
    """The lines after the first can quote a row."""
    return " ".join(str(error).partition("\n")[0].split())
