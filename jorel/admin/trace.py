"""What happened to a key, and what of it waits now."""

from datetime import datetime
from typing import Annotated

from pydantic import Field

from jorel.admin import waiting
from jorel.admin.inputs import KeyName
from jorel.admin.key_ids import key_named
from jorel.admin.names import pipelines_in
from jorel.admin.views import View
from jorel.admin.waiting import Waiting
from jorel.core.message import KEY_PREFIX_BYTES, Message, time_of
from jorel.core.plan import Outcome
from jorel.core.times import SECOND, to_datetime
from jorel.store.arrays import tids
from jorel.store.database import Database, Row, Transaction
from jorel.store.ledger import bucket_of, decode_events, key_tag

_ROWS_SORTED = 2_000  # a key in more transactions than this is hot, and is looked for among the latest instead
_ROWS_SCANNED = 10_000
_BYTES_READ = 6_000_000
_CAUSES = (Outcome.RECEIVED, Outcome.CONTROL)  # told before the other outcomes of their transaction


class TraceQuery(KeyName):
    limit: Annotated[int, Field(ge=1, le=1000)] = 200
    """The most to give of each list."""


class TraceEvent(View):
    at: datetime
    outcome: Outcome
    pipeline: str
    route: str
    message_type: str
    message_id: str
    """Pub/Sub's id for the input, or `operator` for a cancel or flush from the CLI or the API."""
    publish_time: datetime
    due: datetime | None
    detail: str
    """The topic that it was sent to, the reason that it is dead, or the kind of control."""


class TracedDeadLetter(View):
    id: int
    created: datetime
    pipeline: str
    route: str
    message_type: str
    reason: str
    cancelled: bool


class Trace(View):
    id: str
    events: list[TraceEvent]
    """The latest, oldest first."""
    waiting: list[Waiting]
    dead_letters: list[TracedDeadLetter]
    truncated: bool
    """Whether the key has more than these lists hold."""
    kept_seconds: float
    """How long events are kept: the config's `trace-window`."""


async def trace(database: Database, query: TraceQuery) -> Trace:
    return await database.run(_trace, query)


def key_range(pipeline: str, name: KeyName) -> tuple[bytes, bytes]:
    """The first and last key that the name can mean. No type holds the byte ff, since types are UTF-8."""
    key = key_named(pipeline, name.type or "", name.id)
    return key, key + b"\xff" * (name.type is None)


async def _trace(tx: Transaction, query: TraceQuery) -> Trace:
    story = Trace(id=query.id, events=[], waiting=[], dead_letters=[], truncated=False, kept_seconds=0)
    for pipeline in await pipelines_in(tx, query.pipeline):
        first, last = key_range(pipeline, query)
        events, more_events = await events_of(tx, pipeline, query, query.limit)
        waits, more_waits = await waiting.of_keys(tx, first, last, query.limit)
        letters = await _dead_letters(tx, first, last, query.limit + 1)
        story.events += events
        story.waiting += [each.model_copy(update={"key_id": query.id}) for each in waits]
        story.dead_letters += letters[: query.limit]
        story.truncated |= more_events or more_waits or len(letters) > query.limit
        kept = await tx.value("SELECT trace_window FROM pipelines WHERE name = %s", pipeline)
        story.kept_seconds = min(kept / SECOND, story.kept_seconds or kept)
    story.events.sort(key=lambda event: event.at)
    return story


async def events_of(tx: Transaction, pipeline: str, name: KeyName, limit: int) -> tuple[list[TraceEvent], bool]:
    """The latest events, oldest first, and whether there may be earlier ones."""
    first, last = key_range(pipeline, name)
    found = await _rows_with_tag(tx, pipeline, int.from_bytes(key_tag(first), signed=True))
    addresses, room = [], _BYTES_READ
    for _, _, address, size in found[:limit]:
        if room > 0:
            addresses.append(address)
        room -= size
    rows = await tx.rows("SELECT id, at, entries FROM events WHERE ctid = ANY (%s)", tids(addresses))

    def pick() -> list[tuple[int, Outcome, str, str, bytes, bytes, int]]:
        picked = []
        for _, at, entries in sorted(rows):
            own = [
                (at, Outcome(each.outcome), each.route, each.detail, key, each.positions[index], each.dues[index])
                for each in decode_events(entries)
                for index, key in enumerate(each.keys)
                if key and first <= key <= last
            ]
            picked += sorted(own, key=lambda each: (each[1] not in _CAUSES, each[5]))
        return picked

    picked = await tx.meanwhile(pick)
    events = [
        TraceEvent(
            at=to_datetime(at),
            outcome=outcome,
            pipeline=pipeline,
            route=route,
            message_type=key[KEY_PREFIX_BYTES:].decode(),
            message_id=Message(b"", position=position).message_id,
            publish_time=to_datetime(time_of(position)),
            due=to_datetime(due) if due else None,
            detail=detail,
        )
        for at, outcome, route, detail, key, position, due in picked[-limit:]
    ]
    return events, len(picked) > limit or len(found) > len(addresses)


async def _rows_with_tag(tx: Transaction, pipeline: str, tag: int) -> list[Row]:
    """Newest first: the time, id, address and size of rows of events."""
    columns = "at, id, tidsend(ctid), octet_length(entries)"
    await tx.execute("SET LOCAL enable_bitmapscan = on")
    # With no condition on the pipeline, which the key's hash covers, the planner has only the one index to choose.
    rows = await tx.rows(
        f"""
        SELECT {columns} FROM events
        WHERE key_buckets @> ARRAY[{bucket_of("%(tag)s::int4")}] AND %(tag)s = ANY (key_tags) LIMIT %(limit)s
        """,
        tag=tag,
        limit=_ROWS_SORTED,
    )
    await tx.execute("SET LOCAL enable_bitmapscan = off")
    if len(rows) == _ROWS_SORTED:
        latest = await tx.rows(
            f"""
            SELECT {columns} FROM (
                SELECT ctid, * FROM events WHERE pipeline = %s ORDER BY at DESC LIMIT %s
            ) latest WHERE %s = ANY (key_tags) LIMIT %s
            """,
            pipeline,
            _ROWS_SCANNED,
            tag,
            _ROWS_SORTED // 2,
        )
        rows = list({*rows, *latest})
    return sorted(rows, reverse=True)


async def _dead_letters(tx: Transaction, first: bytes, last: bytes, limit: int) -> list[TracedDeadLetter]:
    rows = await tx.rows(
        """
        SELECT id, created, pipeline, route, key, reason, cancelled FROM dead_letters
        WHERE key BETWEEN %s AND %s ORDER BY key LIMIT %s
        """,
        first,
        last,
        limit,
    )
    return [
        TracedDeadLetter(
            id=letter_id,
            created=to_datetime(created),
            pipeline=pipeline,
            route=route,
            message_type=key[KEY_PREFIX_BYTES:].decode(),
            reason=reason,
            cancelled=cancelled,
        )
        for letter_id, created, pipeline, route, key, reason, cancelled in sorted(rows)
    ]
