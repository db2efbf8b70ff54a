"""What happens to a lease after its claim: it is renewed, then settled, or else it expires."""

from dataclasses import dataclass, field
from typing import NamedTuple

from jorel.core.dead_letters import expired
from jorel.core.effects import DeadLetter, Effects, Outcome, Stage
from jorel.store.commit import Committed, commit
from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.connections import Transaction
from jorel.store.keys.rows import lock_keys
from jorel.store.outbox import lanes
from jorel.store.outbox.claim import LEASE, Lease
from jorel.store.outbox.lanes import LaneKind
from jorel.store.stats import Stats


@dataclass(slots=True)
class Result:
    """What became of a lease's rows, by their index. Those not named here go back to wait."""

    sent: list[int] = field(default_factory=list)
    dead: dict[int, str] = field(default_factory=dict)
    error: str | None = None


class Ended(NamedTuple):
    removed: list[int]  # the indexes of the rows that were still there, and not cancelled or superseded in flight
    next_due: int | None  # of the rows that are left in the lease's stretch


async def settle(tx: Transaction, lease: Lease, result: Result) -> tuple[Committed, int]:
    """Returns what was recorded, and when the lane may next be tried."""
    lane, messages = lease.lane, lease.messages
    route, destination = lane.route, lane.destination
    if lease.expired:
        dead = {index: expired(message, route, destination) for index, message in enumerate(messages)}
    else:
        dead = {
            index: DeadLetter(messages[index], reason, route, Stage.OUTPUT, str(destination))
            for index, reason in result.dead.items()
        }
    # Keys before outbox rows, as a cancel locks them.
    held = await lock_keys(tx, lane.pipeline, {key for letter in dead.values() if (key := letter.envelope.key)})
    if not (ended := await end_lease(tx, lease, [*result.sent, *sorted(dead)])):
        return Committed(lane.pipeline, tx.now), 0
    # A row that was cancelled or superseded in flight has had its one outcome, even if it landed.
    sent = [messages[index] for index in ended.removed if index not in dead]
    effects = Effects(dead=[dead[index] for index in ended.removed if index in dead])
    effects.note(Outcome.SENT, route, sent, str(destination))
    Stats.of(tx, lane.pipeline).count_lateness(route, [max(each.due, each.publish_time) for each in sent])
    committed = await commit(tx, lane.pipeline, effects, held=held)
    return committed, reopen(tx, lease, result, ended.next_due, committed)


def reopen(tx: Transaction, lease: Lease, result: Result, next_due: int | None, committed: Committed) -> int:
    """Adds what is left in the lease's stretch to the work, and returns when the lane may next be tried."""
    lane, retry_at = lease.lane, 0
    if lane.kind is LaneKind.ORDERED:
        next_due = min(tx.now, next_due or tx.now)  # rows may have waited behind its order groups
    committed.work |= {} if next_due is None else {lane: next_due}
    if result.error:
        retry_at = lanes.back_off(tx, lane, lease.failures, result.error)
    elif lease.failures and (result.sent or result.dead):
        lanes.recover(tx, lane)
    return retry_at


async def end_lease(tx: Transaction, lease: Lease, indexes: list[int]) -> Ended | None:
    """Deletes the lease and these of its rows. If the lease no longer held, it does nothing and returns None."""
    held, sort_keys, next_due = await tx.row(
        """
        WITH ended AS (
            DELETE FROM leases WHERE term = %(term)s RETURNING first, last
        ), removed AS (
            DELETE FROM outbox WHERE lane = %(lane)s AND sort_key = ANY ((SELECT %(sort_keys)s)::bytea[])
                AND EXISTS (SELECT FROM ended)
            RETURNING sort_key
        )
        SELECT EXISTS (SELECT FROM ended),
            (SELECT coalesce(array_agg(sort_key), '{}') FROM removed HAVING count(*) < %(count)s),
            (
                SELECT min(remaining.due) FROM ended, LATERAL (
                    SELECT due FROM outbox WHERE lane = %(lane)s AND sort_key BETWEEN first AND last
                        AND sort_key NOT IN (SELECT sort_key FROM removed)
                    ORDER BY sort_key LIMIT 1
                ) remaining
            )
        """,
        term=lease.term,
        lane=lease.lane.id,
        sort_keys=byteas([lease.sort_keys[index] for index in indexes]),
        count=len(indexes),
    )
    if sort_keys is not None:
        removed = set(sort_keys)
        indexes = [index for index in indexes if lease.sort_keys[index] in removed]
    dues = [lease.messages[index].due for index in indexes]
    Stats.of(tx, lease.lane.pipeline).count_waiting(lease.lane.route, dues, -1)
    return Ended(indexes, next_due) if held else None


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
