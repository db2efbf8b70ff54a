"""What happened to keyed messages. Each commit's events are one row, which is found by key through a GIN index."""

from typing import NamedTuple

import msgspec

from jorel.core.effects import Effects, Outcome
from jorel.store.db.arrays import byteas, tids
from jorel.store.db.codec import clean, decoder, encode, intact
from jorel.store.db.connections import Transaction

# A row is found by how its keys start. Keys with one aggregation-id share that tag, as may others by chance.
_KEY_TAG_BYTES = 4
_BUCKETS = 1 << 20
_ROWS_SORTED = 2_000  # a key in more transactions than this is hot, and is looked for among the latest instead
_ROWS_SCANNED = 10_000
_BYTES_READ = 6_000_000
_CAUSES = (Outcome.RECEIVED, Outcome.CONTROL)  # told before the other outcomes of their transaction


class Event(msgspec.Struct, array_like=True):
    """One outcome, and the keyed messages that had it."""

    outcome: Outcome
    route: str
    detail: str
    keys: list[bytes | None]
    positions: list[bytes]
    dues: list[int]


class KeyEvent(NamedTuple):
    """One outcome of one message."""

    at: int
    outcome: Outcome
    route: str
    detail: str
    key: bytes
    position: bytes
    due: int


class _Found(NamedTuple):
    """A row whose events have not been read."""

    at: int
    id: int
    address: bytes
    size: int


_decode_events = decoder(list[Event])


def _bucket_of(tag: str) -> str:
    """SQL for what the index holds of a tag. A GIN index keeps every value that it ever held, so they must be few."""
    return f"({tag} & {_BUCKETS - 1})"


def add(tx: Transaction, pipeline: str, effects: Effects) -> None:
    events = []
    for (outcome, route, detail), counted in effects.outcomes.items():
        if keyed := [each for each in counted if each.key]:
            keys, positions = [each.key for each in keyed], [each.position for each in keyed]
            events.append(Event(outcome, route, clean(detail), keys, positions, [each.due for each in keyed]))
    if events:
        tx.write(
            f"""
            INSERT INTO events (at, pipeline, entries, key_tags, key_buckets)
            SELECT %s, %s, %s, tags, ARRAY(SELECT {_bucket_of("unnest(tags)")}) FROM (SELECT %s) AS given (tags)
            """,
            tx.now,
            pipeline,
            encode(events),
            byteas(list({key[:_KEY_TAG_BYTES] for event in events for key in event.keys if key}), "int4"),
        )


async def latest(tx: Transaction, pipeline: str, first: bytes, last: bytes, limit: int) -> tuple[list[KeyEvent], bool]:
    """The latest events of a range of keys that share a tag, oldest first, and whether there may be earlier ones."""
    found = await _rows_with_tag(tx, pipeline, int.from_bytes(first[:_KEY_TAG_BYTES], signed=True))
    addresses, room = [], _BYTES_READ
    for row in found[:limit]:
        if room > 0:
            addresses.append(row.address)
        room -= row.size
    rows = await tx.rows("SELECT id, at, entries FROM events WHERE ctid = ANY (%s)", tids(addresses))

    def pick() -> list[KeyEvent]:
        picked: list[KeyEvent] = []
        no_events: list[Event] = []
        for _, at, entries in sorted(rows):
            own = [
                KeyEvent(at, each.outcome, each.route, each.detail, key, each.positions[n], each.dues[n])
                for each in intact(_decode_events(entries), no_events)
                for n, key in enumerate(each.keys)
                if key and first <= key <= last
            ]
            picked += sorted(own, key=lambda event: (event.outcome not in _CAUSES, event.position))
        return picked

    picked = await tx.meanwhile(pick)
    return picked[-limit:], len(picked) > limit or len(found) > len(addresses)


async def _rows_with_tag(tx: Transaction, pipeline: str, tag: int) -> list[_Found]:
    """Newest first."""
    columns = "at, id, tidsend(ctid), octet_length(entries)"
    await tx.execute("SET LOCAL enable_bitmapscan = on")
    # With no condition on the pipeline, which the key's hash covers, the planner has only the one index to choose.
    rows = await tx.rows_of(
        _Found,
        f"""
        SELECT {columns} FROM events
        WHERE key_buckets @> ARRAY[{_bucket_of("%(tag)s::int4")}] AND %(tag)s = ANY (key_tags) LIMIT %(limit)s
        """,
        tag=tag,
        limit=_ROWS_SORTED,
    )
    await tx.execute("SET LOCAL enable_bitmapscan = off")
    if len(rows) == _ROWS_SORTED:
        rows += await tx.rows_of(
            _Found,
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
    return sorted(set(rows), reverse=True)
