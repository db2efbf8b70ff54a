"""The timer's transactions. Each is a turn: it locks the due keys, fires their windows and commits the outputs."""

from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse

import psycopg

from jorel.core import controls
from jorel.core.effects import Effects
from jorel.core.gathering import YIELDS_FOR, InputFirst, never
from jorel.core.key_state import PAGE_BYTES, PAGE_MEMBERS, QueueName
from jorel.core.looking_ahead import NEAR, ahead_for
from jorel.core.plugin_versions import NeedsAttention
from jorel.core.steps.base import StepContext
from jorel.core.times import SECOND
from jorel.core.windows.fire import fire
from jorel.store.commit import Committed, commit
from jorel.store.db.arrays import byteas
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks
from jorel.store.keys import handovers, members
from jorel.store.keys.patience import Patience, TurnGivenUp
from jorel.store.keys.rows import KEY_COLUMNS, KeyRow, LockedKeys, lock_keys
from jorel.store.pipelines.route_versions import RouteVersions


class TurnFailed(Exception):
    """Something in these keys' windows cannot be fired on this replica."""

    def __init__(self, keys: Collection[bytes]) -> None:
        self.keys = keys


@dataclass(slots=True)
class Turn:
    committed: Committed
    fired: int
    skipped: int | None  # the wake time of a key that was passed over, because someone else has it locked
    handovers: bool  # whether any wait
    lag: int  # how far the watermark is behind
    ahead: int  # as far as its keys' windows allow a turn to look


async def next_wakes(tx: Transaction) -> dict[str, int | None]:
    """When each pipeline's timer next has work."""
    rows = await tx.rows(
        """
        SELECT name, CASE WHEN name IN (SELECT DISTINCT pipeline FROM handovers WHERE id > 0) THEN %s
            ELSE (SELECT wake FROM keys WHERE pipeline = name AND wake IS NOT NULL ORDER BY wake LIMIT 1) END
        FROM pipelines
        """,
        tx.now,
    )
    return dict(rows)


async def fire_due(
    tx: Transaction,
    routes: RouteVersions,
    limit: int,
    since: int = 0,
    lag: int = 0,
    ahead: int = 0,
    *,
    waits: bool = False,
    patience: Patience | None = None,
    input_first: InputFirst = never,
) -> Turn:
    """Fires keys that woke between `since` and the watermark. The last turn's `lag` spares locking those after it.

    A turn that `waits` takes one key, and waits briefly for its lock.
    """
    pipeline = routes.pipeline.name
    if waits:
        tx.write("SET LOCAL lock_timeout = '50ms'")
    due = tx.ask(
        f"""
        SELECT {KEY_COLUMNS} FROM keys WHERE pipeline = %s AND wake BETWEEN %s AND %s
        ORDER BY wake LIMIT %s FOR UPDATE {"" if waits else "SKIP LOCKED"}
        """,
        pipeline,
        since,
        until := tx.now - lag + ahead,
        1 if waits else limit,
    )
    if waits:
        tx.write("SET LOCAL lock_timeout = DEFAULT")
    # Asked once the keys are locked, so that it covers whichever batch last wrote them.
    found = await watermarks.watermark(tx, pipeline)
    watermark = found.reach(ahead)
    rows = [KeyRow(*row) for row in await tx.answer(due) if row[-1] <= watermark]
    if rows and tx.now - (rows[-1].wake or 0) < YIELDS_FOR:
        rows = [row for row in rows if not input_first(row.key, row.wake or 0)]
    locked = LockedKeys(pipeline, {row.key for row in rows}, rows, tx.now, await watermarks.dedup_clock(tx, pipeline))
    allowed = ahead_for(map(locked.__getitem__, locked.rows), watermark) if len(rows) < limit else NEAR
    effects = await _fire(tx, routes, locked, found.reach(min(ahead, allowed)), patience)
    committed = await commit(tx, pipeline, effects, routes.windows, locked)
    following = tx.ask(
        """
        SELECT (SELECT wake FROM keys WHERE pipeline = %(pipeline)s AND wake >= %(since)s ORDER BY wake LIMIT 1),
            EXISTS (SELECT FROM handovers WHERE id > 0 AND pipeline = %(pipeline)s)
        """,
        pipeline=pipeline,
        since=since,
    )
    await tx.commit()
    [(committed.wake, handed_over)] = await tx.answer(following)
    passed_over = committed.wake is not None and committed.wake < (
        (rows and rows[0].wake) or min(found.at, until - ahead)
    )
    skipped = committed.wake if passed_over else None
    return Turn(committed, len(rows), skipped, handed_over, tx.now - found.at, allowed)


async def commit_handovers(tx: Transaction, routes: RouteVersions) -> Committed | None:
    """Commits one batch of them, if any wait."""
    if not (effects := await handovers.oldest(tx, routes.pipeline.name, take=True)):
        return None
    with _blaming([]):
        await routes.load(tx, {arrival.member.version for arrival in effects.arrivals})
    return await commit(tx, routes.pipeline.name, effects, routes.windows)


async def flush_route(
    tx: Transaction, pipeline: str, route: str, keys: Set[bytes], position: bytes
) -> dict[bytes, int]:
    """Has the timer fire what these keys' windows held before the position. Returns how many that is on each."""
    locked, flushed = await lock_keys(tx, pipeline, keys), {}
    for key in locked.rows:
        if windows := controls.flush_windows(locked[key], route, position, tx.now):
            locked.save(key, locked[key])
            flushed[key] = windows
    await commit(tx, pipeline, Effects(), held=locked)
    return flushed


async def postpone(tx: Transaction, keys: Collection[bytes], by: int) -> None:
    tx.write("UPDATE keys SET wake = %s WHERE key = ANY (%s) AND wake <= %s", tx.now + by, byteas(list(keys)), tx.now)


async def _fire(
    tx: Transaction, routes: RouteVersions, locked: LockedKeys, watermark: int, patience: Patience | None
) -> Effects:
    aside: set[bytes] = set()
    if patience and (busy := patience.busy):
        aside = {key for key in locked.rows if any(each.route in busy for each in locked[key].due_queues(watermark))}
        await postpone(tx, aside, SECOND)
    keys, stored = _within_a_page(locked, watermark, aside)
    pages, locked.member_addresses, damaged = await members.read_pages(tx, stored)
    members.set_aside(tx, routes.pipeline.name, locked, damaged)
    queued = [*pages.values(), *(queue.members for key in keys for queue in locked[key].queues)]
    needed = {member.version for each in queued for member in each}
    context = StepContext(tx.now)
    with _blaming(keys):
        await routes.load(tx, needed)
        work = partial(fire, keys, locked, pages, routes.windows, context, watermark)
        # A turn's steps can take longer than a transaction may stay silent, and every retry would take as long.
        if any(routes.windows[version].may_block for version in needed):
            await (patience.run(tx, work, context) if patience else tx.meanwhile(work))
        else:
            work()
    return context.effects


@contextmanager
def _blaming(suspects: Collection[bytes]) -> Iterator[None]:
    try:
        yield
    except psycopg.Error, NeedsAttention, TurnGivenUp:
        raise
    except Exception as error:
        raise TurnFailed(suspects) from error


def _within_a_page(locked: LockedKeys, watermark: int, aside: Set[bytes]) -> tuple[list[bytes], list[QueueName]]:
    """As many keys, and stored queues of theirs, as one turn can read the members of. The rest stay due."""
    keys: list[bytes] = []
    stored: list[QueueName] = []
    count = size = 0
    for key in filterfalse(aside.__contains__, locked.rows):
        if (locked.rows[key].wake or 0) > watermark:  # the turn looks less far ahead than it meant to
            break
        keys.append(key)
        for queue in locked[key].due_queues(watermark):
            if queue.stored:
                count, size = count + queue.stored, size + queue.stored_bytes
                if stored and (count > PAGE_MEMBERS or size > PAGE_BYTES):
                    return keys, stored
                stored.append((key, queue.number))
    return keys, stored
