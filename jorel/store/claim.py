"""Leasing due rows.

A lease does not touch its rows, which would cost as much as storing them. It names a stretch of the lane or, in an
ordered lane, some sequences, and other claims keep off those. Claims on a lane take turns, so no two overlap.

A lease has a random term, and every later write names it. An expired lease is deleted, so a replica that wakes from a
freeze finds nothing under its term, and cannot settle rows that another replica now holds.
"""

import secrets
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate

from jorel.core.message import Message
from jorel.core.rate import Rate
from jorel.core.times import MILLISECOND, SECOND
from jorel.store import health
from jorel.store.arrays import byteas
from jorel.store.codec import decode_message
from jorel.store.database import Row, Transaction
from jorel.store.lanes import Lane, LaneKind
from jorel.store.outbox import ID_AT, place_of

LEASE = 6 * SECOND
FEW_ROWS = 64  # a claim for no more than this reads small messages as it finds them, which saves two round trips
_SMALL_BYTES = 1_500
_CONTENT = f", due, position, place, CASE WHEN octet_length(message) <= {_SMALL_BYTES} THEN message END"
_PROBE_ROWS = 20
_LOOKAHEAD = 20_000  # rows of an ordered lane in which to look for sequences that are free
_RATE_TICK = 20 * MILLISECOND  # between claims on a route at its limit, so that they still form batches
_TURN = "500ms"  # the longest that a frozen replica keeps its turn


@dataclass(slots=True)
class Lease:
    lane: Lane
    failures: int  # the lane's, when it was claimed
    claimed: int
    term: int = field(default_factory=lambda: secrets.randbits(63))
    places: list[bytes] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    expired: bool = False  # its rows are to become dead letters, not to be published

    @property
    def ids(self) -> list[bytes]:
        return [place[ID_AT:] for place in self.places]


@dataclass(slots=True)
class Claim:
    lease: Lease | None = None
    next_due: int | None = None
    not_before: int = 0


@dataclass(slots=True)
class Limits:
    rows: int
    size: int
    allow_oversize: bool = True  # whether one row that is larger than `size` may go alone
    rate: Rate | None = None
    expires_after: int | None = None


async def claim(tx: Transaction, lane: Lane, since: int, limits: Limits) -> Claim:
    """Leases rows that fell due at or after `since`, which spares a scan of the index's dead head."""
    state = await tx.script(
        f"""
        SET LOCAL idle_in_transaction_session_timeout = '{_TURN}';
        SELECT pg_advisory_xact_lock({lane.id});
        SELECT failures, retry_at, (SELECT paused FROM routes WHERE pipeline = lanes.pipeline AND name = lanes.route),
            (SELECT due FROM outbox WHERE lane = {lane.id} AND place >= {_literal(place_of(tx.now + 1))}
                ORDER BY place LIMIT 1),
            ARRAY(SELECT ARRAY[first, last] FROM leases WHERE lane = {lane.id} ORDER BY first)
        FROM lanes WHERE id = {lane.id}
        """
    )
    failures, retry_at, paused, next_due, stretches = state[0]
    if paused:
        return Claim()
    if retry_at > tx.now:
        return Claim(None, since, retry_at)
    held = lane.kind is not LaneKind.PLAIN and await health.holds(tx, lane.pipeline)
    if held and lane.kind is LaneKind.KEYED:
        return Claim()
    few = limits.rows <= FEW_ROWS and limits.size >= FEW_ROWS * _SMALL_BYTES
    if lane.kind is LaneKind.ORDERED:
        free = eligible = await _free_sequences(tx, lane, limits.rows + 1, held, few)
    else:
        free = await _free_stretches(tx, lane, since, stretches, limits.rows + 1, few)
        eligible = [row for row in free if row[2] == free[0][2]]
    if not (taken := _fitting(eligible[: limits.rows], limits)):
        return Claim(None, next_due)
    lease, not_before = Lease(lane, failures, tx.now), 0
    if limits.expires_after and (stale := [row for row in taken if _due(row) <= tx.now - limits.expires_after]):
        taken, lease.expired = stale, True
    else:
        taken = taken[:_PROBE_ROWS] if failures else taken
        if limits.rate:
            allowed, not_before = await _take_slots(tx, lane, limits.rate, len(taken))
            taken = taken[:allowed]
    if taken:
        await _grant(tx, lease, taken, few and not held)
    return Claim(lease if taken else None, _due(free[len(taken)]) if len(taken) < len(free) else next_due, not_before)


def _due(row: Row) -> int:
    return int.from_bytes(row[0][:ID_AT])


async def _take_slots(tx: Transaction, lane: Lane, rate: Rate, wanted: int) -> tuple[int, int]:
    """Returns how many the route's rate limit allows now, and when it is worth asking again."""
    route = lane.pipeline, lane.route
    slot = await tx.value("SELECT next_slot FROM routes WHERE pipeline = %s AND name = %s FOR UPDATE", *route)
    if allowed := min(wanted, rate.allows(slot, tx.now)):
        slot = rate.next_slot(slot, tx.now, allowed)
        await tx.execute("UPDATE routes SET next_slot = %s WHERE pipeline = %s AND name = %s", slot, *route)
    return allowed, max(slot, tx.now + _RATE_TICK) if allowed < wanted else 0


async def _free_stretches(
    tx: Transaction, lane: Lane, since: int, leased: list[list[bytes]], limit: int, few: bool
) -> list[Row]:
    """The place and size of the first due rows between the leased stretches, each with the number of its gap."""
    starts = [max(place_of(since), last) for last in (b"", *(last for _, last in leased))]
    ends = [min(place_of(tx.now + 1), first) for first in (*(first for first, _ in leased), b"\xff")]
    return await tx.rows(
        f"""
        SELECT place, octet_length(message), number {_CONTENT if few else ""}
        FROM unnest(%s, %s) WITH ORDINALITY AS gap (above, below, number), LATERAL (
            SELECT place, due, position, message FROM outbox
            WHERE lane = %s AND place > above AND place < below ORDER BY place LIMIT %s
        ) due
        ORDER BY number LIMIT %s
        """,
        byteas(starts),
        byteas(ends),
        lane.id,
        limit,
        limit,
    )


async def _free_sequences(tx: Transaction, lane: Lane, limit: int, held: bool, few: bool) -> list[Row]:
    """The place and size of the first due rows whose sequence no lease holds, each with that sequence."""
    rows = await tx.rows(
        f"""
        SELECT place, octet_length(message), sequence, key IS NOT NULL {_CONTENT if few and not held else ""} FROM (
            SELECT place, due, position, message, sequence, key FROM outbox
            WHERE lane = %(lane)s AND sequence IS NOT NULL AND due <= %(now)s
            ORDER BY due, position, place LIMIT %(lookahead)s
        ) due
        WHERE sequence NOT IN (SELECT unnest(sequences) FROM leases WHERE lane = %(lane)s) LIMIT %(limit)s
        """,
        lane=lane.id,
        now=tx.now,
        limit=_LOOKAHEAD if held else limit,
        lookahead=_LOOKAHEAD,
    )
    if not held:
        return rows
    # Keyed rows wait for ingest, and so must whatever follows one in its sequence.
    free, waiting = [], set()
    for row in rows:
        if row[3] or row[2] in waiting:
            waiting.add(row[2])
        else:
            free.append(row)
    return free


def _fitting(rows: list[Row], limits: Limits) -> list[Row]:
    return rows[: bisect_right(list(accumulate([row[1] for row in rows])), limits.size) or limits.allow_oversize]


async def _grant(tx: Transaction, lease: Lease, rows: list[Row], with_content: bool) -> None:
    sequences = {row[2] for row in rows} if lease.lane.kind is LaneKind.ORDERED else ()
    grant = f"""
        INSERT INTO leases (term, lane, expires, first, last, sequences)
        VALUES ({lease.term}, {lease.lane.id}, {tx.now + LEASE}, {_literal(rows[0][0])}, {_literal(rows[-1][0])},
            '{{{",".join(map(str, sequences))}}}')
    """
    if with_content and all(row[-1] for row in rows):
        tx.with_commit(grant)
        return _fill(lease, [row[-4:] for row in rows])
    # The lane's turn is over before the bodies are read. A row that is cancelled meanwhile is left out.
    await tx.commit_and_go_on(grant)
    read = "SELECT due, position, place, message FROM outbox WHERE lane = %s AND place = ANY ((SELECT %s)::bytea[])"
    return _fill(lease, await tx.rows(read, lease.lane.id, byteas([row[0] for row in rows])))


def _fill(lease: Lease, rows: list[Row]) -> None:
    rows.sort()
    for due, _, place, stored in rows:
        message = decode_message(stored)
        message.due = due  # a flush moves the column only
        lease.messages.append(message)
        lease.places.append(place)
        lease.size += len(stored)


def _literal(value: bytes) -> str:
    return f"decode('{value.hex()}', 'hex')"
