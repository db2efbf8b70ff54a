"""Key rows. Whatever touches a key locks its row first, so a cancel cannot miss an insert on another replica."""

from collections.abc import Collection, Mapping, Set

from jorel.core.keys import KeyChanges, KeyStates, Waiting, apply_to_keys, keys_named
from jorel.core.message import Message
from jorel.core.plan import Plan
from jorel.core.windows.model import Catalog, KeyState
from jorel.store import members
from jorel.store.arrays import bigints, byteas, tids
from jorel.store.codec import decode_state, encode
from jorel.store.database import Contended, Row, Transaction
from jorel.store.effects import Applied, record
from jorel.store.lanes import Lane, LaneKind
from jorel.store.ledger import Ledger

COLUMNS = "key, tidsend(ctid), state, wake"


class Locked(KeyStates):
    """The states of key rows that this transaction holds, and of keys that have no row yet."""

    def __init__(self, rows: list[Row], clock: int) -> None:
        """`clock` is the pipeline's."""
        self.rows = {row[0]: row for row in rows}
        self.saved: dict[bytes, tuple[bytes, int | None, int | None]] = {}  # state, wake and idle_since
        self.lazy = True
        self._clock = clock

    def __missing__(self, key: bytes) -> KeyState:
        state = self[key] = decode_state(row[2]) if (row := self.rows.get(key)) else KeyState()
        return state

    def save(self, key: bytes, state: KeyState) -> None:
        wake = state.wake
        # A wake that has moved later is left for the timer to find, because an update that moves no index is cheap.
        if self.lazy and wake is not None and (row := self.rows.get(key)) and row[3] is not None and row[3] < wake:
            wake = row[3]
        self.saved[key] = encode(state), wake, None if state.queues else self._clock
        del self[key]

    async def create(self, tx: Transaction, pipeline: str, keys: Set[bytes]) -> None:
        """A key with no row could not be locked. If another batch has made its row meanwhile, this one starts again."""
        if new := sorted(keys - self.rows.keys()):
            blank = encode(KeyState()), None, self._clock
            created = await tx.execute(
                """
                INSERT INTO keys (pipeline, key, state, wake, idle_since)
                SELECT %s, unnest(%s), unnest(%s), unnest(%s), unnest(%s) ON CONFLICT DO NOTHING
                """,
                pipeline,
                byteas(new),
                *_columns([self.saved.get(key, blank) for key in new]),
            )
            if created < len(new):
                raise Contended("another batch made the same key")

    async def write(self, tx: Transaction) -> None:
        if changed := [key for key in self.saved if key in self.rows]:
            await tx.execute(
                """
                UPDATE keys SET state = new.state, wake = new.wake, idle_since = new.idle_since
                FROM (SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s)) AS new (address, state, wake, idle_since)
                WHERE keys.ctid = new.address
                """,
                tids([self.rows[key][1] for key in changed]),
                *_columns([self.saved[key] for key in changed]),
            )


def _columns(saved: list[tuple[bytes, int | None, int | None]]) -> tuple[object, ...]:
    states, wakes, idle = zip(*saved, strict=True)
    return byteas(states), bigints(wakes), bigints(idle)


async def apply(tx: Transaction, pipeline: str, windows: Catalog, plan: Plan, clock: int) -> Applied:
    """Carries out a plan made from arriving messages. `clock` is the pipeline's."""
    if not (keys := keys_named(plan)):
        return await record(tx, pipeline, plan)
    states = await lock(tx, keys, clock)
    rows = await _lock_outputs(tx, {message.key for _, message in plan.controls})
    waiting = [Waiting(route, Message(b"", {}, "", 0, position, due, key)) for _, key, position, due, route, *_ in rows]
    changes = apply_to_keys(plan, states, waiting, windows)
    await states.create(tx, pipeline, keys)
    await states.write(tx)
    await members.add(tx, pipeline, changes.queues)
    await _change_outputs(tx, Ledger.of(tx, pipeline), rows, changes)
    await _mark_dead_letters(tx, changes.cancels)
    applied = await record(tx, pipeline, plan)
    applied.wake = min([wake for _, wake, _ in states.saved.values() if wake is not None], default=None)
    for index, due in changes.hastened.items():
        route, topic, kind = rows[index][4:7]
        lane = Lane(pipeline, route, topic, LaneKind(kind))
        applied.work[lane] = min(due, applied.work.get(lane, due))
    return applied


async def lock(tx: Transaction, keys: Collection[bytes], clock: int) -> Locked:
    rows = await tx.rows(
        f"SELECT {COLUMNS} FROM keys WHERE key = ANY ((SELECT %s)::bytea[]) ORDER BY key FOR UPDATE",
        byteas(sorted(keys)),
    )
    return Locked(rows, clock)


async def _lock_outputs(tx: Transaction, keys: set[bytes | None]) -> list[Row]:
    if not keys:
        return []
    return await tx.rows(
        """
        SELECT address, key, position, due, route, topic, kind, lane FROM (
            SELECT tidsend(ctid) AS address, key, position, due, lane FROM outbox WHERE key = ANY (%s) FOR UPDATE
        ) output JOIN lanes ON lanes.id = output.lane
        """,
        byteas(list(keys)),
    )


async def _change_outputs(tx: Transaction, ledger: Ledger, rows: list[Row], changes: KeyChanges) -> None:
    for index in changes.cancelled:
        ledger.count_waiting(rows[index][4], [rows[index][3]], -1)
    if changes.cancelled:
        await tx.execute(
            "DELETE FROM outbox WHERE ctid = ANY (%s)", tids([rows[index][0] for index in changes.cancelled])
        )
    if changes.hastened:
        # A row that may be in flight must keep its place. Taking the lanes' turns keeps that from changing meanwhile.
        lanes = sorted({rows[index][7] for index in changes.hastened})
        await tx.execute("SELECT pg_advisory_xact_lock(unnest(%s))", bigints(lanes))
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
        for (index,) in moved:
            ledger.count_waiting(rows[index][4], [rows[index][3]], -1)
            ledger.count_waiting(rows[index][4], [changes.hastened[index]], 1)


async def _mark_dead_letters(tx: Transaction, marks: Mapping[bytes, bytes]) -> None:
    if not marks:
        return
    rows = await tx.rows(
        "SELECT id, key, position FROM dead_letters WHERE key = ANY (%s) AND NOT cancelled", byteas(list(marks))
    )
    if ids := [letter_id for letter_id, key, position in rows if position < marks[key]]:
        await tx.execute("UPDATE dead_letters SET cancelled = true WHERE id = ANY (%s)", bigints(ids))
