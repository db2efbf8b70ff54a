"""Leases, from their grant until they are settled or expire.

A lease does not touch its rows, which would cost as much as storing them. It names a stretch of the lane or, in an
ordered lane, some order groups, and other claims keep off those. A claim locks its lane, so no two leases overlap.

A lease has a random term, and every later write names it. An expired lease is deleted, so a replica that wakes from a
freeze finds nothing under its term, and cannot settle rows that another replica now holds.

Rows that are being retried never share a lease with rows on their first try, which would have to wait for them.
"""

import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field

from jorel.core import dead_letters
from jorel.core.effects import DeadLetter
from jorel.core.envelope import Envelope
from jorel.core.rate import Rate
from jorel.core.times import SECOND
from jorel.store.db.arrays import bigints, byteas, tids
from jorel.store.db.codec import Damaged, decode_message
from jorel.store.db.connections import Transaction
from jorel.store.outbox.due import DueRow
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.sort_keys import TIME_BYTES, time_in

LEASE = 6 * SECOND


@dataclass(slots=True, eq=False)
class Lease:
    lane: Lane
    failures: int  # the lane's, when it was claimed
    claimed: int
    claimed_by: int  # the same time or a little later, by `elapsed`
    rows: list[DueRow]
    term: int = field(default_factory=lambda: secrets.randbits(63))
    messages: list[Envelope] = field(default_factory=list)  # one for each row
    size: int = 0
    dead: dict[int, DeadLetter] = field(default_factory=dict)  # by index, the rows that are not to be published
    expired: set[bytes] = field(default_factory=set)  # the ids of the rows that are too late to be sent
    stretch: tuple[bytes, bytes] = (b"", b"")  # its least and greatest sort key, once it is granted
    is_gated: bool = False
    rate: Rate | None = None
    first_send: int = 0  # the time that the rate gives its first row
    held_until: int = 0  # until when that rate had kept messages back

    @property
    def ids(self) -> list[bytes]:
        return [row.sort_key[TIME_BYTES:] for row in self.rows]

    def covers(self, due: int) -> bool:
        """Whether a row that is stored with this due time may fall within its stretch."""
        if self.lane.kind is LaneKind.ORDERED or not self.rows:
            return False
        return due <= time_in(self.stretch[1])

    def allowed_at(self, index: int) -> int:
        """When the row's wait for a rate limit ended, or zero."""
        if not self.rate:
            return self.rows[index].released or 0
        turn = self.first_send + self.rate.time_for(index)
        return turn if turn > self.claimed else min(self.held_until, self.claimed)


async def grant(tx: Transaction, leases: Sequence[Lease]) -> None:
    """Stores them, and reads their messages."""
    groups: list[int] = []
    bounds = []
    for lease in leases:
        sort_keys, before = [row.sort_key for row in lease.rows], len(groups)
        groups += {row.group for row in lease.rows} if lease.lane.kind is LaneKind.ORDERED else ()
        lease.stretch = min(sort_keys), max(sort_keys)
        bounds.append((lease.term, lease.lane.id, before + 1, len(groups), *lease.stretch))
    *numbers, firsts, lasts = zip(*bounds, strict=True)
    tx.write(
        """
        INSERT INTO leases (term, lane, expires, first, last, order_groups)
        SELECT term, lane, %s, first, last, (%s)[first_group:last_group]
        FROM (SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s))
            AS new (term, lane, first_group, last_group, first, last)
        """,
        tx.now + LEASE,
        bigints(groups),
        *map(bigints, numbers),
        byteas(firsts),
        byteas(lasts),
    )
    if unread := [lease for lease in leases if not all(row.message for row in lease.rows)]:
        # The lanes are unlocked before the bodies are read. A row that is cancelled meanwhile is left out.
        tx.commit_and_go_on()
        rows = [row for lease in unread for row in lease.rows]
        read = tx.ask("SELECT sort_key, message FROM outbox WHERE ctid = ANY (%s)", tids([row.address for row in rows]))
        await tx.commit()
        bodies: dict[bytes, bytes] = dict(await tx.answer(read))
        for row in rows:
            row.message = bodies.get(row.sort_key)
        for lease in unread:
            lease.rows = [row for row in lease.rows if row.message is not None]
        del read, bodies  # so that each stored form can be freed once it is decoded
    await tx.commit()
    for lease in leases:
        _open(lease)


def _open(lease: Lease) -> None:
    lane = lease.lane
    for index, row in enumerate(lease.rows):
        stored = row.message or b""
        if isinstance(message := decode_message(stored), Damaged):
            lease.dead[index] = dead_letters.damaged(
                stored, f"an output for {lane.destination}", message.error, lease.claimed, lane.route
            )
            message = lease.dead[index].envelope
        message.due, row.message = row.due, None  # a flush moves only the column
        if lease.expired and row.sort_key[TIME_BYTES:] in lease.expired:
            lease.dead.setdefault(index, dead_letters.expired(message, lane.route, lane.destination))
        lease.messages.append(message)
        lease.size += len(stored)


async def renew(tx: Transaction, terms: list[int]) -> set[int]:
    """Returns the terms that still hold."""
    rows = await tx.rows(
        "UPDATE leases SET expires = %s WHERE term = ANY (%s) RETURNING term", tx.now + LEASE, bigints(terms)
    )
    return {term for (term,) in rows}


async def release_expired(tx: Transaction) -> int:
    """A lease with far too long to run was granted by a clock that has since been set back."""
    return await tx.execute(
        """
        DELETE FROM leases WHERE term = ANY (
            ARRAY(SELECT term FROM leases WHERE expires < %s FOR UPDATE SKIP LOCKED)
            || ARRAY(SELECT term FROM leases WHERE expires > %s FOR UPDATE SKIP LOCKED)
        )
        """,
        tx.now,
        tx.now + 3 * LEASE,
    )
