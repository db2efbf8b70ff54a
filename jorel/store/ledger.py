"""What each transaction did, written with it: changes to the tallies, and the events of keyed messages.

Counting millions of rows is too slow for a status page, and a shared counter would make transactions queue. So each
appends one row of changes, and housekeeping adds those up. Events too are one row a transaction, found by key
through a GIN index.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import NamedTuple

import msgspec

from jorel.core.message import Message
from jorel.core.plan import Outcome
from jorel.core.times import MILLISECOND, MINUTE
from jorel.store.arrays import bigints, byteas, texts
from jorel.store.codec import encode
from jorel.store.database import Transaction

TOTAL = 0  # the minute under which gauges stand, and counts that are too old to keep by the minute
LATENESS_BOUNDS_MS = (1, 2, 5, 10, 25, 50, 100, 250, 500, 1_000, 2_500, 5_000, 15_000, 60_000, 300_000, 3_600_000)
_KEY_TAG_BYTES = 4
_BUCKETS = 1 << 20
_FOLDED_AT_ONCE = 5_000


class Gauge(StrEnum):
    """Tallies that go up and down. The others are named for an outcome or by `lateness_name`, and go by the minute."""

    WAITING = "waiting"  # rows in the outbox
    DUE = "due"  # the same rows, under the minute in which each is due
    WINDOWS = "windows"
    MEMBERS = "members"
    DEAD_LETTERS = "dead-letters"


class Tally(NamedTuple):
    pipeline: str
    route: str
    name: str
    minute: int  # since the Unix epoch


class Event(msgspec.Struct, array_like=True):
    """One outcome, and the keyed messages that had it."""

    outcome: str
    route: str
    detail: str
    keys: list[bytes | None]
    positions: list[bytes]
    dues: list[int]


decode_events = msgspec.msgpack.Decoder(list[Event]).decode
_decode_changes = msgspec.msgpack.Decoder(list[tuple[Tally, int]]).decode


def lateness_name(bound_ms: int | None) -> str:
    """Outputs that were at most this late, and later than the bound before. None is for the rest."""
    return f"late-{bound_ms or 'more'}"


def key_tag(key: bytes) -> bytes:
    """What a row of events is found by. Keys with one aggregation-id share it, as may others by chance."""
    return key[:_KEY_TAG_BYTES]


def bucket_of(tag: str) -> str:
    """SQL for what the index holds of a tag. A GIN index keeps every value that it ever held, so they must be few."""
    return f"({tag} & {_BUCKETS - 1})"


class Ledger:
    def __init__(self, tx: Transaction, pipeline: str) -> None:
        self._tx, self._pipeline = tx, pipeline
        self._changes: Counter[Tally] = Counter()
        self._events: list[Event] = []

    @classmethod
    def of(cls, tx: Transaction, pipeline: str) -> "Ledger":
        ledger = tx.before_commit.setdefault((cls, pipeline), cls(tx, pipeline))
        assert isinstance(ledger, cls)
        return ledger

    def count(self, route: str, name: str, change: int, minute: int = TOTAL) -> None:
        self._changes[Tally(self._pipeline, route, name, minute)] += change

    def count_waiting(self, route: str, dues: Sequence[int], sign: int) -> None:
        """Rows with these due times came into the outbox (1) or left it (-1)."""
        self.count(route, Gauge.WAITING, sign * len(dues))
        for minute, count in Counter([due // MINUTE for due in dues]).items():
            self.count(route, Gauge.DUE, sign * count, minute)

    def count_lateness(self, route: str, dues: Iterable[int]) -> None:
        in_order, now = sorted(dues), self._tx.now
        later = len(in_order)
        for bound in (*LATENESS_BOUNDS_MS, None):
            rest = bisect_left(in_order, now - bound * MILLISECOND) if bound else 0
            if later > rest:
                self.count(route, lateness_name(bound), later - rest, now // MINUTE)
            if not (later := rest):
                break

    def note(self, outcome: Outcome, route: str, messages: Sequence[Message], detail: str = "") -> None:
        self.count(route, outcome, len(messages), self._tx.now // MINUTE)
        if keyed := [message for message in messages if message.key]:
            keys, positions = [each.key for each in keyed], [each.position for each in keyed]
            self._events.append(Event(outcome, route, detail, keys, positions, [each.due for each in keyed]))

    async def __call__(self) -> None:
        tx = self._tx
        if self._events:
            keys = set().union(*(event.keys for event in self._events))
            await tx.execute(
                f"""
                INSERT INTO events (at, pipeline, key_tags, key_buckets, entries) VALUES (
                    %(at)s, %(pipeline)s, %(tags)s, ARRAY(SELECT {bucket_of("unnest(%(tags)s)")}), %(entries)s
                )
                """,
                at=tx.now,
                pipeline=self._pipeline,
                tags=byteas([key[:_KEY_TAG_BYTES] for key in keys if key], "int4"),
                entries=encode(self._events),
            )
        if changes := [each for each in self._changes.items() if each[1]]:
            tx.with_commit(f"INSERT INTO tally_changes (changes) VALUES (decode('{encode(changes).hex()}', 'hex'))")


def added_up(rows: Iterable[Sequence[bytes]]) -> Counter[Tally]:
    """The sum of rows of tally_changes."""
    total: Counter[Tally] = Counter()
    for row in rows:
        for tally, change in _decode_changes(row[0]):
            total[tally] += change
    return total


async def fold(tx: Transaction, after: int) -> tuple[int | None, bool]:
    """Adds changes with ids over `after` to the tallies. Returns the first id among them, and whether more wait."""
    rows = await tx.rows(
        """
        DELETE FROM tally_changes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tally_changes WHERE id > %s ORDER BY id LIMIT %s FOR UPDATE SKIP LOCKED
        ))
        RETURNING changes, id
        """,
        after,
        _FOLDED_AT_ONCE,
    )
    await _add(tx, added_up(rows))
    return min((row[1] for row in rows), default=None), len(rows) == _FOLDED_AT_ONCE


async def age(tx: Transaction, kept_minutes: int) -> None:
    """Moves old minutes' counts to their totals, and drops minutes in which nothing is due any more."""
    rows = await tx.rows(
        """
        DELETE FROM tallies WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tallies
            WHERE minute BETWEEN 1 AND %s AND CASE WHEN name = %s THEN count = 0 ELSE true END FOR UPDATE SKIP LOCKED
        ))
        RETURNING pipeline, route, name, count
        """,
        tx.now // MINUTE - kept_minutes,
        Gauge.DUE.value,
    )
    totals: Counter[Tally] = Counter()
    for pipeline, route, name, count in rows:
        totals[Tally(pipeline, route, name, TOTAL)] += count
    await _add(tx, totals)


async def _add(tx: Transaction, changes: Counter[Tally]) -> None:
    if tallies := sorted(tally for tally, change in changes.items() if change):
        await tx.execute(
            """
            INSERT INTO tallies (pipeline, route, name, minute, count)
            SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s)
            ON CONFLICT (minute, pipeline, route, name) DO UPDATE SET count = tallies.count + excluded.count
            """,
            texts([tally.pipeline for tally in tallies]),
            texts([tally.route for tally in tallies]),
            texts([tally.name for tally in tallies]),
            bigints([tally.minute for tally in tallies]),
            bigints([changes[tally] for tally in tallies]),
        )
