"""Connections and transactions. Nothing here outlives a transaction, so PgBouncer's transaction mode works."""

import asyncio
import copy
import re
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from itertools import starmap
from typing import Any, Concatenate

import psycopg
import structlog
from psycopg.conninfo import conninfo_to_dict

from jorel.core.times import SECOND
from jorel.errors import JorelError
from jorel.store.db.clock import Clock, elapsed
from jorel.store.db.failures import Contended, translated_errors
from jorel.store.db.pool import Pool
from jorel.store.db.revision import SCHEMA
from jorel.store.db.wire import Connection, Row, Statement
from jorel.threads import in_thread

log = structlog.get_logger()


# A replica that stalls this long inside a transaction loses it, and so its locks.
STALL_SECONDS = 4
APPLICATION = "jorel"
_STATEMENT_SECONDS = 10
_BEGIN_SECONDS = 3
_CONTENTION_TRIES = 12
_PAGE_ROWS = 10_000
_SLOW_SECONDS = 0.05
_PLANS_KEPT_SECONDS = 2  # however slow they seem

# Queue tables swing between empty and huge, so statistics mislead. With these scans off, a plan follows the index
# that its query was written for.
_SETTINGS = f"""
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint WHERE ROW(
        set_config('search_path', '{SCHEMA}', true),
        set_config('idle_in_transaction_session_timeout', '{STALL_SECONDS}s', true),
        set_config('statement_timeout', '{_STATEMENT_SECONDS}s', true),
        set_config('lock_timeout', '{2 * STALL_SECONDS}s', true),
        set_config('enable_seqscan', 'off', true),
        set_config('enable_bitmapscan', 'off', true),
        set_config('max_parallel_workers_per_gather', '0', true),
        set_config('work_mem', '32MB', true),
        set_config('jit', 'off', true),
        set_config('plan_cache_mode', 'auto', true)
    ) IS NOT NULL
"""
_SETTINGS_IF_PREPARED = _SETTINGS.replace("'auto'", "'force_generic_plan'")


type Work[T] = Callable[[Transaction], Awaitable[T]]


class Transaction:
    """Statements wait until one of them is awaited, or until the commit. Then they go together, in one round trip."""

    def __init__(
        self, connection: Connection, known: set[object], read_clock: Callable[[int, int], int], prepares: bool
    ) -> None:
        self.now = self.now_by = 0  # the second is an `elapsed` by which the database's clock had reached the first
        self.known = known  # rows that this process has seen committed, and need not insert again
        self.remembered: dict[object, Any] = {}  # what this transaction need read or make only once
        self.before_commit: list[Callable[[], None]] = []
        self.after_commit: list[Callable[[], None]] = []
        self.before_retry: list[Work[None]] = []  # if it is contended, each runs as a transaction of its own
        self.set_aside: Counter[tuple[str, str]] = Counter()  # damaged rows, by pipeline and kind
        self.put_off: Counter[Any] | None = None  # while the disk is full, takes the changes to the tallies
        self.has_begun = self._has_committed = False
        self._connection, self._read_clock, self._prepares = connection, read_clock, prepares
        self._waiting: list[Statement] = []
        self._clock = self._begin()
        # A plan that was made while a table was empty may not suit it now.
        if prepares and connection.was_slow and time.monotonic() - connection.planned > _PLANS_KEPT_SECONDS:
            connection.was_slow, connection.planned = False, time.monotonic()
            self.write("DISCARD PLANS")

    def ask(self, statement: str, *parameters: Any, **named: Any) -> Statement:
        """For rows that are needed later, from `answer`."""
        self._waiting.append(asked := Statement(statement, parameters or named or (), self._prepares))
        return asked

    def write(self, statement: str, *parameters: Any, **named: Any) -> None:
        self.ask(statement, *parameters, **named)

    async def answer(self, asked: Statement) -> list[Row]:
        if asked.rows is None:
            await self._exchange()
        assert asked.rows is not None
        return asked.rows

    async def begun(self) -> None:
        """From here on, `now` is the database's own time and no estimate."""
        await self.answer(self._clock)

    async def execute(self, statement: str, *parameters: Any, **named: Any) -> int:
        """Returns the number of rows that the statement touched."""
        await self.answer(asked := self.ask(statement, *parameters, **named))
        return asked.touched

    async def rows(self, statement: str, *parameters: Any, **named: Any) -> list[Row]:
        return await self.answer(self.ask(statement, *parameters, **named))

    async def rows_of[T](self, kind: Callable[..., T], statement: str, *parameters: Any, **named: Any) -> list[T]:
        """The statement's columns are the fields of `kind`, in order."""
        return list(starmap(kind, await self.rows(statement, *parameters, **named)))

    async def row(self, statement: str, *parameters: Any, **named: Any) -> Row:
        [row] = await self.rows(statement, *parameters, **named)
        return row

    async def value(self, statement: str, *parameters: Any, **named: Any) -> Any:
        rows = await self.rows(statement, *parameters, **named)
        return rows[0][0] if rows else None

    def pages(self, statement: str, *parameters: Any) -> AsyncIterator[list[Row]]:
        """For a result of any size, which at once could outlast the timeouts on every try. Read it to its end.

        The first page is asked for at this call, so several can share a round trip.
        """
        first = self.ask(f"SELECT * FROM ({statement}) page LIMIT {_PAGE_ROWS}", *parameters)
        return self._pages(first, statement, parameters)

    async def _pages(self, first: Statement, statement: str, parameters: tuple[Any, ...]) -> AsyncIterator[list[Row]]:
        if len(rows := await self.answer(first)) == _PAGE_ROWS:  # a cursor costs more, and few results need one
            self._prepares = False  # one FETCH has other columns than another
            self.write(f"DECLARE pages NO SCROLL CURSOR FOR {statement}", *parameters)
            while len(rows := await self.rows(f"FETCH {_PAGE_ROWS} FROM pages")) == _PAGE_ROWS:
                yield rows
            self.write("CLOSE pages")
        if rows:
            yield rows

    async def meanwhile[T](self, work: Callable[[], T]) -> T:
        """Runs blocking work in a thread, and keeps the transaction from being taken for a stalled one."""
        result = in_thread(work)
        while not (await asyncio.wait([result], timeout=STALL_SECONDS / 4))[0]:
            await self.execute("SELECT 1")
        return result.result()

    def commit_and_go_on(self) -> None:
        """Frees its locks. What follows is a new transaction to Postgres."""
        self.write("COMMIT")
        self._begin()

    async def commit(self) -> None:
        """Happens when the work returns. Work that wants answers from the same round trip calls it itself."""
        if not self._has_committed:
            self._has_committed = True
            for finish in self.before_commit:
                finish()
            await self.execute("COMMIT")
            for notify in self.after_commit:
                notify()

    def _begin(self) -> Statement:
        self.write("BEGIN ISOLATION LEVEL READ COMMITTED")
        return self.ask(_SETTINGS_IF_PREPARED if self._prepares else _SETTINGS)

    async def _exchange(self) -> None:
        statements, self._waiting, asked = self._waiting, [], elapsed()
        await self._connection.exchange(statements, _STATEMENT_SECONDS + 1 if self.has_begun else _BEGIN_SECONDS)
        if elapsed() - asked > _SLOW_SECONDS * SECOND:
            self._connection.was_slow = True
        if not self.has_begun and self._clock.rows:
            self.has_begun, self.now = True, self._read_clock(self._clock.rows[0][0], asked)
            self.now_by = elapsed()


class Database:
    def __init__(self, url: str, connections: int = 8, clock: Callable[[], int] | None = None) -> None:
        """`clock` stands in for the database's, so that tests can move time against real SQL."""
        self.url = url
        self.pool, self.clock = Pool(connection_options(url)), Clock()
        self._stand_in = clock
        self._slots = asyncio.Semaphore(connections)

    def with_allowance(self, connections: int) -> Database:
        """For work that may use this many connections more, from the same pool."""
        other = copy.copy(self)
        other._slots = asyncio.Semaphore(connections)
        return other

    async def run[**P, T](
        self, work: Callable[Concatenate[Transaction, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Runs `work` in one transaction. After Unavailable it may or may not have been committed."""
        return await self._run(lambda tx: work(tx, *args, **kwargs), often=False)

    async def run_often[**P, T](
        self, work: Callable[Concatenate[Transaction, P], Awaitable[T]], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """The same, for work that runs all day and is safe to repeat.

        Its statements are prepared. Its first ones go with the BEGIN, so until it has awaited one, `tx.now` is this
        process's estimate. That is good for choosing what to read, and must decide nothing.
        """
        return await self._run(lambda tx: work(tx, *args, **kwargs), often=True)

    async def aclose(self) -> None:
        await self.pool.aclose()

    async def _run[T](self, work: Work[T], often: bool) -> T:
        async with self._slots:
            for _ in range(_CONTENTION_TRIES - 1):
                before_retry: list[Work[None]] = []
                with suppress(Contended):
                    return await self._attempt(work, often, before_retry)
                for each in before_retry:
                    with suppress(Contended):
                        await self._attempt(each, False, [])
            return await self._attempt(work, often, [])

    async def _attempt[T](self, work: Work[T], often: bool, before_retry: list[Work[None]]) -> T:
        waits_for_begin = not often
        with translated_errors():
            while True:
                connection = await self.pool.take()
                if not connection.used:
                    self.pool.known = set()  # this may be a database restored from an earlier time
                tx = Transaction(connection, self.pool.known, self._read_clock, often and self.pool.can_prepare)
                try:
                    if waits_for_begin or not connection.used:
                        await tx.begun()
                    else:
                        tx.now = self._stand_in() if self._stand_in else self.clock.now()
                    result = await work(tx)
                    await tx.commit()
                except Exception as error:
                    before_retry += tx.before_retry
                    if not await self._recover(connection, tx, error):
                        raise
                    waits_for_begin = True  # so that a slow first statement has its full time
                else:
                    return result
                finally:
                    # They refer back to the transaction, and a cycle would keep its batch until the collector's turn.
                    tx.remembered.clear()
                    tx.before_commit.clear()
                    tx.after_commit.clear()
                    await self.pool.give_back(connection)

    async def _recover(self, connection: Connection, tx: Transaction, error: Exception) -> bool:
        """Ends a transaction that has failed, and says whether to run it again at once."""
        if isinstance(error, psycopg.errors.ReadOnlySqlTransaction):
            # The server has become a standby, and a new connection to the same address may reach the primary.
            connection.cut()
            await self.pool.drop_idle()
            return False
        with suppress(psycopg.Error):
            await connection.exchange([Statement("ROLLBACK")], _BEGIN_SECONDS)
        if isinstance(error, psycopg.errors.DuplicatePreparedStatement | psycopg.errors.InvalidSqlStatementName):
            if self.pool.can_prepare:
                log.warning("the pooler loses prepared statements, so queries cost more; PgBouncer 1.21 can keep them")
            self.pool.can_prepare = False
            return True
        if is_stale := bool(connection.used and not tx.has_begun and not connection.is_idle):
            await self.pool.drop_idle()  # whatever ended one has most likely ended them all
        return is_stale

    def _read_clock(self, shown: int, asked: int) -> int:
        corrected = self.clock.read(shown, asked)
        return self._stand_in() if self._stand_in else corrected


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
