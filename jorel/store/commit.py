"""The one way in which effects reach Postgres. `core/commit.py` has the steps and the rules."""

from collections.abc import AsyncIterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from jorel.core import controls
from jorel.core.commit import resolve, split_by_keys
from jorel.core.controls import Marked
from jorel.core.effects import Effects
from jorel.core.outputs import WaitingOutput
from jorel.core.windows.step import WindowsByVersion
from jorel.store import dead_letters
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Row, Statement
from jorel.store.ingest import watermarks
from jorel.store.keys import handovers
from jorel.store.keys.rows import LockedKeys, ask_to_lock, lock_keys
from jorel.store.outbox import revise
from jorel.store.outbox.rows import NewWork, add_outputs, add_work
from jorel.store.stats import Stats


@dataclass(slots=True)
class Committed:
    """What a transaction stored, and what that leaves for the dispatcher and the timers."""

    pipeline: str
    now: int
    effects: Effects = field(default_factory=Effects)
    work: NewWork = field(default_factory=dict)
    wake: int | None = None  # the earliest of the keys that it saved
    lateness: dict[str, list[int]] = field(default_factory=dict)  # by route, that of each output that was sent, sorted


class Asked(NamedTuple):
    """What a commit reads first. It is one round trip, in the lock order."""

    effects: Effects
    keys: Set[bytes]
    key_rows: Statement | None
    marks: Marked
    marked: tuple[AsyncIterator[list[WaitingOutput]], AsyncIterator[list[Row]]] | None


def ask(tx: Transaction, pipeline: str, given: Effects, *, locks_keys: bool = True) -> Asked:
    """For a caller with more to ask in the same round trip. It then passes this to `commit`."""
    keys = given.keys_named() if locks_keys else set()
    key_rows, marks = ask_to_lock(tx, pipeline, keys), controls.marks_alone(given.marks)
    marked = (revise.lock_marked(tx, pipeline, marks), dead_letters.find_cancelled(tx, marks)) if marks else None
    return Asked(given, keys, key_rows, marks, marked)


async def commit(
    tx: Transaction,
    pipeline: str,
    given: Effects,
    windows: WindowsByVersion | None = None,
    held: LockedKeys | None = None,
    asked: Asked | None = None,
) -> Committed:
    """Stores the effects, as their keys' marks leave them. `windows` must have the step of each arrival.

    A caller that has locked keys passes them as `held`. Locking more would break the lock order, so whatever names
    another key is then handed over to a later transaction.
    """
    if not asked or asked.effects is not given:
        asked = ask(tx, pipeline, given, locks_keys=held is None)
    _, keys, key_rows, marks, marked = asked
    if held is None:
        held = await lock_keys(tx, pipeline, keys, key_rows)
    else:
        given, later = split_by_keys(given, held.names)
        if later:
            handovers.add(tx, pipeline, later)
    needs_topic = bool(given.dead or given.arrivals)  # an arrival can become a dead letter
    topic = (await watermarks.read(tx, pipeline)).dead_letter_topic if needs_topic else None
    effects = resolve(given, held, windows or {}, topic, tx.now)
    work: NewWork = {}
    if marked:
        work = await revise.obey_marks(tx, pipeline, effects, marks, marked[0])
        await dead_letters.flag_cancelled(tx, marked[1])
    await revise.supersede_stale(tx, pipeline, effects)
    await held.write(tx, effects)
    dead_letters.add(tx, pipeline, effects.dead)
    add_work(work, add_outputs(tx, pipeline, effects))
    Stats.of(tx, pipeline).record(effects)
    return Committed(pipeline, tx.now, effects, work, held.wake)
