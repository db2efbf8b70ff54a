"""What the core decides. A plan is plain data: the store applies it to Postgres, and the simulator in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Set
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING

from msgspec import Struct

from jorel.core.message import Message

if TYPE_CHECKING:
    from jorel.core.windows.model import Arrival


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


class Stage(StrEnum):
    """How far a dead letter got, which is where a replay picks it up."""

    INPUT = "input"
    MEMBER = "member"
    RESULT = "result"  # a window's output, where its members were already reduced
    REMOTE = "remote"  # a remote step's input
    OUTPUT = "output"


class Destination(Struct, frozen=True):
    route: str
    topic: str


class DeadLetter(Struct):
    message: Message
    reason: str
    route: str = ""
    stage: Stage = Stage.INPUT
    place: str = ""  # a member's or a result's window, a remote step, or an output's topic
    cancelled: bool = False
    expired: bool = False


class StepTrace(Struct):
    route: str
    step: str
    given: list[Message]
    passed: list[Message]


@dataclass(slots=True)
class Plan:
    now: int
    replaying: bool = False
    divisible: bool = False  # whether its batch can be halved when it outgrows the limit
    growth: int = 0  # bytes that steps have added
    trace: list[StepTrace] | None = None  # a list here records what each step did
    sends: defaultdict[Destination, list[Message]] = field(default_factory=lambda: defaultdict(list))
    arrivals: list[Arrival] = field(default_factory=list)
    controls: list[tuple[Control, Message]] = field(default_factory=list)
    dead: list[DeadLetter] = field(default_factory=list)
    outcomes: defaultdict[tuple[Outcome, str], list[Message]] = field(default_factory=lambda: defaultdict(list))
    # By route: how the number of open windows has changed, and of the members that they hold.
    windows_added: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    members_added: defaultdict[str, int] = field(default_factory=lambda: defaultdict(int))
    dedup_ids: dict[bytes, bytes] = field(default_factory=dict)  # by the position of the input that claims one

    def draft(self) -> Plan:
        """An empty plan for work that may yet fail, to `adopt` if it does not."""
        return Plan(self.now, self.replaying, self.divisible, self.growth, None if self.trace is None else [])

    def adopt(self, draft: Plan) -> None:
        for destination, messages in draft.sends.items():
            self.sends[destination] += messages
        for outcome, messages in draft.outcomes.items():
            self.outcomes[outcome] += messages
        self.arrivals += draft.arrivals
        self.controls += draft.controls
        self.dead += draft.dead
        self.growth = draft.growth
        if self.trace is not None and draft.trace:
            self.trace += draft.trace

    def without(self, duplicates: Set[bytes]) -> Plan:
        """A copy in which the inputs at these positions have no effect. What an input yields keeps its position."""
        plan = self.draft()
        plan.adopt(self)
        if not duplicates:
            return plan
        for (outcome, route), messages in self.outcomes.items():
            if outcome in (Outcome.RECEIVED, Outcome.CONTROL):
                plan.outcomes[Outcome.DUPLICATE, route] += [m for m in messages if m.position in duplicates]
        for messages in plan._effects():
            messages[:] = [message for message in messages if message.position not in duplicates]
        plan.arrivals = [each for each in plan.arrivals if each.member.message.position not in duplicates]
        plan.controls = [each for each in plan.controls if each[1].position not in duplicates]
        plan.dead = [letter for letter in plan.dead if letter.message.position not in duplicates]
        return plan

    def _effects(self) -> Iterator[list[Message]]:
        yield from self.sends.values()
        yield from (messages for (outcome, _), messages in self.outcomes.items() if outcome != Outcome.DUPLICATE)
