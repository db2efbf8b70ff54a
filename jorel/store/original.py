"""The original Jor-El's `messages` table, on a connection of its own, and the dedup ids of rows taken from it."""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from hashlib import blake2b
from typing import NamedTuple

import psycopg
from psycopg.errors import DatatypeMismatch, UndefinedColumn, UndefinedFunction, UndefinedTable

from jorel.errors import JorelError
from jorel.store.db import snapshots
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import encode
from jorel.store.db.connections import Transaction, connection_options
from jorel.store.db.failures import Unavailable, translated_errors
from jorel.store.db.wire import Row
from jorel.store.ingest import watermarks

URL_VARIABLE = "JOR_EL_ORIGINAL_POSTGRES_URL"
_BATCH_ROWS = 1_000
_BATCH_BYTES = 8_000_000
_FOREVER = 2**63 - 1

_NEXT_BATCH = f"""
    SELECT address::text, id::text, scheduled_time::text,
        CASE WHEN scheduled_time BETWEEN '1970-01-01' AND '9999-01-01'
            THEN (extract(epoch FROM scheduled_time) * 1000000)::bigint END,
        coalesce(msg_type, ''), coalesce(aggregation_id, ''), coalesce(data, ''), coalesce(attributes, 'null')
    FROM (
        SELECT *, sum(size) OVER (ORDER BY id) - size AS before FROM (
            SELECT ctid AS address, id, scheduled_time, msg_type, aggregation_id, data, attributes,
                coalesce(octet_length(data), 0) + coalesce(octet_length(attributes), 0) AS size
            FROM messages WHERE {{counted}} ORDER BY id LIMIT {_BATCH_ROWS} FOR UPDATE
        ) locked
    ) batch WHERE before < {_BATCH_BYTES} ORDER BY batch.id
"""


class OriginalRow(NamedTuple):
    address: str
    id: str
    time_as_text: str | None
    due: int | None
    message_type: str
    aggregation_id: str
    data: bytes
    attributes: bytes

    def dedup_id(self) -> bytes:
        """Made of what the row holds, since the same database can go by many URLs."""
        content = [self.id, self.due, self.message_type, self.aggregation_id, self.data, self.attributes]
        return blake2b(encode(content), digest_size=16, person=b"original").digest()


class Original:
    def __init__(self, connection: psycopg.AsyncConnection[Row]) -> None:
        self._connection = connection

    async def count(self) -> int:
        [(total,)] = await self._rows("SELECT count(*) FROM messages")
        return int(total)

    async def snapshot(self) -> str:
        [(taken,)] = await self._rows(snapshots.TAKE)
        return str(taken)

    @asynccontextmanager
    async def taking_batch(self, as_of: str | None) -> AsyncIterator[list[OriginalRow]]:
        """Locks the next rows, and deletes them if the block ends without an error."""
        async with self._connection.transaction():
            await self._connection.execute("SET LOCAL lock_timeout = '30s'")
            next_batch = _NEXT_BATCH.format(counted=snapshots.written_by(as_of))
            rows = [OriginalRow(*row) for row in await self._rows(next_batch)]
            yield rows
            if addresses := [row.address for row in rows]:
                await self._connection.execute("DELETE FROM messages WHERE ctid = ANY (%s::tid[])", [addresses])

    async def _rows(self, statement: str) -> list[Row]:
        return await (await self._connection.execute(statement, binary=True)).fetchall()


@asynccontextmanager
async def connected(url: str) -> AsyncIterator[Original]:
    try:
        options = connection_options(url)
    except JorelError as error:
        raise JorelError(str(error).replace("JOR_EL_POSTGRES_URL", URL_VARIABLE)) from None
    # Or replicas on the same database could take it for a stalled session of theirs.
    options["application_name"] = "jorel-import"
    try:
        with translated_errors():
            connection = await psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None, **options)
    except Unavailable as error:
        raise JorelError(f"cannot reach the original's database: {error}") from None
    with translated_errors():
        async with connection:
            try:
                yield Original(connection)
            except UndefinedTable, UndefinedColumn, UndefinedFunction, DatatypeMismatch:
                raise JorelError(
                    f"this database has no `messages` table like the original's: name its own in {URL_VARIABLE}"
                ) from None


async def claim_dedup_ids(tx: Transaction, pipeline: str, ids: Collection[bytes]) -> set[bytes]:
    """Returns those that were taken already. The new ones do not age until `let_age`."""
    rows = await tx.rows(
        "INSERT INTO dedup_ids (id, pipeline, received) SELECT unnest(%s), %s, %s ON CONFLICT DO NOTHING RETURNING id",
        byteas(sorted(ids)),
        pipeline,
        _FOREVER,
    )
    return set(ids).difference([claimed for (claimed,) in rows])


async def let_age(tx: Transaction, pipeline: str, ids: list[bytes]) -> None:
    clock = await watermarks.dedup_clock(tx, pipeline)
    tx.write("UPDATE dedup_ids SET received = %s WHERE id = ANY (%s)", clock, byteas(ids))
