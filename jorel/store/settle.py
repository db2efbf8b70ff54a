"""What happens to a lease after its claim: it is renewed, then settled, or else it expires."""

from dataclasses import dataclass, field

from jorel.core.plan import DeadLetter, Outcome, Plan, Stage
from jorel.store import lanes
from jorel.store.arrays import bigints, byteas
from jorel.store.claim import LEASE, Lease
from jorel.store.database import Transaction
from jorel.store.effects import Applied, record
from jorel.store.lanes import LaneKind
from jorel.store.ledger import Ledger


@dataclass(slots=True)
class Result:
    """What became of a lease's rows, by their index. Those not named here go back to wait."""

    sent: list[int] = field(default_factory=list)
    dead: dict[int, str] = field(default_factory=dict)
    error: str | None = None


async def settle(tx: Transaction, lease: Lease, result: Result) -> tuple[Applied, int]:
    """Returns what was recorded, and when the lane may next be tried."""
    lane, plan = lease.lane, Plan(tx.now)
    held, removed, left = await remove(tx, lease, [*result.sent, *result.dead])
    if not held:
        return Applied(lane.pipeline, plan), 0
    plan.outcomes[Outcome.SENT, lane.route] = [lease.messages[index] for index in result.sent]
    Ledger.of(tx, lane.pipeline).count_lateness(
        lane.route, [max(each.due, each.publish_time) for each in plan.outcomes[Outcome.SENT, lane.route]]
    )
    plan.dead = [
        DeadLetter(
            lease.messages[index], result.dead[index], lane.route, Stage.OUTPUT, lane.topic, expired=lease.expired
        )
        for index in sorted(result.dead.keys() & removed)
    ]
    applied = await record(tx, lane.pipeline, plan, lane.topic)
    return applied, await reopen(tx, lease, result, left, applied)


async def reopen(tx: Transaction, lease: Lease, result: Result, left: int | None, applied: Applied) -> int:
    """Adds what is left in the lease's stretch to `applied`, and returns when the lane may next be tried."""
    lane, retry_at = lease.lane, 0
    if lane.kind is LaneKind.ORDERED:
        left = min(tx.now, left or tx.now)  # rows may have waited behind its sequences
    applied.work |= {} if left is None else {lane: left}
    if result.error:
        retry_at = await lanes.back_off(tx, lane, lease.failures, result.error)
    elif lease.failures and not lease.expired and (result.sent or result.dead):
        await lanes.recover(tx, lane)
    return retry_at


async def remove(tx: Transaction, lease: Lease, indexes: list[int]) -> tuple[bool, list[int], int | None]:
    """Ends the lease and, only if it still held, deletes these rows.

    Returns whether it held, the rows that were not cancelled in flight, and when what is left in its stretch is due.
    """
    held, places, left = await tx.row(
        """
        WITH ended AS (
            DELETE FROM leases WHERE term = %(term)s RETURNING first, last
        ), removed AS (
            DELETE FROM outbox WHERE lane = %(lane)s AND place = ANY ((SELECT %(places)s)::bytea[])
                AND EXISTS (SELECT FROM ended)
            RETURNING place
        )
        SELECT EXISTS (SELECT FROM ended),
            (SELECT coalesce(array_agg(place), '{}') FROM removed HAVING count(*) < %(count)s),
            (
                SELECT min(place_left.due) FROM ended, LATERAL (
                    SELECT due FROM outbox WHERE lane = %(lane)s AND place BETWEEN first AND last
                        AND place NOT IN (SELECT place FROM removed)
                    ORDER BY place LIMIT 1
                ) place_left
            )
        """,
        term=lease.term,
        lane=lease.lane.id,
        places=byteas([lease.places[index] for index in indexes]),
        count=len(indexes),
    )
    if places is not None:
        removed = set(places)
        indexes = [index for index in indexes if lease.places[index] in removed]
    dues = [lease.messages[index].due for index in indexes]
    Ledger.of(tx, lease.lane.pipeline).count_waiting(lease.lane.route, dues, -1)
    return held, indexes, left


async def renew(tx: Transaction, terms: list[int]) -> set[int]:
    """Returns the terms that still hold."""
    rows = await tx.rows(
        "UPDATE leases SET expires = %s WHERE term = ANY (%s) RETURNING term", tx.now + LEASE, bigints(terms)
    )
    return {term for (term,) in rows}


async def release_expired(tx: Transaction) -> int:
    return await tx.execute(
        """
        DELETE FROM leases
        WHERE term = ANY (ARRAY(SELECT term FROM leases WHERE expires < %s FOR UPDATE SKIP LOCKED))
        """,
        tx.now,
    )
