"""The window step, and how a pane takes in a member. Arrival and the timer both go by what is here."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import cast

from jorel.core.draft import as_text
from jorel.core.expression import Expression
from jorel.core.limits import MAX_ATTRIBUTES, attribute_flaw
from jorel.core.message import AGGREGATION_ID, MESSAGE_TYPE, Message, digest, key_of
from jorel.core.plan import Plan
from jorel.core.steps.base import Step, StepFailed, run_steps
from jorel.core.steps.send import Send
from jorel.core.times import format_instant
from jorel.core.windows.debounce import Debounce
from jorel.core.windows.kind import Kind
from jorel.core.windows.model import Arrival, Member, Pane, Trigger
from jorel.core.windows.reducers import Last, Reducer

_FOR_EVER = 1 << 60


@dataclass(eq=False)
class Window(Step):
    pipeline: str
    name: str  # the route's name, and the window's place among the route's windows
    version: bytes  # of the route's whole config
    shape: bytes  # of what must be equal for a member to join a window that another config opened
    kind: Kind
    reducer: Reducer
    then: Sequence[Step]
    key: Expression | None = None  # by default, the message's own
    keyless_goes_alone: bool = False
    every: int | None = None
    periodically: int | None = None
    keeps: bool = False
    expands: bool = False  # a later step can make far more of an output than it takes in

    def __post_init__(self) -> None:
        plain = not (self.every or self.periodically)
        self.latest_only = plain and self.kind.timed_by_due and isinstance(self.reducer, Last)
        self.limited = bool(self.kind.limited or self.every or self.reducer.capacity)  # else it never fills or refuses
        simple = self.latest_only and not self.limited
        self.patience = (cast(Debounce, self.kind).max_wait or _FOR_EVER) if simple else None
        self.has_steps = not all(isinstance(step, Send) for step in self.then)  # other than sends

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        alone = []
        measure, slot, now = self.reducer.measure, self.kind.slot, plan.now
        for message in batch:
            value, size = measure(message)
            key, member = message.key, Member(message, self.version, now, message.publish_time, size, value)
            if self.key:
                member.label = self._label(self.key, message)
                key = digest(self.pipeline, self.name, member.label)
            if key:
                plan.arrivals.append(Arrival(key, slot(message, now, plan.replaying), member))
            elif self.keyless_goes_alone:
                alone.append(message if self.reducer.selects else self._alone(member))
            else:
                raise StepFailed(f"the message has no {AGGREGATION_ID}, and the window has no key of its own")
        run_steps(self.then, alone, plan)
        return []

    def open(self, member: Member, slot: int) -> Pane:
        message = member.message
        due, position, published = max(message.due, message.publish_time), message.position, message.publish_time
        return Pane(
            self.version,
            slot,
            position,
            position,
            member.start,
            published,
            due,
            due,
            due,
            member.arrived,
            label=member.label,
            patience=self.patience,
        )

    def add(self, pane: Pane, member: Member) -> None:
        message = member.message
        position, published = message.position, message.publish_time
        due = message.due if message.due > published else published
        if position >= pane.last:
            pane.last, pane.latest, pane.last_due = position, published, due
        elif position < pane.first:
            pane.first, pane.first_due = position, due
        if member.start < pane.start:
            pane.start = member.start
        if due > pane.max_due:
            pane.max_due = due
        if member.arrived < pane.opened:
            pane.opened = member.arrived
        if position < pane.flushed:
            pane.flushed = position  # that flush was meant for this one too
        pane.count += member.weight
        pane.held += member.weight
        pane.size += member.size
        if self.periodically and pane.tick is None:
            pane.tick = (member.arrived // self.periodically + 1) * self.periodically
        self.kind.set_alarm(pane)

    def filled(self, pane: Pane) -> Trigger | None:
        return self.kind.filled(pane) or (Trigger.EVERY if self.every and not pane.count % self.every else None)

    def refuses(self, pane: Pane, member: Member) -> Trigger | None:
        capacity = self.reducer.capacity
        if capacity and pane.held and pane.size + member.size >= capacity:
            return Trigger.MAX_BYTES
        return self.kind.refuses(pane, member)

    def stamped(self, output: Message, pane: Pane, trigger: Trigger, due: int) -> Message:
        key, added = output.key, {"jorel-count": str(pane.held), "jorel-trigger": str(trigger)}
        if pane.label and not self.reducer.selects:
            key = key_of(self.pipeline, output.attributes.get(MESSAGE_TYPE, ""), pane.label)
            added = {AGGREGATION_ID: pane.label, **added}
        if bounds := self.kind.bounds(pane):
            added["jorel-window-start"], added["jorel-window-end"] = map(format_instant, bounds)
        attributes = output.attributes | added
        while len(attributes) >= MAX_ATTRIBUTES and added:  # jorel-id comes first
            del attributes[added.popitem()[0]]
        stamped = Message(
            output.data, attributes, output.ordering_key, output.publish_time, output.position, due, key, None, due
        )
        if self.latest_only:
            named = self.shape + (pane.label.encode() or key or b"")
            stamped.series = int.from_bytes(blake2b(named, digest_size=8).digest(), signed=True)
        return stamped

    def _label(self, key: Expression, message: Message) -> str:
        value = key.of(message)
        if value in (None, "") or isinstance(value, dict | list):
            raise StepFailed(f"its key {key.source!r} is empty, or is not a single value")
        if flaw := attribute_flaw(AGGREGATION_ID, label := as_text(value)):
            raise StepFailed(f"its key {key.source!r} is too long: {flaw}")
        return label

    def _alone(self, member: Member) -> Message:
        pane = self.open(member, 0)
        self.add(pane, member)
        _, value = self.reducer.fold(None, [member])
        [output], _ = self.reducer.emit(member.message, value, Trigger.DUE)
        return self.stamped(output, pane, Trigger.DUE, member.message.due)


def next_alarm(pane: Pane) -> tuple[int | None, Trigger]:
    if pane.tick is not None and (pane.alarm is None or pane.tick < pane.alarm):
        return pane.tick, Trigger.PERIODICALLY
    return pane.alarm, pane.trigger


def next_flush(flushes: Sequence[bytes], after: bytes) -> bytes | None:
    index = bisect_right(flushes, after)
    return flushes[index] if index < len(flushes) else None
