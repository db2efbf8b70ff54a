"""Key rows. Whatever touches a key locks its row first, so a cancel cannot miss an insert on another replica."""

from collections.abc import Collection, Mapping

from jorel.core.keys import KeyChanges, Waiting, apply_to_keys, keys_named
from jorel.core.message import Message
from jorel.core.plan import Control, Plan
from jorel.core.windows.model import Catalog, KeyState
from jorel.store import members
from jorel.store.arrays import bigints, byteas, tids
from jorel.store.codec import decode_state, encode
from jorel.store.database import Contended, Row, Transaction
from jorel.store.effects import Applied, record
from jorel.store.lanes import Lane, LaneKind


async def apply(tx: Transaction, pipeline: str, windows: Catalog, plan: Plan, clock: int) -> Applied:
    """Carries out a plan made from arriving messages. `clock` is the pipeline's."""
    if not (keys := keys_named(plan)):
        return await record(tx, pipeline, plan)
    addresses, states = await lock(tx, pipeline, keys, clock)
    rows = await _lock_outputs(tx, {message.key for _, message in plan.controls})
    waiting = [Waiting(route, Message(b"", {}, "", 0, position, due, key)) for _, key, position, due, route, *_ in rows]
    changes = apply_to_keys(plan, states, waiting, windows)
    await members.add(tx, pipeline, changes.queues)
    wake = await write(tx, addresses, {key: states[key] for key in changes.changed}, clock)
    await _change_outputs(tx, rows, changes)
    cancels = {message.key for control, message in plan.controls if control is not Control.FLUSH}
    await _mark_dead_letters(tx, {key: states[key].cancelled for key in cancels if key})
    applied = await record(tx, pipeline, plan)
    applied.wake = wake
    for index, due in changes.hastened.items():
        route, topic, kind = rows[index][4:7]
        lane = Lane(pipeline, route, topic, LaneKind(kind))
        applied.work[lane] = min(due, applied.work.get(lane, due))
    return applied


async def lock(
    tx: Transaction, pipeline: str, keys: Collection[bytes], clock: int
) -> tuple[dict[bytes, bytes], dict[bytes, KeyState]]:
    """Returns each key's row address and state. Both statements go in key order, so two batches cannot deadlock."""
    in_order = byteas(sorted(keys))
    await tx.execute(
        "INSERT INTO keys (key, pipeline, idle_since) SELECT unnest(%s), %s, %s ON CONFLICT DO NOTHING",
        in_order,
        pipeline,
        clock,
    )
    rows = await tx.rows(
        "SELECT key, tidsend(ctid), state FROM keys WHERE key = ANY (%s) ORDER BY key FOR UPDATE", in_order
    )
    if len(rows) < len(keys):
        raise Contended("a key was pruned as it was being locked")
    return read(rows)


def read(rows: list[Row]) -> tuple[dict[bytes, bytes], dict[bytes, KeyState]]:
    addresses = {row[0]: row[1] for row in rows}
    return addresses, {row[0]: decode_state(row[2]) if row[2] else KeyState() for row in rows}


async def write(
    tx: Transaction, addresses: Mapping[bytes, bytes], states: Mapping[bytes, KeyState], clock: int
) -> int | None:
    """Returns the earliest of their wake times."""
    if not states:
        return None
    wakes = [state.wake for state in states.values()]
    await tx.execute(
        """
        UPDATE keys SET state = new.state, wake = new.wake, idle_since = new.idle_since
        FROM (SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s)) AS new (address, state, wake, idle_since)
        WHERE keys.ctid = new.address
        """,
        tids([addresses[key] for key in states]),
        byteas(list(map(encode, states.values()))),
        bigints(wakes),
        bigints([None if state.queues else clock for state in states.values()]),
    )
    return min([wake for wake in wakes if wake is not None], default=None)


async def _lock_outputs(tx: Transaction, keys: set[bytes | None]) -> list[Row]:
    if not keys:
        return []
    return await tx.rows(
        """
        SELECT address, key, position, due, route, topic, kind, term FROM (
            SELECT tidsend(ctid) AS address, key, position, due, lane, term FROM outbox WHERE key = ANY (%s) FOR UPDATE
        ) output JOIN lanes ON lanes.id = output.lane
        """,
        byteas(list(keys)),
    )


async def _change_outputs(tx: Transaction, rows: list[Row], changes: KeyChanges) -> None:
    if changes.cancelled:
        await tx.execute(
            "DELETE FROM outbox WHERE ctid = ANY (%s)", tids([rows[index][0] for index in changes.cancelled])
        )
    if changes.hastened:
        await tx.execute(
            """
            UPDATE outbox SET due = new.due FROM (SELECT unnest(%s), unnest(%s)) AS new (address, due)
            WHERE ctid = new.address
            """,
            tids([rows[index][0] for index in changes.hastened]),
            bigints(list(changes.hastened.values())),
        )


async def _mark_dead_letters(tx: Transaction, marks: Mapping[bytes, bytes]) -> None:
    if not marks:
        return
    rows = await tx.rows(
        "SELECT id, key, position FROM dead_letters WHERE key = ANY (%s) AND NOT cancelled", byteas(list(marks))
    )
    if ids := [letter_id for letter_id, key, position in rows if position < marks[key]]:
        await tx.execute("UPDATE dead_letters SET cancelled = true WHERE id = ANY (%s)", bigints(ids))
