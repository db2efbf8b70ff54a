"""What happens to a lease after its claim: it is renewed, then settled, or else it expires."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from jorel.core import retries
from jorel.core.effects import DeadLetter, Effects, Outcome
from jorel.core.windows.step import WindowsByVersion
from jorel.store.commit import Committed, commit
from jorel.store.db.arrays import bigints, byteas, texts
from jorel.store.db.codec import clean
from jorel.store.db.connections import Transaction
from jorel.store.keys.rows import lock_keys
from jorel.store.outbox import lanes
from jorel.store.outbox.claim import LEASE, Lease
from jorel.store.outbox.lanes import LaneKind
from jorel.store.outbox.rows import add_work, time_in
from jorel.store.stats import Stats


class Failure(NamedTuple):
    reason: str
    retry_after: int = 0  # how long the destination asked to be left alone for


@dataclass(slots=True)
class Result:
    """What became of a lease's rows, by their index. Those not named here go back to wait, as they were."""

    sent: list[int] = field(default_factory=list)
    dead: dict[int, DeadLetter] = field(default_factory=dict)
    failed: dict[int, Failure] = field(default_factory=dict)  # each backs off by itself
    first_failures: list[Failure] = field(default_factory=list)  # one for each call that failed on its first try
    error: str | None = None  # why the whole destination failed
    answered: bool = False  # whether the destination took or refused anything


class Resumption(NamedTuple):
    """For a remote step's lease, whose rows are not done with when they are sent."""

    rest_of_route: Callable[[Transaction, list[int]], Awaitable[Effects]]
    windows: WindowsByVersion


async def settle(
    tx: Transaction, lease: Lease, result: Result, resumption: Resumption | None = None
) -> tuple[Committed, int]:
    """Ends the lease, and commits what came of its rows. Returns that, and how long the lane now backs off for."""
    lane, done, dead = lease.lane, sorted(result.sent), lease.dead | result.dead
    effects = await resumption.rest_of_route(tx, done) if resumption else Effects()
    # Keys before outbox rows, as a cancel locks them.
    at_stake = lease.messages if resumption else [letter.envelope for letter in dead.values()]
    held = await lock_keys(tx, lane.pipeline, effects.keys_named() | {each.key for each in at_stake if each.key})
    if not (ended := await _end_lease(tx, lease, [*done, *sorted(dead)])):
        return Committed(lane.pipeline, tx.now), 0
    # A row that was cancelled or superseded in flight has had its one outcome, even if it landed.
    removed, next_due = ended
    still_there = [index for index in removed if index not in dead]
    if not resumption:
        sent = [lease.messages[index] for index in still_there]
        effects.note(Outcome.SENT, lane.route, sent, str(lane.destination))
        Stats.of(tx, lane.pipeline).count_lateness(lane.route, [max(each.due, each.publish_time) for each in sent])
    elif len(still_there) < len(done):
        effects = await resumption.rest_of_route(tx, still_there)
    effects.dead += [dead[index] for index in removed if index in dead]
    committed = await commit(tx, lane.pipeline, effects, resumption.windows if resumption else None, held)
    if lane.kind is LaneKind.ORDERED:  # more rows may have waited behind its groups
        next_due = min([row.due for row in lease.rows], default=lease.claimed)
    dues = [each for each in (next_due, _back_off_rows(tx, lease, result)) if each is not None]
    add_work(committed.work, {lane: min(dues)} if dues else {})
    return committed, _judge_lane(tx, lease, result)


def _back_off_rows(tx: Transaction, lease: Lease, result: Result) -> int | None:
    """Returns when the first of them may go again."""
    if not result.failed:
        return None
    rows, failures = [lease.rows[index] for index in result.failed], list(result.failed.values())
    times = [tx.now + retries.backoff(row.attempts, each.retry_after) for row, each in zip(rows, failures, strict=True)]
    tx.write(
        """
        UPDATE outbox SET sort_key = int8send(failed.retry_at) || substr(outbox.sort_key, 9), error = failed.error,
            attempts = coalesce(attempts, 0) + 1
        FROM (SELECT unnest(%s), unnest(%s), unnest(%s)) AS failed (sort_key, retry_at, error)
        WHERE lane = %s AND outbox.sort_key = failed.sort_key
        """,
        byteas([row.sort_key for row in rows]),
        bigints(times),
        texts([clean(failure.reason) for failure in failures]),
        lease.lane.id,
    )
    return min(times)


def _judge_lane(tx: Transaction, lease: Lease, result: Result) -> int:
    """Counts from the failures that the claim found, so that leases which fail together count once."""
    if result.error:
        failures, wait, error = lease.failures + 1, retries.backoff(lease.failures), result.error
    elif result.first_failures and not result.answered:
        failures, error = lease.failures + len(result.first_failures), result.first_failures[-1].reason
        wait = retries.lane_backoff(failures, min(failure.retry_after for failure in result.first_failures))
    else:
        if lease.failures and result.answered:
            lanes.recover(tx, lease.lane)
        return 0
    lanes.back_off(tx, lease.lane, failures, tx.now + wait, error)
    return wait


async def _end_lease(tx: Transaction, lease: Lease, indexes: list[int]) -> tuple[list[int], int | None] | None:
    """Deletes the lease and these of its rows. If the lease no longer held, it does nothing and returns None.

    Otherwise it returns the rows that were still there, and the time of the first that is left in the lease's stretch.
    """
    held, sort_keys, first_left = await tx.row(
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
                SELECT remaining.sort_key FROM ended, LATERAL (
                    SELECT sort_key FROM outbox WHERE lane = %(lane)s AND sort_key BETWEEN first AND last
                        AND sort_key NOT IN (SELECT sort_key FROM removed)
                    ORDER BY sort_key LIMIT 1
                ) remaining
            )
        """,
        term=lease.term,
        lane=lease.lane.id,
        sort_keys=byteas([lease.rows[index].sort_key for index in indexes]),
        count=len(indexes),
    )
    if sort_keys is not None:
        removed = set(sort_keys)
        indexes = [index for index in indexes if lease.rows[index].sort_key in removed]
    Stats.of(tx, lease.lane.pipeline).count_waiting(lease.lane.route, [lease.rows[each].due for each in indexes], -1)
    return (indexes, first_left and time_in(first_left)) if held else None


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
