"""Moving outputs from one lane to another of the same route, which leaves the route's tallies as they are."""

from jorel.store.db import snapshots
from jorel.store.db.arrays import tids
from jorel.store.db.connections import Transaction
from jorel.store.outbox import lanes
from jorel.store.outbox.in_flight import LEASED
from jorel.store.outbox.lanes import Lane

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
    moved = await tx.execute(
        f"""
        UPDATE outbox SET lane = %s, sort_key = int8send(due) || substr(sort_key, 9), attempts = NULL, error = NULL
        WHERE ctid = ANY (%s) AND {snapshots.written_by(as_of)} AND NOT {LEASED}
        """,
        new.id,
        tids(addresses),
    )
    return moved, sort_keys[-1]
