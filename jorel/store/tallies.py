"""Adding up the changes that transactions have recorded, and keeping the tallies few."""

from collections import Counter

from jorel.core.times import MINUTE
from jorel.store import dead_letters
from jorel.store.db.arrays import bigints, texts, tids
from jorel.store.db.connections import Transaction
from jorel.store.stats import TOTAL, Gauge, Tally, added_up

FOLD_BYTES = 500_000  # some tens of thousands of changes at most
_FOLD_ROWS = 5_000


async def fold(tx: Transaction, after: int, size: int = FOLD_BYTES) -> tuple[int | None, bool]:
    """Adds about `size` bytes of changes with ids over `after` to the tallies.

    Returns the first id among them, and whether more may wait.
    """
    rows = await tx.rows(
        """
        DELETE FROM tally_changes WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM (
                SELECT ctid, sum(size) OVER (ORDER BY id) - size AS before FROM (
                    SELECT ctid, id, octet_length(changes) AS size FROM tally_changes
                    WHERE id > %s ORDER BY id LIMIT %s FOR UPDATE SKIP LOCKED
                ) oldest
            ) sized WHERE before < %s
        ))
        RETURNING changes, id
        """,
        after,
        _FOLD_ROWS,
        size,
    )
    total, damaged = added_up(changes for changes, _ in rows)
    if damaged:  # only its own bytes say whose it was
        pipeline = await tx.value("SELECT coalesce(min(name), '') FROM pipelines")
        dead_letters.set_aside(tx, pipeline, "a change to the tallies", damaged)
    await _add(tx, total)
    full = len(rows) == _FOLD_ROWS or sum(len(changes) for changes, _ in rows) >= size
    return min((number for _, number in rows), default=None), full


async def age(tx: Transaction, kept_minutes: int) -> None:
    """Moves old minutes' counts to their totals."""
    rows = await tx.rows(
        """
        DELETE FROM tallies WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM tallies
            WHERE minute BETWEEN 1 AND %s AND name <> %s FOR UPDATE SKIP LOCKED
        ))
        RETURNING pipeline, route, name, count
        """,
        tx.now // MINUTE - kept_minutes,
        Gauge.DUE.value,
    )
    totals: Counter[Tally] = Counter()
    for pipeline, route, name, count in rows:
        totals[Tally(pipeline, route, name, TOTAL)] += count
    await _add(tx, totals)


async def _add(tx: Transaction, changes: Counter[Tally]) -> None:
    if tallies := sorted(tally for tally, change in changes.items() if change):
        emptied = await tx.rows(
            f"""
            WITH added AS (
                INSERT INTO tallies (pipeline, route, name, minute, count)
                SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s)
                ON CONFLICT (minute, pipeline, route, name) DO UPDATE SET count = tallies.count + excluded.count
                RETURNING tidsend(ctid) AS address, minute, count
            )
            SELECT address FROM added WHERE count = 0 AND minute <> {TOTAL}
            """,
            texts([tally.pipeline for tally in tallies]),
            texts([tally.route for tally in tallies]),
            texts([tally.name for tally in tallies]),
            bigints([tally.minute for tally in tallies]),
            bigints([changes[tally] for tally in tallies]),
        )
        if emptied:
            tx.write("DELETE FROM tallies WHERE ctid = ANY (%s)", tids([address for (address,) in emptied]))
