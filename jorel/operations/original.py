"""Moving waiting rows out of the original Jor-El's `messages` table.

The two tables may be in different databases, so no one transaction can move a row. A batch goes in three steps:

1. Its rows are locked, and their effects are committed here with a dedup id for each, which does not age.
2. The rows are deleted there. If that is never reached, the next run finds the dedup ids and only deletes.
3. The dedup ids start to age, like any others.
"""

from collections.abc import AsyncIterator
from dataclasses import dataclass

import msgspec

from jorel.core.attributes import is_reserved
from jorel.core.effects import DeadLetter, Effects
from jorel.core.envelope import Envelope, key_of, position
from jorel.core.limits import attribute_flaw, flaw
from jorel.core.message import AGGREGATION_ID, DELIVER_AT, MESSAGE_TYPE
from jorel.core.pipeline import Pipeline
from jorel.core.routing import Routed, route_batch
from jorel.core.steps.base import StepContext
from jorel.core.times import format_instant
from jorel.errors import JorelError
from jorel.operations.audit import Action
from jorel.store.commit import commit
from jorel.store.db.connections import Database, Transaction
from jorel.store.ingest import watermarks
from jorel.store.original import Original, OriginalRow, claim_dedup_ids, let_age
from jorel.store.pipelines import route_versions

RAW_ATTRIBUTES = "jorel-original-attributes"


@dataclass
class Imported:
    moved: int = 0
    dead: int = 0  # dead letters that those became
    stored_before: int = 0  # by a run that was stopped before it could delete them


async def move(
    original: Original, database: Database, pipeline: Pipeline, stopped_at: int | None = None, as_of: str | None = None
) -> AsyncIterator[Imported]:
    """Yields the running totals after each batch. The rows count as published at `stopped_at`, or else now."""
    now = await database.run(_prepare, pipeline)
    if stopped_at is not None and not 0 <= stopped_at <= now:
        raise JorelError("the time at which the original stopped must be in the past")
    published, total = now if stopped_at is None else stopped_at, Imported()
    action = Action("import", pipeline.name)
    while True:
        async with original.taking_batch(as_of) as rows:
            if not rows:
                return
            dedup_ids = await _store(database, pipeline, rows, published, total, action)
        await database.run(let_age, pipeline.name, dedup_ids)
        yield total


async def _prepare(tx: Transaction, pipeline: Pipeline) -> int:
    await watermarks.register(tx, pipeline)
    await route_versions.register(tx, pipeline)
    return tx.now


async def _store(
    database: Database, pipeline: Pipeline, rows: list[OriginalRow], published: int, total: Imported, action: Action
) -> list[bytes]:
    read = [_read(row, pipeline.name, published) for row in rows]
    dedup_ids = {message.position: row.dedup_id() for row, (message, _) in zip(rows, read, strict=True)}
    if len(dedup_ids) < len(rows):
        raise JorelError("rows of the original's `messages` table share an id, so they cannot be told apart")
    sound = sorted((message for message, reason in read if not reason), key=lambda message: message.position)
    odd = [DeadLetter(message, reason) for message, reason in read if reason]
    batches = list(route_batch(pipeline, sound, StepContext(database.clock.now())))
    batches.append(Routed([letter.envelope for letter in odd], Effects(dead=odd)))
    for batch in batches:
        if positions := {dedup_ids[message.position]: message.position for message in batch.inputs}:
            repeats, dead = await database.run(_commit_once, pipeline, batch.effects, positions, action)
            total.moved += len(positions) - repeats
            total.stored_before += repeats
            total.dead += dead
    return list(dedup_ids.values())


async def _commit_once(
    tx: Transaction, pipeline: Pipeline, effects: Effects, positions: dict[bytes, bytes], action: Action
) -> tuple[int, int]:
    """Takes the inputs' positions by dedup id. Returns how many were stored before, and how many dead letters are new.

    It does not go through ingest, which would take these old publish times for a backlog.
    """
    repeats = {positions[taken] for taken in await claim_dedup_ids(tx, pipeline.name, positions)}
    committed = await commit(tx, pipeline.name, effects.without(repeats), pipeline.windows)
    await action.record(tx, len(positions) - len(repeats))
    return len(repeats), len(committed.effects.dead)


def _read(row: OriginalRow, pipeline: str, published: int) -> tuple[Envelope, str | None]:
    """The row as an input, and why it is a dead letter, if it is."""
    reason = None
    try:
        stored = msgspec.json.decode(row.attributes, type=dict[str, str])
        # The delay is spent in the scheduled time, and to the original the other reserved names meant nothing.
        attributes = {name: value for name, value in stored.items() if not is_reserved(name)}
    except msgspec.DecodeError, UnicodeDecodeError:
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
    message = Envelope(row.data, attributes, "", published, position(published, f"original-{row.id}"), 0, key)
    reason = reason or flaw(message)
    return message, reason and f"row {row.id} of the original: {reason}"
