"""One open window during a turn: reducing its members, emitting, and what a failure costs."""

from collections import defaultdict
from copy import copy
from dataclasses import dataclass

from msgspec.structs import replace

from jorel.core.message import Message
from jorel.core.plan import DeadLetter, Outcome, Plan, Stage
from jorel.core.steps.base import MAX_GROWTH, StepFailed, isolated, run_steps
from jorel.core.windows.model import Member, Pane, Trigger
from jorel.core.windows.window import Window

_NOTHING = Message(b"", {})
_ASKS_FOR_NOW = (Trigger.FLUSH, Trigger.EVERY, Trigger.PERIODICALLY)


@dataclass(slots=True)
class Firing:
    outputs: list[Message]
    members: list[Member]
    survivor: Message | None = None
    only_copy: bool = False  # the outputs stand for members that are no longer stored
    failed: bool = False


class Firings:
    """Runs the steps after each window, on all of a turn's outputs as one batch."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.full = False  # the turn has made as much as memory should hold, and the next one must go on
        self._growth = 0
        self._pending: dict[Window, list[Firing]] = defaultdict(list)

    def add(self, step: Window, firing: Firing) -> None:
        if not step.expands:
            return self._pending[step].append(firing)
        self.plan.growth = 0
        self._release(step, [firing])
        self._growth += self.plan.growth
        self.full = self._growth > MAX_GROWTH
        return None

    def release(self) -> None:
        while self._pending:
            self._release(step := next(iter(self._pending)), self._pending.pop(step))

    def bury(self, step: Window, firing: Firing, failure: StepFailed) -> list[Message]:
        firing.failed, failure.step = True, failure.step or step.label
        stage = Stage.RESULT if firing.only_copy else Stage.MEMBER
        messages = firing.outputs if firing.only_copy else [member.message for member in firing.members]
        self.plan.dead += [DeadLetter(message, str(failure), step.route, stage, step.name) for message in messages]
        return []

    def _release(self, step: Window, firings: list[Firing]) -> None:
        def run(some: list[Firing], plan: Plan) -> list[Message]:
            plan.growth = 0  # a turn cannot be halved, so each try is limited by itself
            run_steps(step.then, [output for firing in some for output in firing.outputs], plan)
            plan.outcomes[Outcome.SUPERSEDED if step.reducer.selects else Outcome.MERGED, step.route] += [
                member.message for firing in some for member in firing.members if member.message is not firing.survivor
            ]
            return []

        isolated(run, firings, self.plan, lambda firing, failure: self.bury(step, firing, failure))


class Accumulator:
    def __init__(self, step: Window, pane: Pane, firings: Firings, summary: Member | None = None) -> None:
        self.step, self.pane, self._firings = step, copy(pane) if summary else pane, firings
        self.unreduced: list[Member] = []
        self._summary = summary

    def members(self) -> list[Member]:
        return [self._summary, *self.unreduced] if self._summary else self.unreduced

    def add(self, member: Member) -> None:
        self.step.add(self.pane, member)
        self.unreduced.append(member)
        if self.step.reducer.streams:
            self.reduce()

    def reduce(self) -> None:
        """Folds the members into the summary without firing, after which a cancel no longer reaches them singly."""
        before = self._carrier()
        outputs, carrier, value = self._fold()
        outputs = [self.step.stamped(output, self.pane, Trigger.MESSAGE, self._due(output.due)) for output in outputs]
        members = [*self._displaced(before, carrier), *self.unreduced]
        self._keep_if_sent(Firing(outputs, members, carrier), carrier, value)

    def fire(self, trigger: Trigger, at: int) -> bool:
        """Returns whether the window stays open."""
        step, pane = self.step, self.pane
        ends = step.kind.ends(pane, trigger)
        if pane.held:
            # An aggregate that is full must start again, whatever on-trigger says.
            self._emit(trigger, at, keeps=step.keeps and not ends and trigger is not Trigger.MAX_BYTES)
        if ends or (not pane.held and step.kind.forgets() and not pane.count % (step.every or 1)):
            return False
        pane.tick = None
        pane.fired = pane.fired or trigger is pane.trigger
        step.kind.set_alarm(pane)
        self._summarize(self._carrier() or _NOTHING, self._summary.value if self._summary else None)
        return True

    def _emit(self, trigger: Trigger, at: int, keeps: bool) -> None:
        step, pane, before = self.step, self.pane, self._carrier()
        _, carrier, value = self._fold()
        firing = Firing([], self.unreduced, only_copy=before is not None and not keeps)
        if not step.keeps:
            firing.members = [*self._displaced(before, carrier), *self.unreduced]
        try:
            if carrier and step.kind.emits(pane):
                outputs, value = step.reducer.emit(carrier, value, trigger)
                due = at if trigger in _ASKS_FOR_NOW else self._due(at)
                firing.outputs, firing.survivor = [step.stamped(each, pane, trigger, due) for each in outputs], carrier
        except StepFailed as failure:
            if carrier and firing.only_copy:
                firing.outputs = [replace(carrier, data=step.reducer.dump(value))]
            self._firings.bury(step, firing, failure)
        if keeps:
            return self._keep_if_sent(firing, carrier, value)
        if not firing.failed:
            self._firings.add(step, firing)
        self.unreduced, self._summary = [], None
        pane.held = pane.size = pane.max_due = 0
        return None

    def _keep_if_sent(self, firing: Firing, carrier: Message | None, value: object) -> None:
        """Members that become dead letters must stay out of the accumulator, or a replay would count them twice."""
        if not firing.failed:
            self._firings.add(self.step, firing)
            self._firings.release()
        if firing.failed:
            self._forget(self.unreduced)
            carrier, value = self._carrier(), self._summary.value if self._summary else None
        elif value is None and self.step.reducer.owns_reset:
            carrier, self.pane.held, self.pane.size = None, 0, 0
        self.unreduced = []
        self._summarize(carrier or _NOTHING, value)

    def _fold(self) -> tuple[list[Message], Message | None, object]:
        """The accumulator with the unreduced members in it. One that the reducer fails on is a dead letter alone."""
        reducer = self.step.reducer
        outputs: list[Message] = []
        value = self._summary.value if self._summary else None
        if self.unreduced:
            try:
                outputs, value = reducer.fold(value, self.unreduced)
            except StepFailed:
                members, self.unreduced = self.unreduced, []
                for member in members:
                    try:
                        outputs, value = reducer.fold(value, [member])
                        self.unreduced.append(member)
                    except StepFailed as failure:
                        self._firings.bury(self.step, Firing([], [member]), failure)
                        self._forget([member])
        messages = [member.message for member in self.unreduced]
        if before := self._carrier():
            messages.insert(0, before)
        return outputs, reducer.carrier(messages) if messages else None, value

    def _carrier(self) -> Message | None:
        summary = self._summary
        return summary.message if summary and summary.pane and summary.pane.held else None

    def _displaced(self, before: Message | None, carrier: Message | None) -> list[Member]:
        """The survivor so far, if a later member has just taken its place."""
        lost = self.step.reducer.selects and before is not None and before is not carrier
        return [self._summary] if lost and self._summary and not self.step.keeps else []

    def _summarize(self, carrier: Message, value: object) -> None:
        self._summary = Member(
            carrier, self.pane.version, self.pane.opened, self.pane.start, 0, value, 0, copy(self.pane)
        )

    def _forget(self, members: list[Member]) -> None:
        self.pane.held -= sum(member.weight for member in members)
        self.pane.size -= sum(member.size for member in members)

    def _due(self, at: int) -> int:
        return at if self.step.kind.timed_by_due else max(at, self.pane.max_due)
