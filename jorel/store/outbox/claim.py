"""Leasing due rows.

A lease does not touch its rows, which would cost as much as storing them. It names a stretch of the lane or, in an
ordered lane, some order groups, and other claims keep off those. A claim locks its lane, so no two leases overlap.

A lease has a random term, and every later write names it. An expired lease is deleted, so a replica that wakes from a
freeze finds nothing under its term, and cannot settle rows that another replica now holds.

Rows that are being retried never share a lease with rows on their first try, which would have to wait for them.
"""

import secrets
from bisect import bisect_right
from dataclasses import dataclass, field
from itertools import accumulate

from jorel.core import dead_letters, retries
from jorel.core.effects import DeadLetter
from jorel.core.envelope import Envelope
from jorel.core.rate import Rate
from jorel.core.times import MILLISECOND, SECOND
from jorel.core.watermark import Watermark
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import Damaged, decode_message
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks
from jorel.store.outbox.due import FEW_ROWS, SMALL_BYTES, DueRow, Search, in_free_groups, in_free_stretch
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.rows import TIME_BYTES, sort_key_before, time_in

LEASE = 6 * SECOND
_RATE_TICK = 20 * MILLISECOND  # between claims on a route at its limit, so that they still form batches
_WHILE_WAITING = 50 * MILLISECOND  # between claims that find nothing but held rows, or other leases' rows
_LOCKED_AT_MOST = "500ms"  # the longest that a frozen replica keeps a lane locked


@dataclass(slots=True)
class Lease:
    lane: Lane
    failures: int  # the lane's, when it was claimed
    claimed: int
    term: int = field(default_factory=lambda: secrets.randbits(63))
    rows: list[DueRow] = field(default_factory=list)
    messages: list[Envelope] = field(default_factory=list)  # one for each row
    size: int = 0
    dead: dict[int, DeadLetter] = field(default_factory=dict)  # by index, the rows that are not to be published
    rate: Rate | None = None
    first_send: int = 0  # the time that the rate gives its first row

    @property
    def ids(self) -> list[bytes]:
        return [row.sort_key[TIME_BYTES:] for row in self.rows]


@dataclass(slots=True)
class Claim:
    lease: Lease | None = None
    next_due: int | None = None
    wait: int = 0  # how long it is not worth claiming again for
    backs_off: bool = False
    sweep: bytes | None = None  # for the next claim's limits


@dataclass(slots=True)
class Limits:
    rows: int
    size: int
    allow_oversize: bool = True  # whether one row that is larger than `size` may go alone
    probe_rows: int = retries.CALLS_TO_BLAME_ALL  # the most while the lane is failing
    rate: Rate | None = None
    ahead: int = 0  # how much of the rate's coming allowance to take, which would lapse during a slow claim
    expires_after: int | None = None
    sweep: bytes | None = None  # how far the search for order groups behind a crowded one has got
    leases_after: int = 0  # leases that ran out before this are known to be gone, which spares a scan of dead rows


async def claim(tx: Transaction, lane: Lane, since: int, limits: Limits) -> Claim:
    """Leases rows that fell due at or after `since`, which spares a scan of the index's dead head."""
    watermark = Watermark(tx.now) if lane.kind is LaneKind.PLAIN else await watermarks.watermark(tx, lane.pipeline)
    not_yet = _literal(sort_key_before(watermark.at + 1))
    route = "FROM routes WHERE pipeline = lanes.pipeline AND name = lanes.route"
    [(failures, retry_at, paused, next_send, next_due, stretches)] = await tx.script(
        f"""
        SET LOCAL idle_in_transaction_session_timeout = '{_LOCKED_AT_MOST}';
        SELECT pg_advisory_xact_lock({lane.id});
        SELECT failures, retry_at, (SELECT paused {route}),
            (SELECT next_send {route} {"FOR UPDATE" * bool(limits.rate)}),
            (SELECT sort_key FROM outbox WHERE lane = {lane.id} AND sort_key > {not_yet} ORDER BY sort_key LIMIT 1),
            ARRAY(SELECT ARRAY[first, last] FROM leases WHERE lane = {lane.id} AND expires > {limits.leases_after})
        FROM lanes WHERE id = {lane.id}
        """
    )
    if paused:
        return Claim()
    if tx.now < retry_at <= tx.now + retries.LONGEST_WAIT:  # any later was set by a clock that has since gone back
        return Claim(None, since, retry_at - tx.now, backs_off=True)
    few = limits.rows <= FEW_ROWS and limits.size >= FEW_ROWS * SMALL_BYTES
    search = Search(lane, since, watermark.at, min(limits.rows, limits.probe_rows) if failures else limits.rows, few)
    if lane.kind is LaneKind.ORDERED:
        free, more, sweep = await in_free_groups(tx, search, limits.sweep, limits.leases_after)
    else:
        (free, more), sweep = await in_free_stretch(tx, search, sorted(stretches)), None
    taken = free[: bisect_right(list(accumulate([row.size for row in free])), limits.size) or limits.allow_oversize]
    # A row that a watermark holds is past due, and yet it is not worth asking for at once.
    held = next_due is not None and time_in(next_due) <= tx.now
    claimed = Claim(wait=_WHILE_WAITING if (held and more is None) or (more is not None and not taken) else 0)
    lease = Lease(lane, failures, tx.now)
    if expired := _expired(taken, lane, limits, watermark, tx.now):
        taken = expired
    elif limits.rate and taken:
        taken = _within_rate(tx, lease, limits, next_send, taken, claimed)
    if taken:
        claimed.lease = await _grant(tx, lease, taken, bool(expired))
    later = [more, next_due and time_in(next_due), since if len(taken) < len(free) else None]
    claimed.next_due, claimed.sweep = min((each for each in later if each is not None), default=None), sweep
    return claimed


def _expired(rows: list[DueRow], lane: Lane, limits: Limits, watermark: Watermark, now: int) -> list[DueRow]:
    if not limits.expires_after:
        return []
    return [
        row
        for row in rows
        if dead_letters.has_expired(row.due + watermark.time_held(row.due), lane.destination, limits.expires_after, now)
    ]


def _within_rate(
    tx: Transaction, lease: Lease, limits: Limits, next_send: int, rows: list[DueRow], claimed: Claim
) -> list[DueRow]:
    """Takes what the route's rate limit allows now, and says in `claimed` when it is worth asking again."""
    assert limits.rate
    allowed, next_send = limits.rate.take(len(rows), next_send, tx.now, limits.ahead)
    lane, lease.rate, lease.first_send = lease.lane, limits.rate, next_send - limits.rate.time_for(allowed)
    if allowed:
        tx.write(
            "UPDATE routes SET next_send = %s WHERE pipeline = %s AND name = %s", next_send, lane.pipeline, lane.route
        )
    if allowed < len(rows):
        claimed.wait = max(next_send - limits.ahead - tx.now, _RATE_TICK)
    return rows[:allowed]


async def _grant(tx: Transaction, lease: Lease, rows: list[DueRow], expired: bool) -> Lease:
    lane, sort_keys = lease.lane, [row.sort_key for row in rows]
    groups = {row.group for row in rows} if lane.kind is LaneKind.ORDERED else ()
    grant = f"""
        INSERT INTO leases (term, lane, expires, first, last, order_groups)
        VALUES ({lease.term}, {lane.id}, {tx.now + LEASE}, {_literal(min(sort_keys))}, {_literal(max(sort_keys))},
            '{{{",".join(map(str, groups))}}}')
    """
    if all(row.message for row in rows):
        tx.with_commit(grant)
        bodies = {row.sort_key: row.message for row in rows}
    else:
        # The lane is unlocked before the bodies are read. A row that is cancelled meanwhile is left out.
        await tx.commit_and_go_on(grant)
        read = "SELECT sort_key, message FROM outbox WHERE lane = %s AND sort_key = ANY ((SELECT %s)::bytea[])"
        bodies = dict(await tx.rows(read, lane.id, byteas(sort_keys)))
    for row in rows:
        if (stored := bodies.get(row.sort_key)) is not None:
            _add(lease, row, stored, expired)
    return lease


def _add(lease: Lease, row: DueRow, stored: bytes, expired: bool) -> None:
    lane, index = lease.lane, len(lease.rows)
    if isinstance(message := decode_message(stored), Damaged):
        lease.dead[index] = dead_letters.damaged(
            stored, f"an output for {lane.destination}", message.error, lease.claimed, lane.route
        )
        message = lease.dead[index].envelope
    message.due, row.message = row.due, None  # a flush moves only the column
    if expired:
        lease.dead.setdefault(index, dead_letters.expired(message, lane.route, lane.destination))
    lease.rows.append(row)
    lease.messages.append(message)
    lease.size += len(stored)


def _literal(value: bytes) -> str:
    return f"decode('{value.hex()}', 'hex')"
