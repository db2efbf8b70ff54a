"""Rows that wait for their value's rate limit. They are parked: their sort keys lie beyond every time.

A parked row is either queued, with the others of its lane and value, or follows an earlier row of its order group and
is in no queue. Every group with followers has a leader, which is a row that is queued or has been released. So
whatever takes such a row from an ordered lane calls `promote`.

A parked row's `attempts` are negative, so that nothing takes it for a row that backs off.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from jorel.store.db.arrays import bigints, byteas, tids
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Statement
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.rows import ADDRESSES, NewWork, add_work
from jorel.store.outbox.sort_keys import FOLLOWING, IS_PARKED, PARKED, time_in
from jorel.store.stats import Stats

NO_GROUP = 0  # the value of the rows that were stored without one

_LOCK = f"SELECT tidsend(ctid), sort_key, due FROM outbox WHERE ctid = ANY ({ADDRESSES}) FOR UPDATE SKIP LOCKED"
_MOVE = f"""
    UPDATE outbox SET sort_key = int8send(new.time) || substr(sort_key, 9), released = new.released,
        rate_group = coalesce(rate_group, {NO_GROUP}),
        attempts = CASE WHEN new.time < {PARKED} THEN abs(attempts) ELSE -abs(attempts) END
    FROM (SELECT unnest(%s), unnest(%s), unnest(%s)) AS new (address, time, released) WHERE ctid = new.address
"""
_FIRST_THAT_WAITED = f"""
    SELECT first.* FROM (SELECT unnest(%s)) AS wanted (order_group), LATERAL (
        SELECT tidsend(ctid), sort_key, due FROM outbox
        WHERE lane = %s AND order_group = wanted.order_group AND (released IS NOT NULL OR {IS_PARKED})
        ORDER BY due, position, substr(sort_key, 9) LIMIT 1 FOR UPDATE
    ) first
"""


class Locked(NamedTuple):
    address: bytes
    sort_key: bytes
    due: int


class Move(NamedTuple):
    row: Locked
    time: int  # for its sort key
    released: int | None = None


async def lock(tx: Transaction, rows: Sequence[tuple[Lane, bytes]]) -> dict[bytes, Locked]:
    """By sort key. It leaves out those that have changed, or that another transaction holds."""
    found = await tx.rows_of(Locked, _LOCK, bigints([lane.id for lane, _ in rows]), byteas([key for _, key in rows]))
    return {row.sort_key: row for row in found}


def move(tx: Transaction, lane: Lane, moves: Sequence[Move], *, tells_where: bool = False) -> Statement:
    """If it `tells_where`, the answer has each row's new sort key and address."""
    stats = Stats.of(tx, lane.pipeline)
    stats.count_limited(lane.route, [each.row.due for each in moves if time_in(each.row.sort_key) >= PARKED], -1)
    stats.count_limited(lane.route, [each.row.due for each in moves if each.time >= PARKED], 1)
    return tx.ask(
        _MOVE + " RETURNING sort_key, tidsend(ctid)" * tells_where,
        tids([each.row.address for each in moves]),
        bigints([each.time for each in moves]),
        bigints([each.released for each in moves]),
    )


async def promote(tx: Transaction, groups: Iterable[tuple[Lane, int]]) -> NewWork:
    """Releases the first follower of each order group that has lost its leader."""
    by_lane: dict[Lane, set[int]] = {}
    for lane, group in groups:
        by_lane.setdefault(lane, set()).add(group)
    work: NewWork = {}
    for lane, its_groups in by_lane.items():
        firsts = await tx.rows_of(Locked, _FIRST_THAT_WAITED, bigints(sorted(its_groups)), lane.id)
        if moves := [Move(row, tx.now, tx.now) for row in firsts if time_in(row.sort_key) >= FOLLOWING]:
            move(tx, lane, moves)
            add_work(work, {lane: tx.now})
    return work
