"""Reading and counting the outputs that are due in a range of time, without locks.

A row's sort key holds its due time, unless the row is parked, backs off, or was released after a wait for a rate limit.
So a range of due times is a few stretches of each lane.
"""

from typing import Any

from msgspec.structs import replace

from jorel.core.selection import LAST_TIME, Selector
from jorel.core.times import MINUTE, SECOND
from jorel.store import stats
from jorel.store.db import snapshots
from jorel.store.db.arrays import bigints, byteas
from jorel.store.db.codec import Damaged, decode_message
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row
from jorel.store.outbox.lanes import Lane
from jorel.store.outbox.listing import as_listed
from jorel.store.outbox.reroute import lanes_of
from jorel.store.outbox.sort_keys import FIRST_PARKED, FOLLOWING, PARKED, sort_key_before
from jorel.store.stats import Gauge
from jorel.store.stored import SCAN_ROWS, AsOf, StoredOutput, if_it_fits


def _in_stretches(columns: str, ending: str) -> str:
    def read(condition: str) -> str:
        return f"""
            SELECT {columns} FROM outbox WHERE lane = wanted.id AND {condition}
                AND due >= %(start)s AND due < %(end)s {ending}
        """

    return f"""
        SELECT head.* FROM unnest(%(lanes)s) AS wanted (id), unnest(%(firsts)s, %(lasts)s) AS stretch (first, last),
            LATERAL ({read("sort_key > first AND sort_key < last")}) head
        UNION ALL SELECT head.* FROM unnest(%(lanes)s) AS wanted (id),
            LATERAL ({read("attempts > 0 AND sort_key > %(beyond)s AND sort_key < %(parked)s")}) head
    """


def _parameters(tx: Transaction, selector: Selector, lanes: list[Lane], after: bytes) -> dict[str, Any]:
    start, end = selector.start, selector.end
    soon = tx.now + SECOND  # a released row is due before this, and its sort key may hold any time before it
    reach = max(end, soon)
    stretches = [
        (start if start > soon else 0, reach),
        (PARKED + start, PARKED + end),
        (FOLLOWING + start, FOLLOWING + end),
    ]
    return {
        "lanes": bigints([lane.id for lane in lanes]),
        "firsts": byteas([max(sort_key_before(first), after) for first, _ in stretches]),
        "lasts": byteas([sort_key_before(last) for _, last in stretches]),
        "beyond": max(sort_key_before(reach), after),
        "parked": FIRST_PARKED,
        "start": start,
        "end": end,
    }


async def page(
    tx: Transaction, selector: Selector, as_of: AsOf, after: bytes, each: int = SCAN_ROWS
) -> tuple[list[StoredOutput], bool]:
    """The next by sort key, and whether more may follow. It ends where the first lane has given `each`."""
    lanes = await lanes_of(tx, selector.pipelines, selector.route)
    columns = f"""
        sort_key, lane, due, order_group, {snapshots.written_by(as_of.snapshot)} AS is_counted, message,
        row_number() OVER (ORDER BY sort_key ROWS UNBOUNDED PRECEDING) AS number
    """
    rows = await tx.rows(
        f"""
        WITH heads AS MATERIALIZED ({_in_stretches(columns, "ORDER BY sort_key LIMIT %(each)s")})
        SELECT sort_key, lane, due, order_group, is_counted, {if_it_fits("message", "sort_key")} FROM heads
        WHERE sort_key <= coalesce(
            (SELECT sort_key FROM heads WHERE number = %(each)s ORDER BY sort_key LIMIT 1), sort_key
        )
        ORDER BY sort_key LIMIT %(each)s * 5
        """,
        each=each,
        **_parameters(tx, selector, lanes, after),
    )
    outputs = await tx.meanwhile(lambda: _opened(rows, {lane.id: lane for lane in lanes}))
    return outputs, len(rows) >= each or len(outputs) < len(rows)


def _opened(rows: list[Row], lanes: dict[int, Lane]) -> list[StoredOutput]:
    outputs = []
    for sort_key, lane_id, due, group, is_counted, stored in rows:
        if stored is None:
            break
        lane, decoded = lanes[lane_id], decode_message(stored)
        message, is_intact = (as_listed(decoded), False) if isinstance(decoded, Damaged) else (decoded, True)
        outputs.append(
            StoredOutput(sort_key, lane.pipeline, lane.route, due, message, is_intact, is_counted, lane, group)
        )
    return outputs


async def count(tx: Transaction, selector: Selector) -> int:
    """Without the condition. The tallies have the whole minutes, so only the rows at each end are read."""
    if not selector.is_timed:
        return await stats.gauge(tx, Gauge.WAITING, selector.pipelines, selector.route)
    first, end = -(-selector.start // MINUTE), selector.end // MINUTE
    ends = [selector]
    total = 0
    if first < end:
        ends = [replace(selector, end=first * MINUTE), replace(selector, start=end * MINUTE)]
        total = sum(
            number
            for tally, number in (await stats.read(tx, first, end - 1)).items()
            if tally.name == Gauge.DUE
            and tally.pipeline in selector.pipelines
            and selector.route in (None, tally.route)
        )
    lanes = await lanes_of(tx, selector.pipelines, selector.route)
    statement = f"SELECT coalesce(sum(count), 0)::bigint FROM ({_in_stretches('count(*)', '')}) counted"
    for each in ends:
        if each.start < each.end < LAST_TIME:
            total += await tx.value(statement, **_parameters(tx, each, lanes, b""))
    return total
