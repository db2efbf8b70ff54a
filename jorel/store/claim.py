"""Leasing due rows.

A claim stamps rows with a fresh random term, and records that term with an expiry. Every later write names the term.
When a lease expires its rows lose the stamp, so a replica that wakes from a freeze finds nothing under its term, and
can neither delete nor release rows that another replica now holds.
"""

import secrets
from dataclasses import dataclass, field

from jorel.core.message import Message
from jorel.core.times import SECOND
from jorel.store import health
from jorel.store.arrays import bigints, tids
from jorel.store.codec import decode_message
from jorel.store.database import Row, Transaction
from jorel.store.lanes import Lane, LaneKind

LEASE = 6 * SECOND
_PROBE_ROWS = 20
_LOOKAHEAD = 10  # batches' worth of an ordered lane in which to look for sequences that are free


@dataclass(slots=True)
class Lease:
    lane: Lane
    failures: int  # the lane's, when it was claimed
    term: int = field(default_factory=lambda: secrets.randbits(63))
    ids: list[bytes] = field(default_factory=list)
    messages: list[Message] = field(default_factory=list)
    size: int = 0
    claimed: int = 0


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


async def claim(tx: Transaction, lane: Lane, since: int, limits: Limits) -> Claim:
    """Leases rows that fell due at or after `since`, which spares a scan of the index's dead head."""
    failures, retry_at, paused = await tx.row(
        """
        SELECT failures, retry_at, (SELECT paused FROM routes WHERE pipeline = lanes.pipeline AND name = lanes.route)
        FROM lanes WHERE id = %s
        """,
        lane.id,
    )
    if paused:
        return Claim()
    if retry_at > tx.now:
        return Claim(None, since, retry_at)
    held = lane.kind is not LaneKind.PLAIN and await health.holds(tx, lane.pipeline)
    if held and lane.kind is LaneKind.KEYED:
        return Claim()
    if failures:
        limits = Limits(min(limits.rows, _PROBE_ROWS), limits.size, limits.allow_oversize)
    lease = Lease(lane, failures, claimed=tx.now)
    if lane.kind is LaneKind.ORDERED:
        rows, more = await _take_in_order(tx, lease, limits, held)
    else:
        rows, more = await _take(tx, lease, since, limits)
    _fill(lease, rows)
    if more:
        next_due = lease.messages[-1].due
    else:
        next_due = await tx.value(
            "SELECT due FROM outbox WHERE lane = %s AND term IS NULL AND due > %s ORDER BY due LIMIT 1", lane.id, tx.now
        )
    return Claim(lease if rows else None, next_due)


async def _take(tx: Transaction, lease: Lease, since: int, limits: Limits) -> tuple[list[Row], bool]:
    rows = await tx.rows(
        """
        WITH locked AS MATERIALIZED (
            SELECT ctid, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM (
                SELECT ctid, octet_length(message) AS size FROM outbox
                WHERE lane = %(lane)s AND term IS NULL AND due BETWEEN %(since)s AND %(now)s
                ORDER BY due, id LIMIT %(rows)s FOR UPDATE SKIP LOCKED
            ) due
        ), lease AS (
            INSERT INTO leases SELECT %(term)s, %(lane)s, %(expires)s, '{}'
            WHERE EXISTS (SELECT FROM locked WHERE total <= %(size)s OR %(oversize)s)
        )
        UPDATE outbox SET term = %(term)s
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM locked WHERE total <= %(size)s OR (total = size AND %(oversize)s)))
        RETURNING due, position, id, message, (SELECT count(*) FROM locked)
        """,
        lane=lease.lane.id,
        term=lease.term,
        since=since,
        now=tx.now,
        expires=tx.now + LEASE,
        rows=limits.rows,
        size=limits.size,
        oversize=limits.allow_oversize,
    )
    return rows, bool(rows) and (len(rows) == limits.rows or len(rows) < rows[0][-1])


async def _take_in_order(tx: Transaction, lease: Lease, limits: Limits, held: bool) -> tuple[list[Row], bool]:
    """Takes the head of each sequence that no lease holds. Claims on the lane take turns, so two cannot pick one."""
    await tx.execute("SELECT pg_advisory_xact_lock(%s::bigint)", lease.lane.id)
    heads = await tx.rows(
        """
        SELECT tidsend(ctid), sequence, key IS NOT NULL, size FROM (
            SELECT ctid, sequence, key, octet_length(message) AS size FROM outbox
            WHERE lane = %(lane)s AND term IS NULL AND sequence IS NOT NULL AND due <= %(now)s
            ORDER BY due, position, id LIMIT %(lookahead)s
        ) due
        WHERE sequence NOT IN (SELECT unnest(sequences) FROM leases WHERE lane = %(lane)s) LIMIT %(rows)s
        """,
        lane=lease.lane.id,
        now=tx.now,
        rows=limits.rows * (_LOOKAHEAD if held else 1),
        lookahead=limits.rows * _LOOKAHEAD,
    )
    addresses: list[bytes] = []
    taken, waiting, room = set(), set(), limits.size
    for address, sequence, keyed, size in heads:
        if (held and keyed) or sequence in waiting:
            waiting.add(sequence)
        elif len(addresses) < limits.rows and (size <= room or (limits.allow_oversize and not addresses)):
            addresses.append(address)
            taken.add(sequence)
            room -= size
        else:
            break
    if not addresses:
        return [], False
    rows = await tx.rows(
        """
        WITH taken AS (
            UPDATE outbox SET term = %(term)s WHERE ctid = ANY (%(addresses)s) RETURNING due, position, id, message
        ), lease AS (
            INSERT INTO leases SELECT %(term)s, %(lane)s, %(expires)s, %(sequences)s WHERE EXISTS (SELECT FROM taken)
        )
        SELECT * FROM taken
        """,
        lane=lease.lane.id,
        term=lease.term,
        expires=tx.now + LEASE,
        addresses=tids(addresses),
        sequences=bigints(list(taken)),
    )
    return rows, bool(rows) and (len(addresses) == limits.rows or len(addresses) < len(heads))


def _fill(lease: Lease, rows: list[Row]) -> None:
    rows.sort()
    for row in rows:
        message = decode_message(row[3])
        message.due = row[0]  # a flush moves the column only
        lease.messages.append(message)
        lease.ids.append(row[2])
        lease.size += len(row[3])
