"""Key rows. Whatever touches a key locks its row first, so a cancel cannot miss an insert on another replica.

`races.py` does the same for a key that has no row.
"""

from collections.abc import Iterable, Set
from itertools import starmap
from typing import Any

from msgspec import Struct

from jorel.core.effects import Effects
from jorel.core.key_state import KeyState, KeyStates
from jorel.core.looking_ahead import FAR
from jorel.core.times import MINUTE
from jorel.store import dead_letters
from jorel.store.db.arrays import bigints, byteas, tids
from jorel.store.db.codec import Damaged, decode_state, encode
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Statement
from jorel.store.ingest import watermarks
from jorel.store.keys import members, races
from jorel.store.keys.races import BLANK

KEY_COLUMNS = "key, tidsend(ctid), state, wake"

WAKE_SLACK = MINUTE  # a key's windows are due within this of its row's wake, unless the row has a `final_wake`

_SOON = 2 * FAR  # further than a turn looks ahead


class KeyRow(Struct, gc=False):
    key: bytes
    address: bytes
    state: bytes
    wake: int | None


class _Saved(Struct, gc=False):
    state: bytes
    wake: int | None
    idle_since: int | None
    final_wake: int | None = None


class LockedKeys(KeyStates):
    """The keys that a transaction works on. It has locked those that have a row."""

    def __init__(self, pipeline: str, names: Set[bytes], rows: Iterable[KeyRow], now: int, dedup_clock: int) -> None:
        super().__init__()
        self.names, self.rows = names, {row.key: row for row in rows}
        self.member_addresses: members.Addresses = {}
        self._pipeline, self._now, self._dedup_clock = pipeline, now, dedup_clock
        self._saved: dict[bytes, _Saved] = {}
        self._damaged: dict[bytes, Damaged] = {}

    def __missing__(self, key: bytes) -> KeyState:
        stored = self._saved.get(key) or self.rows.get(key)
        if isinstance(state := decode_state(stored.state) if stored else KeyState(), Damaged):
            self._damaged[key], self._saved[key] = state, _Saved(BLANK, None, self._dedup_clock)
            state = KeyState()
        self[key] = state
        return state

    def save(self, key: bytes, state: KeyState) -> None:
        wake = state.wake
        # A wake that has moved later is left for the timer to find, because an update that moves no index is cheap.
        if wake is not None and (row := self.rows.get(key)) and self._now + _SOON < (row.wake or 0) < wake:
            wake = row.wake if wake - (row.wake or 0) <= WAKE_SLACK else wake
        saved = self._saved[key] = _Saved(encode(state), wake, None if state.queues else self._dedup_clock)
        if wake is not None and len(state.queues) > 1:
            final_wake = max([queue.wake or 0 for queue in state.queues])
            saved.final_wake = final_wake if final_wake > wake + WAKE_SLACK else None
        del self[key]

    @property
    def wake(self) -> int | None:
        return min([saved.wake for saved in self._saved.values() if saved.wake is not None], default=None)

    async def write(self, tx: Transaction, effects: Effects) -> None:
        for key, state in self._damaged.items():
            dead_letters.set_aside(tx, self._pipeline, "a key's state", [state], key=key)
        if self._damaged:
            await members.set_orphans_aside(tx, self._pipeline, list(self._damaged))
        if rowless := self.names - self.rows.keys():
            self._make_rows(tx, rowless, effects)
        if changed := [key for key in self._saved if key in self.rows]:
            tx.write(
                """
                UPDATE keys
                SET state = new.state, wake = new.wake, idle_since = new.idle_since, final_wake = new.final_wake
                FROM (SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s))
                    AS new (address, state, wake, idle_since, final_wake)
                WHERE keys.ctid = new.address
                """,
                tids([self.rows[key].address for key in changed]),
                *_columns([self._saved[key] for key in changed]),
            )
        members.write(tx, self._pipeline, self, self.member_addresses)

    def _make_rows(self, tx: Transaction, rowless: Set[bytes], effects: Effects) -> None:
        """If another transaction makes one of them first, this one starts again."""
        # A dead letter, or an output that a newer one may supersede, has a row only so that it is locked.
        needed = {letter.envelope.key for letter in effects.dead}
        needed.update([each.key for messages in effects.sends.values() for each in messages if each.series])
        if new := sorted([key for key in rowless if key in self._saved or key in needed]):
            blank = _Saved(BLANK, None, self._dedup_clock)
            tx.write(
                """
                INSERT INTO keys (pipeline, key, state, wake, idle_since, final_wake)
                SELECT %s, unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s)
                """,
                self._pipeline,
                byteas(new),
                *_columns([self._saved.get(key, blank) for key in new]),
            )
        races.guard(tx, self._pipeline, rowless, new, {mark.key for mark in effects.marks if mark.key in rowless})


def _columns(saved: list[_Saved]) -> tuple[Any, ...]:
    return (
        byteas([each.state for each in saved]),
        bigints([each.wake for each in saved]),
        bigints([each.idle_since for each in saved]),
        bigints([each.final_wake for each in saved]),
    )


def ask_to_lock(tx: Transaction, pipeline: str, keys: Set[bytes]) -> Statement | None:
    """For a caller with more to ask in the same round trip. It then passes this to `lock_keys`."""
    if not keys:
        return None
    watermarks.ask(tx, pipeline)
    statement = f"SELECT {KEY_COLUMNS} FROM keys WHERE key = ANY ((SELECT %s)::bytea[]) ORDER BY key FOR UPDATE"
    return tx.ask(statement, byteas(sorted(keys)))


async def lock_keys(tx: Transaction, pipeline: str, keys: Set[bytes], asked: Statement | None = None) -> LockedKeys:
    if not (asked := asked or ask_to_lock(tx, pipeline, keys)):
        return LockedKeys(pipeline, keys, [], tx.now, 0)
    rows = starmap(KeyRow, await tx.answer(asked))
    return LockedKeys(pipeline, keys, rows, tx.now, await watermarks.dedup_clock(tx, pipeline))
