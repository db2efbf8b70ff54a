"""Moving waiting rows out of the original Jor-El's `messages` table.

The two tables may be in different databases, so no one transaction can move a row. A batch goes in three steps:

1. Its rows are locked, and their effects are committed here with a mark for each, which never ages.
2. The rows are deleted there. If that is never reached, the next run finds the marks and only deletes.
3. The marks start to age, like any dedup id.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

import msgspec
import psycopg

from jorel.core.attributes import is_reserved
from jorel.core.limits import attribute_flaw, flaw
from jorel.core.message import AGGREGATION_ID, DELIVER_AT, MESSAGE_TYPE, Message, key_of, position
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Plan
from jorel.core.times import format_instant
from jorel.errors import JorelError
from jorel.store import health, keys, snapshots, versions
from jorel.store.arrays import byteas
from jorel.store.database import Database, Row, Transaction, Unavailable, connection_options, translated_errors

URL_VARIABLE = "JOR_EL_ORIGINAL_POSTGRES_URL"
RAW_ATTRIBUTES = "jorel-original-attributes"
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

Original = psycopg.AsyncConnection[Row]


class _Row(NamedTuple):
    address: str
    id: str
    time_as_text: str | None
    due: int | None
    message_type: str
    aggregation_id: str
    data: bytes
    attributes: bytes

    def mark(self) -> bytes:
        """Made of what the row holds, since the same database can go by many URLs."""
        return blake2b(msgspec.msgpack.encode([self.id, *self[3:]]), digest_size=16, person=b"original").digest()


@dataclass
class Imported:
    moved: int = 0
    dead: int = 0  # dead letters that those became
    stored_before: int = 0  # by a run that was stopped before it could delete them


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
            original = await psycopg.AsyncConnection.connect(autocommit=True, prepare_threshold=None, **options)
    except Unavailable as error:
        raise JorelError(f"cannot reach the original's database: {error}") from None
    with translated_errors():
        async with original:
            try:
                yield original
            except (psycopg.errors.UndefinedTable, psycopg.errors.UndefinedColumn):
                raise JorelError(
                    f"this database has no `messages` table like the original's: name its own in {URL_VARIABLE}"
                ) from None


async def count(original: Original) -> int:
    [(total,)] = await (await original.execute("SELECT count(*) FROM messages")).fetchall()
    return int(total)


async def snapshot(original: Original) -> str:
    [(taken,)] = await (await original.execute(snapshots.TAKE)).fetchall()
    return str(taken)


async def move(
    original: Original, database: Database, pipeline: Pipeline, stopped_at: int | None = None, as_of: str | None = None
) -> AsyncIterator[Imported]:
    """Yields the running totals after each batch. The rows count as published at `stopped_at`, or else now."""
    now = await database.run(_prepare, pipeline)
    if stopped_at is not None and not 0 <= stopped_at <= now:
        raise JorelError("the time at which the original stopped must be in the past")
    published, total = now if stopped_at is None else stopped_at, Imported()
    next_batch = _NEXT_BATCH.format(counted=snapshots.written_by(as_of))
    while True:
        async with original.transaction():
            await original.execute("SET LOCAL lock_timeout = '30s'")
            rows = [_Row(*row) for row in await (await original.execute(next_batch, binary=True)).fetchall()]
            if not rows:
                return
            marks = await _store(database, pipeline, rows, published, total)
            await original.execute("DELETE FROM messages WHERE ctid = ANY (%s::tid[])", [[row.address for row in rows]])
        await database.run(_let_age, pipeline, marks)
        yield total


async def _prepare(tx: Transaction, pipeline: Pipeline) -> int:
    await health.register(tx, pipeline)
    await versions.register(tx, pipeline)
    return tx.now


async def _store(
    database: Database, pipeline: Pipeline, rows: list[_Row], published: int, total: Imported
) -> list[bytes]:
    read = [_read(row, pipeline.name, published) for row in rows]
    marks = {message.position: row.mark() for row, (message, _) in zip(rows, read, strict=True)}
    if len(marks) < len(rows):
        raise JorelError("rows of the original's `messages` table share an id, so they cannot be told apart")
    now = database.now()
    sound = sorted((message for message, reason in read if not reason), key=lambda message: message.position)
    odd = [DeadLetter(message, reason) for message, reason in read if reason]
    for plan, inputs in [*pipeline.plans(sound, Plan(now)), (Plan(now, dead=odd), [each.message for each in odd])]:
        if inputs:
            repeats, dead = await database.run(_apply, pipeline, plan, {marks[m.position]: m.position for m in inputs})
            total.moved += len(inputs) - repeats
            total.stored_before += repeats
            total.dead += dead
    return list(marks.values())


async def _apply(tx: Transaction, pipeline: Pipeline, plan: Plan, positions: dict[bytes, bytes]) -> tuple[int, int]:
    """Takes the inputs' positions by their marks. This is not ingest, so it says nothing of how far behind that is."""
    claimed = await tx.rows(
        "INSERT INTO dedup_ids (id, pipeline, received) SELECT unnest(%s), %s, %s ON CONFLICT DO NOTHING RETURNING id",
        byteas(sorted(positions)),
        pipeline.name,
        _FOREVER,
    )
    repeats = {positions[mark] for mark in positions.keys() - {mark for (mark,) in claimed}}
    clock = (await health.read(tx, pipeline.name)).clock_at(tx.now)
    applied = await keys.apply(tx, pipeline.name, pipeline.windows, plan.without(repeats), clock)
    return len(repeats), len(applied.plan.dead)


async def _let_age(tx: Transaction, pipeline: Pipeline, marks: list[bytes]) -> None:
    clock = (await health.read(tx, pipeline.name)).clock_at(tx.now)
    await tx.execute("UPDATE dedup_ids SET received = %s WHERE id = ANY (%s)", clock, byteas(marks))


def _read(row: _Row, pipeline: str, published: int) -> tuple[Message, str | None]:
    """The row as an input, and why it is a dead letter, if it is."""
    reason = None
    try:
        stored = msgspec.json.decode(row.attributes, type=dict[str, str])
        # The delay is spent in the scheduled time, and to the original the other reserved names meant nothing.
        attributes = {name: value for name, value in stored.items() if not is_reserved(name)}
    except (msgspec.DecodeError, UnicodeDecodeError):
        attributes = {RAW_ATTRIBUTES: row.attributes.decode(errors="backslashreplace")}
        reason = f"its attributes are not a JSON object of texts; they are kept in {RAW_ATTRIBUTES}"
    restored = {MESSAGE_TYPE: row.message_type, AGGREGATION_ID: row.aggregation_id}
    attributes |= {name: value for name, value in restored.items() if value}
    if row.due is None:
        reason = f"its scheduled_time is {row.time_as_text or 'null'}: replay it with a {DELIVER_AT}"
    else:
        attributes[DELIVER_AT] = format_instant(row.due)
    keyed = row.aggregation_id and not attribute_flaw(MESSAGE_TYPE, row.message_type)
    key = key_of(pipeline, row.message_type, row.aggregation_id) if keyed else None
    message = Message(row.data, attributes, "", published, position(published, f"original-{row.id}"), 0, key)
    reason = reason or flaw(message)
    return message, reason and f"row {row.id} of the original: {reason}"
