"""Keeping a cancel and an output from missing each other, on a key that has no row to lock.

A key that only has outputs needs no row. Two commits that both find none are put in order at their ends:

1. A commit that makes a key's row, or does without one, takes its pipeline's lock in its last round trip.
2. If it does without a row, it starts again where that row now exists.
3. If it makes a row for a mark, it starts again where the key has an output that it has not seen.
4. Before it does so, its marked keys get their rows. Otherwise a stream of outputs could hold a cancel off for ever.

Whichever of the two takes the lock second finds what the other has committed.
"""

from collections.abc import Iterable
from functools import partial

from jorel.core.key_state import KeyState
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import encode
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks

BLANK = encode(KeyState())

_LOCK = "SELECT pg_advisory_xact_lock(hashtext('jorel makes keys'), hashtext(%s))"
# A row with no key fails the transaction without another round trip. An output that it has seen, it has locked.
_FAIL_IF_OVERTAKEN = """
    INSERT INTO keys (key) SELECT NULL FROM (
        SELECT FROM keys WHERE key = ANY ((SELECT %s)::bytea[])
        UNION ALL SELECT FROM outbox WHERE key = ANY ((SELECT %s)::bytea[])
            AND pg_current_xact_id()::xid NOT IN (xmin, xmax)
    ) overtaken
"""


class _Rowless:
    """The keys that one transaction has found no row for."""

    def __init__(self) -> None:
        self.pipelines: set[str] = set()
        self.found: set[bytes] = set()
        self.made: set[bytes] = set()
        self.marked: set[bytes] = set()

    def check(self, tx: Transaction) -> None:
        for pipeline in sorted(self.pipelines):
            tx.write(_LOCK, pipeline)
        if (without_rows := self.found - self.made) or self.marked:
            tx.write(_FAIL_IF_OVERTAKEN, byteas(list(without_rows)), byteas(list(self.marked)))


def guard(tx: Transaction, pipeline: str, found: Iterable[bytes], made: Iterable[bytes], marked: set[bytes]) -> None:
    """Takes the keys that had no row, those of them that get one, and those that get it for a mark."""
    if not (rowless := tx.remembered.get(_Rowless)):
        rowless = tx.remembered[_Rowless] = _Rowless()
        tx.before_commit.append(partial(rowless.check, tx))
    rowless.pipelines.add(pipeline)
    rowless.found.update(found)
    rowless.made.update(made)
    rowless.marked |= marked
    if marked:
        tx.before_retry.append(partial(_make_blank_rows, pipeline=pipeline, keys=marked))


async def _make_blank_rows(tx: Transaction, pipeline: str, keys: set[bytes]) -> None:
    tx.write(
        "INSERT INTO keys (pipeline, key, state, idle_since) SELECT %s, unnest(%s), %s, %s ON CONFLICT DO NOTHING",
        pipeline,
        byteas(sorted(keys)),
        BLANK,
        await watermarks.dedup_clock(tx, pipeline),
    )
    tx.write(_LOCK, pipeline)
