"""Key rows. Whatever touches a key locks its row first, so a cancel cannot miss an insert on another replica."""

from collections.abc import Collection, Set
from dataclasses import replace

from jorel.core.keys import KeyStates, apply_to_keys, keys_named
from jorel.core.plan import Plan
from jorel.core.windows.model import Catalog, KeyState
from jorel.core.windows.takeover import NONE, take_in, take_out
from jorel.store import marks, members
from jorel.store.arrays import bigints, byteas, tids
from jorel.store.codec import decode_message, decode_state, encode
from jorel.store.database import Contended, Row, Transaction
from jorel.store.effects import Applied, record
from jorel.store.takeover import take_over

COLUMNS = "key, tidsend(ctid), state, wake, newest, takeovers"
_WRITTEN = "state, wake, idle_since, newest, version, after, until, latest"
_UNNESTED = ", ".join(["unnest(%s)"] * 9)  # those, and what names the row


def read_state(state: bytes, newest: bytes | None, takeovers: int) -> KeyState:
    decoded = decode_state(state)
    if newest:
        take_in(decoded, decode_message(newest), takeovers)
    return decoded


class Locked(KeyStates):
    """The states of key rows that this transaction holds, and of keys that have no row yet."""

    def __init__(self, rows: list[Row], clock: int) -> None:
        """`clock` is the pipeline's."""
        self.rows = {row[0]: row for row in rows}
        self.saved: dict[bytes, Row] = {}  # the columns to write
        self.lazy = True
        self._clock = clock

    def __missing__(self, key: bytes) -> KeyState:
        state = self[key] = read_state(row[2], row[4], row[5]) if (row := self.rows.get(key)) else KeyState()
        return state

    def save(self, key: bytes, state: KeyState) -> None:
        wake = state.wake
        # A wake that has moved later is left for the timer to find, because an update that moves no index is cheap.
        if self.lazy and wake is not None and (row := self.rows.get(key)) and row[3] is not None and row[3] < wake:
            wake = row[3]
        newest, terms = take_out(state)
        self.saved[key] = encode(state), wake, None if state.queues else self._clock, newest and encode(newest), *terms
        del self[key]

    async def create(self, tx: Transaction, pipeline: str, keys: Set[bytes]) -> None:
        """A key with no row could not be locked. If another batch has made its row meanwhile, this one starts again."""
        if new := sorted(keys - self.rows.keys()):
            blank = encode(KeyState()), None, self._clock, None, *NONE
            created = await tx.execute(
                f"INSERT INTO keys (pipeline, key, {_WRITTEN}) SELECT %s, {_UNNESTED} ON CONFLICT DO NOTHING",
                pipeline,
                byteas(new),
                *_columns([self.saved.get(key, blank) for key in new]),
            )
            if created < len(new):
                raise Contended("another batch made the same key")

    async def write(self, tx: Transaction) -> None:
        if changed := [key for key in self.saved if key in self.rows]:
            await tx.execute(
                f"""
                UPDATE keys SET ({_WRITTEN}) = (a, b, c, d, e, f, g, h), takeovers = 0
                FROM (SELECT {_UNNESTED}) AS new (address, a, b, c, d, e, f, g, h)
                WHERE keys.ctid = new.address
                """,
                tids([self.rows[key][1] for key in changed]),
                *_columns([self.saved[key] for key in changed]),
            )


def _columns(saved: list[Row]) -> tuple[object, ...]:
    states, wakes, idle, newest, versions, afters, untils, latest = zip(*saved, strict=True)
    return (
        byteas(states),
        bigints(wakes),
        bigints(idle),
        *map(byteas, (newest, versions, afters)),
        *map(bigints, (untils, latest)),
    )


async def apply(tx: Transaction, pipeline: str, windows: Catalog, plan: Plan, clock: int) -> Applied:
    """Carries out a plan made from arriving messages. `clock` is the pipeline's."""
    # Waiting for keys while it holds others could deadlock. So it does not wait, and a second try locks all at once.
    holding, wake = await take_over(tx, windows, plan) if tx.first_try else (False, None)
    if not (keys := keys_named(plan)):
        return replace(await record(tx, pipeline, plan), wake=wake)
    states = await lock(tx, keys, clock, wait=not holding)
    changes = apply_to_keys(plan, states, windows)
    await states.create(tx, pipeline, keys)
    await states.write(tx)
    await members.add(tx, pipeline, changes.queues)
    hastened = await marks.enforce(tx, pipeline, changes.marks, plan)
    applied = await record(tx, pipeline, plan)
    wakes = [wake, *(saved[1] for saved in states.saved.values())]
    applied.wake = min([each for each in wakes if each is not None], default=None)
    for lane, due in hastened.items():
        applied.work[lane] = min(due, applied.work.get(lane, due))
    return applied


async def lock(tx: Transaction, keys: Collection[bytes], clock: int, *, wait: bool = True) -> Locked:
    rows = await tx.rows(
        f"""
        SELECT {COLUMNS} FROM keys WHERE key = ANY ((SELECT %s)::bytea[])
        ORDER BY key FOR UPDATE {"" if wait else "NOWAIT"}
        """,
        byteas(sorted(keys)),
    )
    return Locked(rows, clock)
