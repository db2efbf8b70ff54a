"""Leasing due rows.

A lease does not touch its rows, which would cost as much as storing them. It names a stretch of the lane or, in an
ordered lane, some order groups, and other claims keep off those. A claim locks its lane, so no two overlap.

A lease has a random term, and every later write names it. An expired lease is deleted, so a replica that wakes from a
freeze finds nothing under its term, and cannot settle rows that another replica now holds.
"""

import secrets
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate

from msgspec import Struct

from jorel.core.dead_letters import has_expired
from jorel.core.envelope import Envelope
from jorel.core.rate import Rate
from jorel.core.times import MILLISECOND, SECOND
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import decode_message
from jorel.store.db.connections import Transaction
from jorel.store.ingest import progress
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.rows import DUE_BYTES, sort_key_before

LEASE = 6 * SECOND
FEW_ROWS = 64  # a claim for no more than this reads small messages as it finds them, which saves two round trips
_SMALL_BYTES = 1_500
_CONTENT = f", position, CASE WHEN octet_length(message) <= {_SMALL_BYTES} THEN message END"
_PROBE_ROWS = 20
_LOOKAHEAD = 20_000  # rows of an ordered lane in which to look for order groups that are free
_RATE_TICK = 20 * MILLISECOND  # between claims on a route at its limit, so that they still form batches
_LOCKED_AT_MOST = "500ms"  # the longest that a frozen replica keeps a lane locked


@dataclass(slots=True)
class Lease:
    lane: Lane
    failures: int  # the lane's, when it was claimed
    claimed: int
    term: int = field(default_factory=lambda: secrets.randbits(63))
    sort_keys: list[bytes] = field(default_factory=list)
    messages: list[Envelope] = field(default_factory=list)
    size: int = 0
    expired: bool = False  # its rows are to become dead letters, not to be published

    @property
    def ids(self) -> list[bytes]:
        return [sort_key[DUE_BYTES:] for sort_key in self.sort_keys]


class _Row(Struct, gc=False):
    """An outbox row that is due."""

    sort_key: bytes
    size: int
    group: int  # its order group, or in a lane without those the number of the free stretch that it lies in
    keyed: bool = False
    position: bytes = b""
    message: bytes | None = None

    @property
    def due(self) -> int:
        return int.from_bytes(self.sort_key[:DUE_BYTES])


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
        SET LOCAL idle_in_transaction_session_timeout = '{_LOCKED_AT_MOST}';
        SELECT pg_advisory_xact_lock({lane.id});
        SELECT failures, retry_at, (SELECT paused FROM routes WHERE pipeline = lanes.pipeline AND name = lanes.route),
            (SELECT due FROM outbox WHERE lane = {lane.id} AND sort_key >= {_literal(sort_key_before(tx.now + 1))}
                ORDER BY sort_key LIMIT 1),
            ARRAY(SELECT ARRAY[first, last] FROM leases WHERE lane = {lane.id} ORDER BY first)
        FROM lanes WHERE id = {lane.id}
        """
    )
    [(failures, retry_at, paused, next_due, stretches)] = state
    if paused:
        return Claim()
    if retry_at > tx.now:
        return Claim(None, since, retry_at)
    held = lane.kind is not LaneKind.PLAIN and await progress.holds(tx, lane.pipeline)
    if held and lane.kind is LaneKind.KEYED:
        return Claim()
    few = limits.rows <= FEW_ROWS and limits.size >= FEW_ROWS * _SMALL_BYTES
    if lane.kind is LaneKind.ORDERED:
        free = eligible = await _free_order_groups(tx, lane, limits.rows + 1, held, few)
    else:
        free = await _free_stretches(tx, lane, since, stretches, limits.rows + 1, few)
        eligible = [row for row in free if row.group == free[0].group]
    if not (taken := _fitting(eligible[: limits.rows], limits)):
        return Claim(None, next_due)
    lease, not_before = Lease(lane, failures, tx.now), 0
    expiring = taken if limits.expires_after else []
    if stale := [row for row in expiring if has_expired(row.due, lane.destination, limits.expires_after, tx.now)]:
        taken, lease.expired = stale, True
    else:
        taken = taken[:_PROBE_ROWS] if failures else taken
        if limits.rate:
            allowed, not_before = await _take_allowance(tx, lane, limits.rate, len(taken))
            taken = taken[:allowed]
    if taken:
        await _grant(tx, lease, taken, few and not held)
    return Claim(lease if taken else None, free[len(taken)].due if len(taken) < len(free) else next_due, not_before)


async def _take_allowance(tx: Transaction, lane: Lane, rate: Rate, wanted: int) -> tuple[int, int]:
    """Returns how many the route's rate limit allows now, and when it is worth asking again."""
    route = lane.pipeline, lane.route
    next_send = await tx.value("SELECT next_send FROM routes WHERE pipeline = %s AND name = %s FOR UPDATE", *route)
    if allowed := min(wanted, rate.allows(next_send, tx.now)):
        next_send = rate.next_send(next_send, tx.now, allowed)
        await tx.execute("UPDATE routes SET next_send = %s WHERE pipeline = %s AND name = %s", next_send, *route)
    return allowed, max(next_send, tx.now + _RATE_TICK) if allowed < wanted else 0


async def _free_stretches(
    tx: Transaction, lane: Lane, since: int, leased: list[list[bytes]], limit: int, few: bool
) -> list[_Row]:
    """The sort key and size of the first due rows between the leased stretches, each with the number of its gap."""
    starts = [max(sort_key_before(since), last) for last in (b"", *(last for _, last in leased))]
    ends = [min(sort_key_before(tx.now + 1), first) for first in (*(first for first, _ in leased), b"\xff")]
    return await tx.rows_of(
        _Row,
        f"""
        SELECT sort_key, octet_length(message), number, false {_CONTENT if few else ""}
        FROM unnest(%s, %s) WITH ORDINALITY AS gap (above, below, number), LATERAL (
            SELECT sort_key, due, position, message FROM outbox
            WHERE lane = %s AND sort_key > above AND sort_key < below ORDER BY sort_key LIMIT %s
        ) due
        ORDER BY number LIMIT %s
        """,
        byteas(starts),
        byteas(ends),
        lane.id,
        limit,
        limit,
    )


async def _free_order_groups(tx: Transaction, lane: Lane, limit: int, held: bool, few: bool) -> list[_Row]:
    """The sort key and size of the first due rows whose order group no lease holds, each with that group."""
    rows = await tx.rows_of(
        _Row,
        f"""
        SELECT sort_key, octet_length(message), order_group, key IS NOT NULL {_CONTENT if few and not held else ""}
        FROM (
            SELECT sort_key, due, position, message, order_group, key FROM outbox
            WHERE lane = %(lane)s AND order_group IS NOT NULL AND due <= %(now)s
            ORDER BY due, position, sort_key LIMIT %(lookahead)s
        ) due
        WHERE order_group NOT IN (SELECT unnest(order_groups) FROM leases WHERE lane = %(lane)s) LIMIT %(limit)s
        """,
        lane=lane.id,
        now=tx.now,
        limit=_LOOKAHEAD if held else limit,
        lookahead=_LOOKAHEAD,
    )
    if not held:
        return rows
    # Keyed rows wait for ingest, and so must whatever follows one in its order group.
    free, waiting = [], set()
    for row in rows:
        if row.keyed or row.group in waiting:
            waiting.add(row.group)
        else:
            free.append(row)
    return free


def _fitting(rows: list[_Row], limits: Limits) -> list[_Row]:
    return rows[: bisect_right(list(accumulate([row.size for row in rows])), limits.size) or limits.allow_oversize]


async def _grant(tx: Transaction, lease: Lease, rows: list[_Row], with_content: bool) -> None:
    order_groups = {row.group for row in rows} if lease.lane.kind is LaneKind.ORDERED else ()
    grant = f"""
        INSERT INTO leases (term, lane, expires, first, last, order_groups)
        VALUES ({lease.term}, {lease.lane.id}, {tx.now + LEASE}, {_literal(rows[0].sort_key)},
            {_literal(rows[-1].sort_key)}, '{{{",".join(map(str, order_groups))}}}')
    """
    if with_content and all(row.message for row in rows):
        tx.with_commit(grant)
        return _fill(lease, [(row.due, row.position, row.sort_key, row.message) for row in rows if row.message])
    # The lane is unlocked before the bodies are read. A row that is cancelled meanwhile is left out.
    await tx.commit_and_go_on(grant)
    read = (
        "SELECT due, position, sort_key, message FROM outbox WHERE lane = %s AND sort_key = ANY ((SELECT %s)::bytea[])"
    )
    return _fill(lease, await tx.rows(read, lease.lane.id, byteas([row.sort_key for row in rows])))


def _fill(lease: Lease, rows: list[tuple[int, bytes, bytes, bytes]]) -> None:
    rows.sort()
    for due, _, sort_key, stored in rows:
        message = decode_message(stored)
        message.due = due  # a flush moves the column only
        lease.messages.append(message)
        lease.sort_keys.append(sort_key)
        lease.size += len(stored)


def _literal(value: bytes) -> str:
    return f"decode('{value.hex()}', 'hex')"
