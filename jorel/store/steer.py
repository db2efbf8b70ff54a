"""What operators change in bulk: a route's windows, and the lane that outputs wait in. Each call does one batch."""

from jorel.core.windows.arrive import look_again
from jorel.store import health, keys, lanes, snapshots
from jorel.store.arrays import bigints, byteas, tids
from jorel.store.database import Transaction
from jorel.store.lanes import Lane

_KEYS_SCANNED = 10_000
_ROWS_MOVED = 2_000

# Whether a lease may cover the row `outbox`. Only for as long as one holds the lane's turn does the answer stay so.
LEASED = """
    EXISTS (
        SELECT FROM leases WHERE lane = outbox.lane AND CASE WHEN outbox.sequence IS NULL
            THEN outbox.place BETWEEN first AND last
            ELSE outbox.sequence = ANY (sequences) AND int8send(outbox.due) < last END
        OFFSET 0
    )
"""


async def keys_with_windows(
    tx: Transaction, pipelines: list[str], route: str | None, after: bytes, limit: int
) -> tuple[list[bytes], bytes | None]:
    """The next keys that may have a window open on the route, and where to go on, unless that was all.

    No index tells, since every message would pay for it. So this looks through a stretch of all keys.
    """
    rows = await tx.rows(
        """
        SELECT key, wanted, number FROM (
            SELECT key, row_number() OVER (ORDER BY key ROWS UNBOUNDED PRECEDING) AS number,
                idle_since IS NULL AND pipeline = ANY (%(pipelines)s) AND position(%(route)s IN state) > 0 AS wanted
            FROM keys WHERE key > %(after)s ORDER BY key LIMIT %(scanned)s
        ) stretch
        WHERE wanted OR number = %(scanned)s LIMIT %(limit)s
        """,
        pipelines=pipelines,
        route=(route or "").encode(),
        after=after,
        scanned=_KEYS_SCANNED,
        limit=limit,
    )
    more = len(rows) == limit or (rows and rows[-1][2] == _KEYS_SCANNED)
    return [key for key, wanted, _ in rows if wanted], rows[-1][0] if more else None


async def flush_windows(tx: Transaction, pipeline: str, route: str, named: list[bytes], mark: bytes) -> int:
    """Has the timer fire what these keys' windows held before the mark. Returns how many windows that is."""
    locked = await keys.lock(tx, named, (await health.read(tx, pipeline)).clock_at(tx.now))
    flushed = 0
    for key in locked.rows:
        state = locked[key]
        if queues := [queue for queue in state.queues if queue.route == route and queue.oldest < mark]:
            for queue in queues:
                queue.flush = max(queue.flush, mark)
                look_again(queue, tx.now)
            locked.save(key, state)
            flushed += len(queues)
    await locked.write(tx)
    return flushed


async def move_outputs(
    tx: Transaction, old: Lane, new: Lane, after: bytes, as_of: str | None
) -> tuple[int, bytes | None]:
    """Moves rows that no lease covers. Returns how many, and where to go on. The route's tallies stay as they are."""
    rows = await tx.rows(
        """
        SELECT tidsend(ctid), place FROM outbox WHERE lane = %s AND place > %s
        ORDER BY place LIMIT %s FOR UPDATE SKIP LOCKED
        """,
        old.id,
        after,
        _ROWS_MOVED,
    )
    if not rows:
        return 0, None
    await lanes.register(tx, new)
    await lanes.take_turns(tx, {old.id})
    moved = await tx.execute(
        f"UPDATE outbox SET lane = %s WHERE ctid = ANY (%s) AND {snapshots.written_by(as_of)} AND NOT {LEASED}",
        new.id,
        tids([row[0] for row in rows]),
    )
    return moved, rows[-1][1]


async def count_leased(tx: Transaction, rows: list[tuple[int, bytes, int, int | None]]) -> int:
    """Of rows, given by lane, place, due and sequence, that this transaction holds or has deleted."""
    if not rows:
        return 0
    lane_ids, places, dues, sequences = zip(*rows, strict=True)
    await lanes.take_turns(tx, set(lane_ids))
    leased: int = await tx.value(
        f"SELECT count(*) FROM unnest(%s, %s, %s, %s) AS outbox (lane, place, due, sequence) WHERE {LEASED}",
        bigints(lane_ids),
        byteas(places),
        bigints(dues),
        bigints(sequences),
    )
    return leased
