"""One connection, on which any number of statements go to Postgres and back in one round trip.

It uses libpq's pipeline mode through `psycopg.pq`. A psycopg cursor costs several times as much for each statement, and
steady traffic consists of small statements.
"""

import asyncio
import os
import socket
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import ExecStatus, Format, TransactionStatus
from psycopg.pq.abc import PGresult

Row = tuple[Any, ...]

_SYNC, _FAILED, _ROWS = ExecStatus.PIPELINE_SYNC, ExecStatus.FATAL_ERROR, ExecStatus.TUPLES_OK
_AUTO, _BINARY = PyFormat.AUTO, Format.BINARY


@dataclass(slots=True)
class Statement:
    text: str  # with %s or %(name)s for each parameter
    parameters: Sequence[Any] | Mapping[str, Any] = ()
    prepared: bool = False  # Postgres keeps its plan, so its text must not vary with its values
    rows: list[Row] | None = None  # once it has been answered
    touched: int = 0


class Connection:
    def __init__(self, opened: psycopg.AsyncConnection[Row]) -> None:
        self.opened = self.planned = time.monotonic()
        self.used = 0.0
        self.was_slow = False
        self._owner, self._libpq, self._adapt = opened, opened.pgconn, Transformer(opened)
        self._prepared: set[bytes] = set()
        self._results: list[PGresult] = []
        self._answered: asyncio.Future[None] | None = None
        self._loop = asyncio.get_running_loop()
        # libpq closes its socket when it fails, and the loop must not watch a number that may be given out again.
        self._socket = socket.socket(fileno=os.dup(opened.fileno()))
        self._libpq.enter_pipeline_mode()
        self._loop.add_reader(self._socket.fileno(), self._read)

    @property
    def is_idle(self) -> bool:
        return self._socket.fileno() >= 0 and self._libpq.transaction_status == TransactionStatus.IDLE

    async def exchange(self, statements: Sequence[Statement], seconds: float) -> None:
        """Fills in their answers. If one fails it raises, and those after it have not run."""
        self._results, self._answered = [], self._loop.create_future()
        deadline = self._loop.call_later(seconds, self.cut, "the server did not answer in time")
        try:
            sent = self._send(statements)
            if self._libpq.flush():
                self._loop.add_writer(self._socket.fileno(), self._write)
            await self._answered
        except BaseException:
            self._answered = None
            self.cut()
            if failure := next((result for result in self._results if result.status == _FAILED), None):
                self._raise_unless_cancelled(failure)  # the server's last words say more than the lost connection
            raise
        finally:
            deadline.cancel()
        results, self._results = self._results, []
        for asked, result in zip(sent, results, strict=True):
            if result.status == _FAILED:
                raise psycopg.errors.error_from_result(result)
            if isinstance(asked, bytes):
                self._prepared.add(asked)
            else:
                asked.rows, asked.touched = self._rows_of(result), result.command_tuples or 0

    def cut(self, reason: str = "the connection is closed") -> None:
        """Ends it without waiting for a server that may be frozen."""
        if (number := self._socket.fileno()) >= 0:
            self._loop.remove_reader(number)
            self._loop.remove_writer(number)
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)
            self._socket.close()
        if self._answered and not self._answered.done():
            self._answered.set_exception(psycopg.OperationalError(reason))

    async def close(self) -> None:
        await self._owner.close()
        self.cut()

    def _send(self, statements: Sequence[Statement]) -> list[Statement | bytes]:
        """Returns what each result will stand for: a statement, or the name under which one is being prepared."""
        libpq, adapt = self._libpq, self._adapt
        sent: list[Statement | bytes] = []
        if self._socket.fileno() < 0:
            raise psycopg.OperationalError("the connection is closed")
        for statement in statements:
            given, statement.parameters = statement.parameters, ()
            if isinstance(given, dict):
                text, names = _numbered_by_name(statement.text)
                given = [given[name] for name in names]
            else:
                text = _numbered(statement.text, len(given))
            values = adapt.dump_sequence(given, [_AUTO] * len(given))  # type: ignore[arg-type]
            if not statement.prepared:
                libpq.send_query_params(text, values, adapt.types, adapt.formats, _BINARY)
            else:
                if (name := _name(text, adapt.types)) not in self._prepared and name not in sent:
                    libpq.send_prepare(name, text, adapt.types)
                    sent.append(name)
                libpq.send_query_prepared(name, values, adapt.formats, _BINARY)
            sent.append(statement)
        libpq.pipeline_sync()
        return sent

    def _rows_of(self, result: PGresult) -> list[Row]:
        if result.status != _ROWS or not result.ntuples:
            return []
        self._adapt.set_pgresult(result)
        rows = self._adapt.load_rows(0, result.ntuples, tuple)
        result.clear()  # the adapter would keep it until the next one
        return rows

    def _read(self) -> None:
        libpq = self._libpq
        try:
            libpq.consume_input()
        except psycopg.Error as error:
            return self.cut(str(error))
        between = False  # libpq puts one None between two statements' results, and two mean that it has no more
        while self._answered and not self._answered.done() and not libpq.is_busy():
            if (result := libpq.get_result()) is None:
                if between:
                    break
            elif result.status == _SYNC:
                self._answered.set_result(None)
            else:
                self._results.append(result)
            between = result is None
        return None

    def _write(self) -> None:
        try:
            if not self._libpq.flush():
                self._loop.remove_writer(self._socket.fileno())
        except psycopg.Error as error:
            self.cut(str(error))

    @staticmethod
    def _raise_unless_cancelled(failure: PGresult) -> None:
        if not ((task := asyncio.current_task()) and task.cancelling()):
            raise psycopg.errors.error_from_result(failure) from None


class _Numbers(dict[str, str]):
    def __missing__(self, name: str) -> str:
        return self.setdefault(name, f"${len(self) + 1}")


@lru_cache(maxsize=1024)
def _numbered(text: str, count: int) -> bytes:
    return (text % tuple(f"${number + 1}" for number in range(count)) if count else text).encode()


@lru_cache(maxsize=1024)
def _numbered_by_name(text: str) -> tuple[bytes, list[str]]:
    numbers = _Numbers()
    return (text % numbers).encode(), list(numbers)


@lru_cache(maxsize=1024)
def _name(text: bytes, types: tuple[int, ...] | None) -> bytes:
    """A pooler may hand over a session in which another client has prepared the name, so it must mean the same."""
    return blake2b(text + repr(types).encode(), digest_size=8).hexdigest().encode()
