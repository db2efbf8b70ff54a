"""The timer's transactions. A window is reset in the one that writes its output."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import psycopg

from jorel.core.edges import REMOTE
from jorel.core.message import Message
from jorel.core.migrators import NeedsAttention
from jorel.core.pipeline import Pipeline
from jorel.core.plan import Outcome, Plan
from jorel.core.windows.fire import due_queues, fire
from jorel.core.windows.model import PAGE_BYTES, PAGE_MEMBERS, KeyState
from jorel.store import health, keys, members, versions
from jorel.store.arrays import bigints, byteas
from jorel.store.codec import decode_arrival, encode
from jorel.store.database import Row, Transaction
from jorel.store.effects import Applied, record
from jorel.store.lanes import Lane, LaneKind
from jorel.store.ledger import Ledger

_HANDOVER_ROWS = 2_000
_HANDOVER_BYTES = 4_000_000


class Held(Exception):
    """Ingest is catching up."""


class TurnFailed(Exception):
    """Something in these keys' windows cannot be fired on this replica."""

    def __init__(self, keys: Collection[bytes]) -> None:
        self.keys = keys


@dataclass(slots=True)
class Turn:
    applied: Applied
    fired: int
    skipped: int | None  # the wake time of a key that was passed over, because someone else has it locked
    handovers: bool  # whether any wait


async def next_wakes(tx: Transaction) -> list[Row]:
    """Each pipeline's name, and when its timer next has work."""
    return await tx.rows(
        """
        SELECT name, CASE WHEN name IN (SELECT DISTINCT pipeline FROM handovers WHERE id > 0) THEN %s
            ELSE (SELECT wake FROM keys WHERE pipeline = name AND wake IS NOT NULL ORDER BY wake LIMIT 1) END
        FROM pipelines
        """,
        tx.now,
    )


async def fire_due(tx: Transaction, pipeline: Pipeline, limit: int, since: int = 0, *, patient: bool = False) -> Turn:
    """Fires keys that woke at or after `since`. A patient turn takes one key, and waits for its lock."""
    if patient:
        await tx.execute("SET LOCAL lock_timeout = '50ms'")
    rows = await tx.rows(
        f"""
        SELECT {keys.COLUMNS} FROM keys WHERE pipeline = %s AND wake BETWEEN %s AND %s
        ORDER BY wake LIMIT %s FOR UPDATE {"" if patient else "SKIP LOCKED"}
        """,
        pipeline.name,
        since,
        tx.now,
        1 if patient else limit,
    )
    if patient:
        await tx.execute("SET LOCAL lock_timeout = DEFAULT")
    # Asked once the keys are locked, so that it covers whichever batch last wrote them.
    seen, catch_up_limit = await health.read_with_limit(tx, pipeline.name)
    if seen.holds(tx.now, catch_up_limit):
        raise Held
    applied = await fire_keys(tx, pipeline, keys.Locked(rows, seen.clock_at(tx.now)))
    applied.wake, handovers = await tx.row(
        """
        SELECT (SELECT wake FROM keys WHERE pipeline = %(pipeline)s AND wake >= %(since)s ORDER BY wake LIMIT 1),
            EXISTS (SELECT FROM handovers WHERE id > 0 AND pipeline = %(pipeline)s)
        """,
        pipeline=pipeline.name,
        since=since,
    )
    passed_over = applied.wake is not None and applied.wake < (rows[0][3] if rows else tx.now)
    return Turn(applied, len(rows), applied.wake if passed_over else None, handovers)


async def fire_keys(tx: Transaction, pipeline: Pipeline, locked: keys.Locked) -> Applied:
    plan = Plan(tx.now)
    states, stored = _within_a_page(locked, tx.now)
    if not states:
        return Applied(pipeline.name, plan)
    pages, member_addresses = await members.read_pages(tx, stored)
    queued = [*pages.values(), *(queue.members for state in states.values() for queue in state.queues)]
    needed = {member.version for each in queued for member in each}
    definitions = await versions.missing(tx, pipeline, needed)
    with _blaming(states):
        versions.load(pipeline, definitions)
        work = partial(fire, states, pages, pipeline.windows, plan)
        # A turn's steps can take longer than a transaction may stay silent, and every retry would take as long.
        slow = pipeline.may_block or any(pipeline.windows[version].has_steps for version in needed)
        changes = await tx.meanwhile(work) if slow else work()
    await members.remove_consumed(tx, member_addresses, changes)
    await members.add(tx, pipeline.name, changes)
    locked.lazy = False
    for key, state in states.items():
        locked.save(key, state)
    await locked.write(tx)
    await _supersede_retries(tx, pipeline.name, plan)
    if plan.arrivals:
        # The next window may be on another key, and taking its lock now would break the lock order.
        arrivals = byteas(list(map(encode, plan.arrivals)))
        await tx.execute("INSERT INTO handovers (pipeline, arrival) SELECT %s, unnest(%s)", pipeline.name, arrivals)
    return await record(tx, pipeline.name, plan)


async def hand_over(tx: Transaction, pipeline: Pipeline) -> Applied | None:
    """Moves one batch of windows' outputs into their next windows."""
    rows = await tx.rows(
        """
        WITH locked AS MATERIALIZED (
            SELECT id, size, sum(size) OVER (ROWS UNBOUNDED PRECEDING) AS total FROM (
                SELECT id, octet_length(arrival) AS size FROM handovers WHERE pipeline = %s
                ORDER BY id LIMIT %s FOR UPDATE SKIP LOCKED
            ) oldest
        )
        DELETE FROM handovers WHERE id = ANY (ARRAY(SELECT id FROM locked WHERE total <= %s OR total = size))
        RETURNING id, arrival
        """,
        pipeline.name,
        _HANDOVER_ROWS,
        _HANDOVER_BYTES,
    )
    if not rows:
        return None
    plan = Plan(tx.now, arrivals=[decode_arrival(arrival) for _, arrival in sorted(rows)])
    definitions = await versions.missing(tx, pipeline, {arrival.member.version for arrival in plan.arrivals})
    with _blaming([]):
        versions.load(pipeline, definitions)
    return await keys.apply(
        tx, pipeline.name, pipeline.windows, plan, (await health.read(tx, pipeline.name)).clock_at(tx.now)
    )


async def postpone(tx: Transaction, postponed: Collection[bytes], by: int) -> None:
    await tx.execute(
        "UPDATE keys SET wake = %s WHERE key = ANY (%s) AND wake <= %s", tx.now + by, byteas(list(postponed)), tx.now
    )


@contextmanager
def _blaming(suspects: Collection[bytes]) -> Iterator[None]:
    try:
        yield
    except (psycopg.Error, NeedsAttention):
        raise
    except Exception as error:
        raise TurnFailed(list(suspects)) from error


def _within_a_page(locked: keys.Locked, now: int) -> tuple[dict[bytes, KeyState], list[members.QueueName]]:
    """As many keys, and stored queues of theirs, as one turn can read the members of. The rest stay due."""
    states: dict[bytes, KeyState] = {}
    stored: list[members.QueueName] = []
    count = size = 0
    for key in locked.rows:
        state = states[key] = locked[key]
        for queue in due_queues(state, now):
            if queue.stored:
                count, size = count + queue.stored, size + queue.stored_bytes
                if stored and (count > PAGE_MEMBERS or size > PAGE_BYTES):
                    return states, stored
                stored.append((key, queue.number))
    return states, stored


async def _supersede_retries(tx: Transaction, pipeline: str, plan: Plan) -> None:
    """A new output replaces one of its series that is in flight or backing off, so that it is not tried again."""
    for destination, sent in plan.sends.items():
        # A remote step's answer counts only if its input is still there, so a slow step might never get one through.
        if not destination.topic.startswith(REMOTE) and (outputs := [output for output in sent if output.series]):
            rows = await tx.rows(
                """
                DELETE FROM outbox
                WHERE key = ANY (%(keys)s) AND lane + 0 = %(lane)s AND due <= %(now)s  -- + 0: go by the key's index
                    AND series IN (SELECT unnest(%(series)s))
                    AND ((SELECT failures > 0 FROM lanes WHERE id = %(lane)s)
                        OR sequence IN (SELECT unnest(sequences) FROM leases WHERE lane = %(lane)s))
                RETURNING key, position, due
                """,
                keys=byteas([output.key for output in outputs]),
                series=bigints([output.series for output in outputs]),
                lane=Lane(pipeline, destination.route, destination.topic, LaneKind.ORDERED).id,
                now=tx.now,
            )
            Ledger.of(tx, pipeline).count_waiting(destination.route, [due for _, _, due in rows], -1)
            plan.outcomes[Outcome.SUPERSEDED, destination.route] += [
                Message(b"", {}, "", 0, position, due, key) for key, position, due in rows
            ]
