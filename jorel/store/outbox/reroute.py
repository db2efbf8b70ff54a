"""Moving outputs from one lane to another of the same route. A parked one is released, and takes its turn afresh."""

from jorel.store.db import snapshots
from jorel.store.db.arrays import tids
from jorel.store.db.connections import Transaction
from jorel.store.outbox import lanes, parking
from jorel.store.outbox.in_flight import LEASED
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.sort_keys import FIRST_PARKED, IS_PARKED, TIME_BYTES
from jorel.store.stats import Stats

_ROWS_MOVED = 2_000


async def lanes_of(tx: Transaction, pipelines: list[str], route: str | None) -> list[Lane]:
    return await tx.rows_of(
        lanes.stored_lane,
        """
        SELECT pipeline, route, destination, kind FROM lanes WHERE pipeline = ANY (%s) AND route = coalesce(%s, route)
        """,
        pipelines,
        route,
    )


async def count_outputs(tx: Transaction, lane: Lane) -> int:
    return int(await tx.value("SELECT count(*) FROM outbox WHERE lane = %s", lane.id))


async def move_outputs(
    tx: Transaction, old: Lane, new: Lane, after: bytes, as_of: str | None
) -> tuple[int, bytes | None]:
    """Moves one batch of rows that no lease covers. Returns how many, and the sort key after which to go on."""
    rows = await tx.rows(
        """
        SELECT tidsend(ctid), sort_key FROM outbox WHERE lane = %s AND sort_key > %s
        ORDER BY sort_key LIMIT %s FOR UPDATE SKIP LOCKED
        """,
        old.id,
        after,
        _ROWS_MOVED,
    )
    if not rows:
        return 0, None
    addresses, sort_keys = zip(*rows, strict=True)
    lanes.register(tx, [new])
    await lanes.lock(tx, {old.id})
    moved = await tx.rows(
        f"""
        UPDATE outbox SET lane = %s, sort_key = int8send(due) || substr(sort_key, 9), attempts = NULL, error = NULL,
            released = CASE WHEN {IS_PARKED} THEN %s ELSE released END
        WHERE ctid = ANY (%s) AND {snapshots.written_by(as_of)} AND NOT {LEASED}
        RETURNING substr(sort_key, 9), due, CASE WHEN released IS NOT NULL THEN order_group END
        """,
        new.id,
        tx.now,
        tids(addresses),
    )
    parked = {sort_key[TIME_BYTES:] for sort_key in sort_keys if sort_key >= FIRST_PARKED}
    Stats.of(tx, old.pipeline).count_limited(old.route, [due for name, due, _ in moved if name in parked], -1)
    await parking.promote(tx, [(old, group) for _, _, group in moved if group is not None])
    return len(moved), sort_keys[-1]
