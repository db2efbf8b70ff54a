"""Making a key's stored outputs and dead letters obey its control marks. The transaction holds the key."""

from collections import defaultdict

from jorel.core.keys import Marks, OutputChanges, Waiting, apply_to_outputs
from jorel.core.message import Message
from jorel.core.plan import Plan
from jorel.store import lanes
from jorel.store.arrays import bigints, byteas, tids
from jorel.store.database import Row, Transaction
from jorel.store.lanes import Lane, LaneKind
from jorel.store.ledger import Ledger
from jorel.store.outbox import NewWork


async def enforce(tx: Transaction, pipeline: str, marks: Marks, plan: Plan) -> NewWork:
    """Returns the lanes in which something is now due sooner."""
    work: NewWork = {}
    if not marks:
        return work
    async for rows in tx.pages(
        """
        SELECT address, key, position, due, route, topic, kind, lane FROM (
            SELECT tidsend(ctid) AS address, key, position, due, lane FROM outbox WHERE key = ANY (%s) FOR UPDATE
        ) output JOIN lanes ON lanes.id = output.lane
        """,
        byteas(list(marks)),
    ):
        waiting = [Waiting(row[4], Message(b"", {}, "", 0, row[2], row[3], row[1])) for row in rows]
        changes = apply_to_outputs(waiting, marks, plan)
        await _change_outputs(tx, Ledger.of(tx, pipeline), rows, changes)
        for index, due in changes.hastened.items():
            route, topic, kind = rows[index][4:7]
            lane = Lane(pipeline, route, topic, LaneKind(kind))
            work[lane] = min(due, work.get(lane, due))
    await _mark_dead_letters(tx, marks)  # last, since an output can become one until it is locked
    return work


async def _change_outputs(tx: Transaction, ledger: Ledger, rows: list[Row], changes: OutputChanges) -> None:
    if changes.cancelled:
        await tx.execute(
            "DELETE FROM outbox WHERE ctid = ANY (%s)", tids([rows[index][0] for index in changes.cancelled])
        )
        _count(ledger, rows, {index: rows[index][3] for index in changes.cancelled}, -1)
    if changes.hastened:
        # A row that may be in flight must keep its place. Taking the lanes' turns keeps that from changing meanwhile.
        await lanes.take_turns(tx, {rows[index][7] for index in changes.hastened})
        moved = await tx.rows(
            """
            UPDATE outbox SET due = new.due, place = int8send(new.due) || substr(place, 9)
            FROM (SELECT unnest(%s), unnest(%s), unnest(%s)) AS new (index, address, due)
            WHERE ctid = new.address
                AND NOT EXISTS (SELECT FROM leases WHERE lane = outbox.lane AND last > int8send(outbox.due) OFFSET 0)
            RETURNING new.index
            """,
            bigints(list(changes.hastened)),
            tids([rows[index][0] for index in changes.hastened]),
            bigints(list(changes.hastened.values())),
        )
        _count(ledger, rows, {index: rows[index][3] for (index,) in moved}, -1)
        _count(ledger, rows, {index: changes.hastened[index] for (index,) in moved}, 1)


def _count(ledger: Ledger, rows: list[Row], dues: dict[int, int], sign: int) -> None:
    by_route = defaultdict(list)
    for index, due in dues.items():
        by_route[rows[index][4]].append(due)
    for route, its_dues in by_route.items():
        ledger.count_waiting(route, its_dues, sign)


async def _mark_dead_letters(tx: Transaction, marks: Marks) -> None:
    if not (cancels := {key: state.cancelled for key, state in marks.items() if state.cancelled}):
        return
    async for rows in tx.pages(
        """
        SELECT id FROM unnest(%s, %s) AS mark (key, position), LATERAL (
            SELECT id FROM dead_letters WHERE key = mark.key AND position < mark.position AND NOT cancelled OFFSET 0
        ) letter
        """,
        byteas(list(cancels)),
        byteas(list(cancels.values())),
    ):
        await tx.execute(
            "UPDATE dead_letters SET cancelled = true WHERE id = ANY (%s)", bigints([row[0] for row in rows])
        )
