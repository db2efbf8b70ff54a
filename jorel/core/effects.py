"""What the core decides. Effects are plain data, which the store commits to Postgres and the simulator to memory."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from enum import StrEnum
from functools import partial
from typing import Any

from msgspec import Struct, field
from msgspec.structs import astuple

from jorel.core.destination import Destination
from jorel.core.envelope import Envelope, Reference
from jorel.core.key_state import Arrival
from jorel.core.message import Message


class Outcome(StrEnum):
    RECEIVED = "received"
    SENT = "sent"
    MERGED = "merged"
    SUPERSEDED = "superseded"
    CANCELLED = "cancelled"
    FILTERED = "filtered"
    EXPIRED = "expired"
    DUPLICATE = "duplicate"
    DEAD = "dead"
    CONTROL = "control"
    UNMATCHED_CONTROL = "unmatched-control"


class Control(StrEnum):
    CANCEL = "cancel"
    REPLACE = "replace"
    FLUSH = "flush"


class Mark(Reference):
    """A control, at its position on its key."""

    key: bytes
    control: Control


class Stage(StrEnum):
    """How far a dead letter got, which is where a replay picks it up."""

    INPUT = "input"
    MEMBER = "member"
    RESULT = "result"  # a window's output, where its members were already reduced
    REMOTE = "remote"  # a remote step's input
    OUTPUT = "output"
    DAMAGED = "damaged"  # a stored row that cannot be decoded, whose bytes are the body


class DeadLetter(Struct, array_like=True):
    envelope: Envelope
    reason: str
    route: str = ""
    stage: Stage = Stage.INPUT
    resume_at: str = ""  # the name of its window or remote step, or an output's destination
    cancelled: bool = False
    expired: bool = False

    @property
    def message(self) -> Message:
        return self.envelope.opened()


class KeyChange(Struct, gc=False):
    """A message goes on under another key. It is not an outcome, so it is in the keys' history and in no count."""

    route: str
    position: bytes
    due: int
    old: bytes | None
    new: bytes | None
    window: bytes = b""  # where it enters a window with a key of its own. `new` is then the key that the value names


Counted = Envelope | Reference

_lists: Callable[[], Any] = partial(defaultdict, list)
_counts: Callable[[], Any] = partial(defaultdict, int)  # a Counter is slow to make and to change


class Effects(Struct):
    sends: defaultdict[tuple[str, Destination], list[Envelope]] = field(default_factory=_lists)
    """By route and destination."""
    arrivals: list[Arrival] = []
    marks: list[Mark] = []
    dead: list[DeadLetter] = []
    outcomes: defaultdict[tuple[Outcome, str, str], list[Counted]] = field(default_factory=_lists)
    """By outcome, route, and a detail for the key's history."""
    windows_added: defaultdict[str, int] = field(default_factory=_counts)
    """By route, how the number of open windows changes."""
    members_added: defaultdict[str, int] = field(default_factory=_counts)
    """The same, for the members that they hold."""
    key_changes: list[KeyChange] = []

    def note(self, outcome: Outcome, route: str, messages: Iterable[Counted], detail: str = "") -> None:
        self.outcomes[outcome, route, detail] += messages

    def add(self, other: Effects) -> None:
        """Goes by the list of fields, so that a new one cannot be left out."""
        for own, added in zip(astuple(self), astuple(other), strict=True):
            if not added:
                continue
            if isinstance(added, list):
                own += added
            else:
                for group, each in added.items():
                    own[group] += each

    def copy(self) -> Effects:
        effects = Effects()
        effects.add(self)
        return effects

    def keys_named(self) -> set[bytes]:
        """The keys whose states decide what is stored."""
        keys = {arrival.key for arrival in self.arrivals}
        keys.update([mark.key for mark in self.marks])
        for messages in [*self.sends.values(), [letter.envelope for letter in self.dead]]:
            keys.update([message.key for message in messages if message.key])
        return keys

    def of_inputs(self, has: Callable[[bytes], bool]) -> Effects:
        """Those of the inputs whose positions pass the test. What an input yields keeps the input's position."""
        effects = self.copy()
        effects.arrivals = [each for each in self.arrivals if has(each.member.message.position)]
        effects.marks = [mark for mark in self.marks if has(mark.position)]
        effects.dead = [letter for letter in self.dead if has(letter.envelope.position)]
        effects.key_changes = [change for change in self.key_changes if has(change.position)]
        for bound_for, messages in self.sends.items():
            effects.sends[bound_for] = [each for each in messages if has(each.position)]
        for group, counted in self.outcomes.items():
            effects.outcomes[group] = [each for each in counted if has(each.position)]
        return effects

    def without(self, duplicates: Set[bytes]) -> Effects:
        """As if the inputs at these positions had had no effect."""
        if not duplicates:
            return self
        effects = self.of_inputs(lambda position: position not in duplicates)
        for (outcome, route, _), counted in self.outcomes.items():
            if outcome in (Outcome.RECEIVED, Outcome.CONTROL):
                effects.note(Outcome.DUPLICATE, route, [each for each in counted if each.position in duplicates])
        return effects
