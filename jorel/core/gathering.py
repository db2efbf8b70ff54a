"""Gathering routed input, so that steady traffic shares transactions as a backlog does.

1. An input waits for up to `GATHER`, and never past the time at which something of it is due.
2. A cancel, or a member that would keep a window open, must not lose a race through that wait. So what falls due on a
   key that gathered input will change waits for that input to be stored, for a short time.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

from jorel.core.effects import Control, Effects
from jorel.core.envelope import Envelope, time_of
from jorel.core.routing import Routed
from jorel.core.times import MILLISECOND
from jorel.core.windows.step import WindowsByVersion

GATHER = 100 * MILLISECOND
YIELDS_FOR = 200 * MILLISECOND  # past its due time, by rule 2

_ENOUGH_INPUTS = 1_000  # more would save nothing
_ENOUGH_BYTES = 1_000_000
_BACKLOG_MESSAGES, _BACKLOG_BYTES = 500, 500_000

InputFirst = Callable[[bytes | None, int], bool]
"""Takes a key and a due time, and says whether rule 2 holds that back."""


def never(key: bytes | None, due: int) -> bool:
    return False


def shows_backlog(batch: list[Envelope]) -> bool:
    """Whether a source's batch is so large that more must be waiting."""
    return len(batch) >= _BACKLOG_MESSAGES or sum([len(each.data) for each in batch]) >= _BACKLOG_BYTES


@dataclass(eq=False)
class Gathered:
    """Input that one transaction will store."""

    parts: list[Routed] = field(default_factory=list)
    size: int = 0
    names: set[str | bytes] = field(default_factory=set)  # its ordering keys, and the keys that its effects name
    _positions: set[bytes] = field(default_factory=set)
    _changed: set[bytes] = field(default_factory=set)

    def takes(self, part: Routed) -> bool:
        """Two copies of one input must not share a commit, which tells its inputs apart by their positions."""
        return self._positions.isdisjoint([each.position for each in part.inputs])

    def add(self, part: Routed, names: set[str | bytes]) -> None:
        self.parts.append(part)
        self.size += part.stored_bytes()
        self.names |= names
        if not self.is_enough:
            self._positions.update([each.position for each in part.inputs])
        if self._positions:  # or it has not waited at all
            self._changed.update(
                [each.key for each in part.effects.marks], [each.key for each in part.effects.arrivals]
            )

    @property
    def is_enough(self) -> bool:
        return self.size >= _ENOUGH_BYTES or sum([len(part.inputs) for part in self.parts]) >= _ENOUGH_INPUTS

    def may_change(self, key: bytes | None, due: int) -> bool:
        return key in self._changed and any(part.inputs[0].publish_time <= due for part in self.parts)

    def joined(self) -> Routed:
        if len(self.parts) == 1:
            return self.parts[0]
        whole = Routed([], Effects())
        for part in self.parts:
            whole.inputs += part.inputs
            whole.effects.add(part.effects)
            whole.dedup_ids |= part.dedup_ids
        whole.inputs.sort(key=lambda message: message.position)
        return whole


def first_due(effects: Effects, windows: WindowsByVersion) -> int | None:
    """The earliest time at which these effects ask for something to go out."""
    dues = [message.due for messages in effects.sends.values() for message in messages]
    dues += [time_of(mark.position) for mark in effects.marks if mark.control is Control.FLUSH]
    members = [arrival.member for arrival in effects.arrivals]
    dues += [member.message.due for member in members if windows[member.version].kind.timed_by_due]
    return min(dues, default=None)
