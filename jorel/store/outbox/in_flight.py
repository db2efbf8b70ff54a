"""Telling an operator which outputs are being published. A row does not say so itself: a lease covers it."""

from collections.abc import Sequence
from typing import NamedTuple

from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.connections import Transaction
from jorel.store.outbox import lanes

_MOST_IN_FLIGHT = 50_000  # in one lane, whose earliest rows go first

# Whether a lease may cover the row `outbox`. The answer holds only while the row's lane is locked.
LEASED = """
    EXISTS (
        SELECT FROM leases WHERE lane = outbox.lane AND CASE WHEN outbox.order_group IS NULL
            THEN outbox.sort_key BETWEEN first AND last
            ELSE outbox.order_group = ANY (order_groups) AND outbox.sort_key <= last END
        OFFSET 0
    )
"""


class LockedOutput(NamedTuple):
    lane: int
    sort_key: bytes
    due: int
    order_group: int | None
    route: str


async def lock_outputs(tx: Transaction, key: bytes, before: bytes) -> tuple[int, list[LockedOutput]]:
    """Locks the outputs that a control at this position reaches. Returns how many, and those that may be in flight."""
    rows = await tx.rows(
        """
        SELECT total, lane, sort_key, due, order_group, (SELECT route FROM lanes WHERE id = lane) FROM (
            SELECT *, row_number() OVER (PARTITION BY lane ORDER BY sort_key) AS number, count(*) OVER () AS total
            FROM (
                SELECT lane, sort_key, due, order_group FROM outbox
                WHERE key = %s AND greatest(position, exempt) < %s FOR UPDATE
            ) locked
        ) numbered
        WHERE number <= %s
        """,
        key,
        before,
        _MOST_IN_FLIGHT,
    )
    return next((total for total, *_ in rows), 0), [LockedOutput(*output) for _, *output in rows]


async def count_leased(tx: Transaction, outputs: Sequence[LockedOutput]) -> int:
    """The transaction may have deleted them since it locked them."""
    if not outputs:
        return 0
    await lanes.lock(tx, {output.lane for output in outputs})
    return len(await leased_among(tx, outputs))


async def leased_among(tx: Transaction, outputs: Sequence[LockedOutput]) -> set[bytes]:
    """Their sort keys."""
    rows = await tx.rows(
        f"SELECT sort_key FROM unnest(%s, %s, %s, %s) AS outbox (lane, sort_key, due, order_group) WHERE {LEASED}",
        bigints([output.lane for output in outputs]),
        byteas([output.sort_key for output in outputs]),
        bigints([output.due for output in outputs]),
        bigints([output.order_group for output in outputs]),
    )
    return {sort_key for (sort_key,) in rows}
