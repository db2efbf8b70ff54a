"""Taking work before its time, so that what falls due in steady traffic shares transactions. Nothing goes out early.

1. A busy replica leases outputs up to `FAR` before their time, and holds them in memory until then.
2. A cancel that the same replica takes meanwhile still stops them.
3. It fires windows that far ahead too, and a member that comes after that opens a new window. So where a window waits
   for less than thirty times `FAR`, or may do, it looks only `NEAR` ahead.
"""

from collections.abc import Iterable

from jorel.core.effects import Control, Mark
from jorel.core.envelope import Envelope
from jorel.core.gathering import GATHER
from jorel.core.key_state import KeyState
from jorel.core.times import MILLISECOND

FAR = GATHER  # so that one round of input, turn and claim covers it
NEAR = 25 * MILLISECOND  # less than Pub/Sub takes to deliver a message

_LONG_WAIT = 30 * FAR
_CANCELS_KEPT = 2_000  # at least, which is more than a replica takes within `FAR`
_FLUSH = Control.FLUSH


def ahead_for(states: Iterable[KeyState], until: int) -> int:
    """Rule 3, for the windows that wake by then."""
    for state in states:
        for queue in state.due_queues(until):
            if not (times := queue.published) or (queue.wake or 0) - times[1] < _LONG_WAIT:
                return NEAR
    return FAR


class RecentCancels:
    """Those that a replica has taken, whether or not they are stored yet. A replace counts as one."""

    def __init__(self) -> None:
        self._newer: dict[bytes | None, bytes] = {}  # their positions, by key
        self._older: dict[bytes | None, bytes] = {}

    def add(self, marks: Iterable[Mark]) -> None:
        if len(self._newer) > _CANCELS_KEPT:
            self._older, self._newer = self._newer, {}
        for mark in marks:
            if mark.control is not _FLUSH and mark.position > self._latest(mark.key):
                self._newer[mark.key] = mark.position

    def reach(self, message: Envelope) -> bool:
        return bool(latest := self._latest(message.key)) and KeyState(cancelled=latest).cancels(message)

    def _latest(self, key: bytes | None) -> bytes:
        return self._newer.get(key) or self._older.get(key, b"")
