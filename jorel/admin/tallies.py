"""Reading the ledger's tallies."""

from collections import Counter

from jorel.store.database import Transaction
from jorel.store.ledger import TOTAL, Gauge, Tally, added_up


async def read(tx: Transaction, first: int, last: int, summed_before: int = TOTAL) -> Counter[Tally]:
    """The tallies of these minutes, where those before `summed_before` stand together under TOTAL.

    It is one statement, so that changes which are being added up meanwhile count exactly once.
    """
    rows = await tx.rows(
        f"""
        SELECT NULL::bytea, pipeline, route, name, CASE WHEN minute < %s THEN {TOTAL} ELSE minute END,
            sum(count)::bigint
        FROM tallies WHERE minute BETWEEN %s AND %s GROUP BY 2, 3, 4, 5
        UNION ALL SELECT changes, NULL, NULL, NULL, NULL, NULL FROM tally_changes WHERE id > 0
        """,
        summed_before,
        first,
        last,
    )

    def add() -> Counter[Tally]:
        total = Counter({Tally(*row[1:5]): row[5] for row in rows if row[0] is None})
        for tally, change in added_up(row for row in rows if row[0] is not None).items():
            if first <= tally.minute <= last:
                total[tally._replace(minute=TOTAL) if tally.minute < summed_before else tally] += change
        return total

    return await tx.meanwhile(add)


async def gauge(tx: Transaction, name: Gauge, pipelines: list[str], route: str | None = None) -> int:
    return sum(
        count
        for tally, count in (await read(tx, TOTAL, TOTAL)).items()
        if tally.name == name and tally.pipeline in pipelines and route in (None, tally.route)
    )
