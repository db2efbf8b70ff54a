"""The window step: which key and period a message belongs to, and how a window's output is labelled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from jorel.core.effects import KeyChange
from jorel.core.envelope import Envelope, digest, hashed_number, key_of, position
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.key_state import Arrival, Member, OpenWindow, Trigger
from jorel.core.limits import MAX_ATTRIBUTES
from jorel.core.message import AGGREGATION_ID, COUNT, MESSAGE_TYPE
from jorel.core.steps.base import Step, StepContext, run_steps
from jorel.core.steps.send import Send
from jorel.core.times import format_instant
from jorel.core.windows.kind import Kind
from jorel.core.windows.plugin import PluginReducer
from jorel.core.windows.reducers import Last, Reducer
from jorel.core.windows.until import MAX_BYTES, MAX_MEMBERS, Until

_ASKS_FOR_NOW = (Trigger.FLUSH, Trigger.UNTIL, Trigger.EVERY, Trigger.PERIODICALLY)
_MESSAGE = Trigger.MESSAGE  # looking up an enum's member is slow, and this is needed for every output


@dataclass(eq=False)
class WindowStep(Step):
    pipeline: str
    name: str  # the route's name, and the window's number among the route's windows
    version: bytes  # a hash of the route's whole config, and that number
    grouping: bytes  # a hash of what must be equal for a member to join a window that another config opened
    kind: Kind
    reducer: Reducer
    then: Sequence[Step]
    key: Expression | None = None  # by default, the message's own
    keyless_goes_alone: bool = False
    every: int | None = None
    periodically: int | None = None
    keeps: bool = False
    until: Until | None = None
    expands: bool = False  # a later step can make far more of an output than it takes in

    def __post_init__(self) -> None:
        plain = not (self.every or self.periodically)
        self.latest_only = plain and self.kind.timed_by_due and isinstance(self.reducer, Last)
        self.limited = bool(self.kind.limited or self.every or self.reducer.capacity)  # else it never fills or refuses
        runs_code = isinstance(self.reducer, PluginReducer) or self.until is not None
        self.may_block = runs_code or not all(map(_is_quick, self.then))

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        alone, arrivals = [], context.effects.arrivals
        measure, period_of, now = self.reducer.measure, self.kind.period_of, context.now
        for message in batch:
            value, size = measure(message)
            key, member = message.key, Member(message, self.version, now, message.publish_time, size, value)
            if self.key:
                member.key_text = self._key_text(self.key, message)
                key, named = own_key(self.pipeline, self.name, member.key_text), self._named(message, member.key_text)
                change = KeyChange(self.route, message.position, message.due, message.key, named, key)
                context.effects.key_changes.append(change)
            if key:
                arrivals.append(Arrival(key, period_of(message, now, context.replaying), member))
            elif self.keyless_goes_alone:
                alone.append(message if self.reducer.selects else self._alone(member))
            else:
                raise StepFailed(f"the message has no {AGGREGATION_ID}, and the window has no key of its own")
        run_steps(self.then, alone, context)
        return []

    def open(self, member: Member, period: int) -> OpenWindow:
        """A window that holds only this member."""
        window = OpenWindow.for_first(member, self.version, period)
        if self.periodically:
            window.tick = _tick_after(member.arrived, self.periodically)
        self.kind.set_fire_time(window)
        return window

    def add(self, window: OpenWindow, member: Member) -> None:
        window.add(member)
        if self.periodically and window.tick is None:
            window.tick = _tick_after(member.arrived, self.periodically)
        self.kind.set_fire_time(window)

    def filled(self, window: OpenWindow) -> Trigger | None:
        """The trigger that the window's latest member sets off."""
        if trigger := self.kind.filled(window):
            return trigger
        if self.until and (window.held >= MAX_MEMBERS or window.size >= MAX_BYTES):
            return Trigger.MAX_COUNT if window.held >= MAX_MEMBERS else Trigger.MAX_BYTES
        return Trigger.EVERY if self.every and not window.count % self.every else None

    def refuses(self, window: OpenWindow, member: Member) -> Trigger | None:
        """The trigger that must fire before this member can be added."""
        capacity = self.reducer.capacity
        if capacity and window.held and window.size + member.size >= capacity:
            return Trigger.MAX_BYTES
        return self.kind.refuses(window, member)

    def output(self, reduced: Envelope, window: OpenWindow, trigger: Trigger, at: int, cancelled: bytes) -> Envelope:
        """What goes on when the window fires. `cancelled` is the latest cancel that the window has obeyed."""
        key, added = reduced.key, {COUNT: str(window.held), "jorel-trigger": str(trigger)}
        if window.key_text and not self.reducer.selects:
            key = self._named(reduced, window.key_text)
            added = {AGGREGATION_ID: window.key_text, **added}
        if bounds := self.kind.bounds(window):
            added["jorel-window-start"], added["jorel-window-end"] = map(format_instant, bounds)
        attributes = reduced.attributes | added
        while len(attributes) >= MAX_ATTRIBUTES and added:  # jorel-id comes first
            del attributes[added.popitem()[0]]
        due = at if self.kind.timed_by_due or trigger in _ASKS_FOR_NOW else max(at, window.max_due)
        published = reduced.publish_time
        output = Envelope(reduced.data, attributes, reduced.ordering_key, published, reduced.position, due, key)
        output.delay_from, output.flushed = due, window.flushed
        output.fired = published if trigger is _MESSAGE else at
        # No control reaches a window that has a key of its own, so none from before the firing reaches its output.
        if (exempt := position(output.fired) if self.key else cancelled) > output.position:
            output.exempt = exempt
        if self.latest_only:
            output.series = hashed_number(self.grouping + (window.key_text.encode() or key or b""))
        return output

    def _named(self, message: Envelope, key_text: str) -> bytes:
        """The key of a message whose id is the value of this window's key."""
        return key_of(self.pipeline, message.attributes.get(MESSAGE_TYPE, ""), key_text)

    def _key_text(self, key: Expression, message: Envelope) -> str:
        return key.text_for(message, "its key")

    def _alone(self, member: Member) -> Envelope:
        window = self.open(member, 0)
        _, value = self.reducer.fold(None, [member])
        [reduced], _ = self.reducer.emit(member.message, value, Trigger.DUE)
        return self.output(reduced, window, Trigger.DUE, member.message.due, b"")


def own_key(pipeline: str, step_name: str, key_text: str) -> bytes:
    """Where the members of a window with a `key` setting wait."""
    return digest(pipeline, step_name, key_text)


def _is_quick(step: Step) -> bool:
    return isinstance(step, Send) and not step.rate_limit_by


def _tick_after(time: int, interval: int) -> int:
    return (time // interval + 1) * interval


WindowsByVersion = Mapping[bytes, WindowStep]
