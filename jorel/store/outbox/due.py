"""Finding the rows of a lane that are due and that no lease holds. The transaction has locked the lane.

A row's sort key starts with the time at which it may go: its due time, or the end of its backoff.
"""

from itertools import groupby, takewhile
from operator import attrgetter
from typing import NamedTuple

from msgspec import Struct

from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.connections import Transaction
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.rows import sort_key_before, time_in

FEW_ROWS = 64  # a claim for no more than this reads small messages as it finds them, which saves two round trips
SMALL_BYTES = 1_500
_LOOKAHEAD = 20_000  # rows of an ordered lane that one search reads


class Search(NamedTuple):
    lane: Lane
    since: int
    watermark: int  # keyed rows that are due after this wait
    rows: int
    with_messages: bool

    @property
    def columns(self) -> str:
        """Those of a DueRow, after its group."""
        message = f"CASE WHEN octet_length(message) <= {SMALL_BYTES} THEN message END" if self.with_messages else "NULL"
        return f"sort_key, due, octet_length(message), coalesce(attempts, 0), key IS NOT NULL, {message}"


class DueRow(Struct, gc=False):
    group: int  # its order group, or in a lane without those the number of the free stretch that it lies in
    sort_key: bytes
    due: int
    size: int
    attempts: int  # that have failed
    keyed: bool
    message: bytes | None


async def in_free_stretch(
    tx: Transaction, search: Search, leased: list[list[bytes]]
) -> tuple[list[DueRow], int | None]:
    """The first rows that lie together between the leased stretches, and the time of the next one, if it may go now."""
    starts = [max(sort_key_before(search.since), last) for last in (b"", *(last for _, last in leased))]
    ends = [min(sort_key_before(search.watermark + 1), first) for first in (*(first for first, _ in leased), b"\xff")]
    rows = await tx.rows_of(
        DueRow,
        f"""
        SELECT number, {search.columns} FROM unnest(%s, %s) WITH ORDINALITY AS free (above, below, number), LATERAL (
            SELECT * FROM outbox WHERE lane = %s AND sort_key > above AND sort_key < below ORDER BY sort_key LIMIT %s
        ) due
        ORDER BY number LIMIT %s
        """,
        byteas(starts),
        byteas(ends),
        search.lane.id,
        search.rows + 1,
        search.rows + 1,
    )
    if not rows:
        return [], None
    stretch, is_retry = rows[0].group, bool(rows[0].attempts)
    alike = list(takewhile(lambda row: row.group == stretch and bool(row.attempts) is is_retry, rows[: search.rows]))
    return alike, time_in(rows[len(alike)].sort_key) if len(alike) < len(rows) else None


async def in_free_groups(
    tx: Transaction, search: Search, sweep: bytes | None, leases_after: int
) -> tuple[list[DueRow], int | None, bytes | None]:
    """The first rows of order groups that are free, each group's together and in order.

    Also returns the time from which more rows may go now, if any may, and how far the sweep has got. Where a few groups
    crowd the head of the lane, a sweep goes on through the rest of it, a part at each claim, so that groups take turns.
    """
    head, stopped_at = await _free_groups(tx, search, sort_key_before(search.since), [], leases_after)
    groups, more = list(dict.fromkeys(head)), time_in(stopped_at) if stopped_at else None
    if stopped_at and 2 * len(groups) < search.rows:
        behind, sweep = await _free_groups(tx, search, max(sweep or b"", stopped_at), groups, leases_after)
        groups += list(dict.fromkeys(behind))[: search.rows - len(groups)]
        more = search.since if groups or sweep else None
    if not groups:
        return [], more, sweep
    rows = await tx.rows_of(
        DueRow,
        f"""
        SELECT wanted.order_group, {search.columns} FROM unnest(%s) AS wanted (order_group), LATERAL (
            SELECT * FROM outbox WHERE lane = %s AND order_group = wanted.order_group AND due <= %s
            ORDER BY due, position, substr(sort_key, 9) LIMIT %s
        ) due
        """,
        bigints(groups),
        search.lane.id,
        tx.now,
        search.rows // len(groups),
    )
    # A keyed row waits for the watermark, and so must whatever follows it in its group.
    runs = [
        list(takewhile(lambda row: not row.keyed or row.due <= search.watermark, run))
        for _, run in groupby(rows, attrgetter("group"))
    ]
    runs = [run for run in runs if run]
    alike = [run for run in runs if bool(run[0].attempts) is bool(runs[0][0].attempts)]
    return [row for run in alike for row in run], search.since if len(alike) < len(runs) else more, sweep


async def _free_groups(
    tx: Transaction, search: Search, after: bytes, besides: list[int], leases_after: int
) -> tuple[list[int], bytes | None]:
    """The order groups of the first free rows after a sort key, and where it stopped, unless that was the end."""
    rows = await tx.rows(
        """
        SELECT sort_key, CASE WHEN free THEN order_group END, number FROM (
            SELECT sort_key, order_group, row_number() OVER (ORDER BY sort_key ROWS UNBOUNDED PRECEDING) AS number,
                (key IS NULL OR due <= %(watermark)s) AND order_group NOT IN (
                    SELECT unnest(%(besides)s)
                    UNION ALL SELECT unnest(order_groups) FROM leases WHERE lane = %(lane)s AND expires > %(expires)s
                    UNION ALL SELECT order_group FROM outbox
                        WHERE lane = %(lane)s AND attempts > 0 AND sort_key > %(now)s
                ) AS free
            FROM outbox WHERE lane = %(lane)s AND sort_key > %(after)s AND sort_key < %(now)s
            ORDER BY sort_key LIMIT %(lookahead)s
        ) due
        WHERE free OR number = %(lookahead)s LIMIT %(rows)s
        """,
        lane=search.lane.id,
        after=after,
        now=sort_key_before(tx.now + 1),
        watermark=search.watermark,
        besides=bigints(besides),
        expires=leases_after,
        lookahead=_LOOKAHEAD,
        rows=search.rows,
    )
    last, _, number = rows[-1] if rows else (None, None, 0)
    cut_short = len(rows) == search.rows or number == _LOOKAHEAD
    return [group for _, group, _ in rows if group is not None], last if cut_short else None
