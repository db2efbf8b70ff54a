"""Ending leases, and recording what came of their rows. Any number of one pipeline's share a transaction."""

from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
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
from jorel.store.outbox import lanes, parking
from jorel.store.outbox.due import FEW_ROWS
from jorel.store.outbox.lanes import Lane, LaneKind
from jorel.store.outbox.leases import Lease
from jorel.store.outbox.rows import ADDRESSES, NewWork, add_work
from jorel.store.outbox.sort_keys import IS_PARKED, time_in
from jorel.store.stats import Stats

_REMOVE = f"DELETE FROM outbox WHERE ctid = ANY ({ADDRESSES}) RETURNING sort_key"
_FIRST_LEFT = """
    SELECT (
        SELECT sort_key FROM outbox WHERE lane = leased.lane AND sort_key BETWEEN first AND last
        ORDER BY sort_key LIMIT 1
    ) FROM (SELECT unnest(%s), unnest(%s), unnest(%s)) AS leased (lane, first, last)
"""
_FIRST_BEHIND = f"""
    SELECT leased.lane, min((
        SELECT CASE WHEN NOT {IS_PARKED} THEN greatest(due, released) END FROM outbox
        WHERE lane = leased.lane AND order_group = leased.order_group ORDER BY due LIMIT 1
    )) FROM (SELECT unnest(%s), unnest(%s)) AS leased (lane, order_group) GROUP BY 1
"""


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
    ended: int | None = None  # when its last call did


class Ended(NamedTuple):
    lease: Lease
    result: Result

    @property
    def dead(self) -> dict[int, DeadLetter]:
        return self.lease.dead | self.result.dead


class Settled(NamedTuple):
    committed: Committed
    backoffs: dict[int, int]  # by term, how long the lease's lane now backs off for


class Resumption(NamedTuple):
    """For a remote step's lease, whose rows are not done with when they are sent. It is settled by itself."""

    rest_of_route: Callable[[Transaction, list[int]], Awaitable[Effects]]
    windows: WindowsByVersion


async def settle(tx: Transaction, ended: Sequence[Ended], resumption: Resumption | None = None) -> Settled:
    """A lease that no longer holds is left out."""
    pipeline, answered = ended[0].lease.lane.pipeline, sorted(ended[0].result.sent)
    effects = await resumption.rest_of_route(tx, answered) if resumption else Effects()
    # Keys before outbox rows, as a cancel locks them.
    at_stake = [letter.envelope for each in ended for letter in each.dead.values()]
    at_stake += ended[0].lease.messages if resumption else []
    held = await lock_keys(tx, pipeline, effects.keys_named() | {each.key for each in at_stake if each.key})
    terms = bigints([each.lease.term for each in ended])
    holding = {term for (term,) in await tx.rows("DELETE FROM leases WHERE term = ANY (%s) RETURNING term", terms)}
    if not (ended := [each for each in ended if each.lease.term in holding]):
        return Settled(Committed(pipeline, tx.now), {})
    # A row that was cancelled or superseded in flight has had its one outcome, even if it landed.
    removed, work = await _remove(tx, ended)
    add_work(work, await parking.promote(tx, _groups_that_waited(ended)))
    lateness: dict[str, list[int]] = defaultdict(list)
    for each in ended:
        lease, result = each
        sent = [index for index in sorted(result.sent) if lease.rows[index].sort_key in removed]
        dead = {index: letter for index, letter in sorted(each.dead.items()) if lease.rows[index].sort_key in removed}
        Stats.of(tx, pipeline).count_waiting(lease.lane.route, [lease.rows[index].due for index in (*sent, *dead)], -1)
        if not resumption:
            messages, at = [lease.messages[index] for index in sent], result.ended or tx.now
            effects.note(Outcome.SENT, lease.lane.route, messages, str(lease.lane.destination))
            # A time that was already past when the message was published is no delay of Jor-El's.
            late = [at - max(message.due, message.publish_time) for message in messages]
            if lease.rate or lease.is_gated:  # nor is a wait for a limit
                late = [min(time, at - lease.allowed_at(index)) for time, index in zip(late, sent, strict=True)]
            lateness[lease.lane.route] += late
        elif len(sent) < len(answered):
            effects = await resumption.rest_of_route(tx, sent)
        effects.dead += dead.values()
        add_work(work, _back_off_rows(tx, lease, result))
    for route, times in lateness.items():
        times.sort()
        Stats.of(tx, pipeline).count_lateness(route, times)
    committed = await commit(tx, pipeline, effects, resumption.windows if resumption else None, held)
    add_work(committed.work, work)
    committed.lateness = lateness
    # In the order of the lanes' ids, since each may lock its lane's row.
    in_order = sorted(ended, key=lambda each: each.lease.lane.id)
    return Settled(committed, {each.lease.term: _judge_lane(tx, *each) for each in in_order})


async def _remove(tx: Transaction, ended: Sequence[Ended]) -> tuple[set[bytes], NewWork]:
    """Deletes the rows that are done with. Returns those that were still there, and when each lane has more."""
    lane_ids: list[int] = []
    sort_keys: list[bytes] = []
    stretches: list[tuple[Lane, bytes, bytes]] = []
    groups: set[tuple[int, int]] = set()
    work: NewWork = {}
    for each in ended:
        lane, rows = each.lease.lane, each.lease.rows
        sort_keys += [rows[index].sort_key for index in (*each.result.sent, *each.dead)]
        lane_ids += [lane.id] * (len(sort_keys) - len(lane_ids))
        if lane.kind is not LaneKind.ORDERED and rows:  # a row may have gone back, or have been stored in its stretch
            stretches.append((lane, *each.lease.stretch))
        elif 0 < len(rows) <= FEW_ROWS:  # more rows may have waited behind its groups
            groups.update([(lane.id, row.group) for row in rows])
        else:  # a claim costs less than looking behind so many
            add_work(work, {lane: min([row.due for row in rows], default=each.lease.claimed)})
    removed = tx.ask(_REMOVE, bigints(lane_ids), byteas(sort_keys))
    behind = tx.ask(_FIRST_BEHIND, *map(bigints, zip(*groups, strict=True))) if groups else None
    if stretches:
        plain, firsts, lasts = zip(*stretches, strict=True)
        left = await tx.rows(_FIRST_LEFT, bigints([lane.id for lane in plain]), byteas(firsts), byteas(lasts))
        for lane, (first,) in zip(plain, left, strict=True):
            add_work(work, {lane: time_in(first)} if first else {})
    by_id = {each.lease.lane.id: each.lease.lane for each in ended}
    for lane_id, due in await tx.answer(behind) if behind else ():
        add_work(work, {} if due is None else {by_id[lane_id]: due})
    return {sort_key for (sort_key,) in await tx.answer(removed)}, work


def _groups_that_waited(ended: Sequence[Ended]) -> list[tuple[Lane, int]]:
    return [
        (lease.lane, row.group)
        for lease, _ in ended
        if lease.is_gated and lease.lane.kind is LaneKind.ORDERED
        for row in lease.rows
        if row.has_waited
    ]


def _back_off_rows(tx: Transaction, lease: Lease, result: Result) -> NewWork:
    if not result.failed:
        return {}
    rows, failures = [lease.rows[index] for index in result.failed], list(result.failed.values())
    times = [tx.now + retries.backoff(row.attempts, each.retry_after) for row, each in zip(rows, failures, strict=True)]
    tx.write(
        """
        UPDATE outbox SET sort_key = int8send(failed.retry_at) || substr(outbox.sort_key, 9), error = failed.error,
            attempts = coalesce(attempts, 0) + 1
        FROM (SELECT unnest(%s), unnest(%s), unnest(%s)) AS failed (sort_key, retry_at, error)
        WHERE ctid = (SELECT ctid FROM outbox WHERE lane = %s AND sort_key = failed.sort_key)
        """,
        byteas([row.sort_key for row in rows]),
        bigints(times),
        texts([clean(failure.reason) for failure in failures]),
        lease.lane.id,
    )
    return {lease.lane: min(times)}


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
