"""One open window during a turn of the timer: reducing its members, emitting, and what a failure costs."""

from collections import defaultdict
from copy import copy

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.effects import DeadLetter, Outcome, Stage
from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.key_state import Member, OpenWindow, Trigger
from jorel.core.steps.base import MAX_GROWTH, StepContext, isolated, run_steps
from jorel.core.windows.step import WindowStep


class Firing(Struct, gc=False):
    outputs: list[Envelope]
    members: list[Member]
    survivor: Envelope | None = None
    only_copy: bool = False  # the outputs stand for members that are no longer stored
    failed: bool = False


class Firings:
    """Runs the steps after each window, on all of a turn's outputs as one batch."""

    def __init__(self, context: StepContext) -> None:
        self.context = context
        self.full = False  # the turn has made as much as memory should hold, and the next one must go on
        self._growth = 0
        self._pending: dict[WindowStep, list[Firing]] = defaultdict(list)

    def add(self, step: WindowStep, firing: Firing) -> None:
        if not step.expands:
            return self._pending[step].append(firing)
        self.context.growth = 0
        self._release(step, [firing])
        self._growth += self.context.growth
        self.full = self._growth > MAX_GROWTH
        return None

    def release(self) -> None:
        while self._pending:
            self._release(step := next(iter(self._pending)), self._pending.pop(step))

    def fail(self, step: WindowStep, firing: Firing, failure: StepFailed) -> list[Envelope]:
        firing.failed, failure.step = True, failure.step or step.label
        stage = Stage.RESULT if firing.only_copy else Stage.MEMBER
        messages = firing.outputs if firing.only_copy else [member.message for member in firing.members]
        self.context.effects.dead += [DeadLetter(each, str(failure), step.route, stage, step.name) for each in messages]
        return []

    def _release(self, step: WindowStep, firings: list[Firing]) -> None:
        def run(some: list[Firing], context: StepContext) -> list[Envelope]:
            context.growth = 0  # a turn cannot be halved, so each try is limited by itself
            run_steps(step.then, [output for firing in some for output in firing.outputs], context)
            ended = [each.message for firing in some for each in firing.members if each.message is not firing.survivor]
            context.effects.note(Outcome.SUPERSEDED if step.reducer.selects else Outcome.MERGED, step.route, ended)
            return []

        self.context.route = step.route
        isolated(run, firings, self.context, lambda firing, failure: self.fail(step, firing, failure))


class Accumulator(Struct, gc=False):
    """What has been reduced is a template and a value. An output is the template, with a body made from the value."""

    step: WindowStep
    window: OpenWindow
    cancelled: bytes
    firings: Firings
    latest: Envelope  # names the window while it holds nothing
    unreduced: list[Member]
    # What has been reduced, and the member that stores it.
    template: Envelope | None = None
    value: object = None
    summary: Member | None = None

    @classmethod
    def resumed(cls, step: WindowStep, summary: Member, cancelled: bytes, firings: Firings) -> Accumulator:
        assert summary.summary_of
        accumulator = cls(step, copy(summary.summary_of), cancelled, firings, summary.message, [])
        accumulator._go_on_from(summary)
        return accumulator

    def members(self) -> list[Member]:
        return [self.summary, *self.unreduced] if self.summary else self.unreduced

    def add(self, member: Member) -> None:
        self.step.add(self.window, member)
        self.unreduced.append(member)
        self.latest = member.message

    def reduce(self) -> None:
        """Folds the members into the summary without firing, after which a cancel no longer reaches them singly."""
        before = self.template
        emitted, template, value = self._fold()
        outputs = [self.step.output(each, self.window, Trigger.MESSAGE, each.due, self.cancelled) for each in emitted]
        members = [*self._displaced(before, template), *self.unreduced]
        self._keep_if_sent(Firing(outputs, members, template), template, value)

    def fire(self, trigger: Trigger, at: int) -> bool:
        """Returns whether the window stays open."""
        step, window = self.step, self.window
        ends = step.kind.ends(window, Trigger.FLUSH if trigger is Trigger.UNTIL else trigger)
        if window.held:
            # An aggregate that is full must start again, whatever on-trigger says.
            self._emit(trigger, at, keeps=step.keeps and not ends and trigger is not Trigger.MAX_BYTES)
        if ends or (not window.held and step.kind.forgets() and not window.count % (step.every or 1)):
            return False
        window.tick = None
        window.has_fired = window.has_fired or trigger is window.trigger
        step.kind.set_fire_time(window)
        self._summarize(self.template, self.value)
        return True

    def _emit(self, trigger: Trigger, at: int, keeps: bool) -> None:
        step, window, before = self.step, self.window, self.template
        _, template, value = self._fold()
        firing = Firing([], self.unreduced)
        if before:
            firing.only_copy = not keeps
            firing.members = [*self._displaced(before, template), *self.unreduced]
        try:
            if template and step.kind.emits(window):
                emitted, value = step.reducer.emit(template, value, trigger)
                for each in emitted:
                    firing.outputs.append(step.output(each, window, trigger, at, self.cancelled))
                firing.survivor = template
        except StepFailed as failure:
            if template and firing.only_copy:
                firing.outputs = [replace(template, data=step.reducer.dump(value))]
            self.firings.fail(step, firing, failure)
        if keeps:
            return self._keep_if_sent(firing, template, value)
        if not firing.failed:
            self.firings.add(step, firing)
        self.unreduced = []
        self.template = self.value = self.summary = None
        return window.reset()

    def _keep_if_sent(self, firing: Firing, template: Envelope | None, value: object) -> None:
        """Members that become dead letters must stay out of the summary, or a replay would count them twice."""
        if not firing.failed:
            self.firings.add(self.step, firing)
            self.firings.release()
        if firing.failed:
            self.window.forget(self.unreduced)
            template, value = self.template, self.value
        elif value is None and self.step.reducer.owns_reset:
            template = None
            self.window.reset()
        self.unreduced = []
        self._summarize(template, value)

    def _fold(self) -> tuple[list[Envelope], Envelope | None, object]:
        """What to emit at once, the template and the value. A member that the reducer fails on is a dead letter."""
        reducer, value = self.step.reducer, self.value
        emitted: list[Envelope] = []
        if self.unreduced:
            try:
                emitted, value = reducer.fold(value, self.unreduced)
            except StepFailed:
                members, self.unreduced = self.unreduced, []
                for member in members:
                    try:
                        emitted, value = reducer.fold(value, [member])
                        self.unreduced.append(member)
                    except StepFailed as failure:
                        self.firings.fail(self.step, Firing([], [member]), failure)
                        self.window.forget([member])
        messages = [self.template] if self.template else []
        for member in self.unreduced:
            messages.append(member.message)
        return emitted, reducer.template(messages) if messages else None, value

    def _displaced(self, before: Envelope | None, template: Envelope | None) -> list[Member]:
        """The survivor so far, if a later member has just taken its place."""
        lost = self.step.reducer.selects and before is not None and before is not template
        return [self.summary] if lost and self.summary and not self.step.keeps else []

    def _summarize(self, template: Envelope | None, value: object) -> None:
        window, message = copy(self.window), template or replace(self.latest, data=b"")
        summary = Member(
            message, window.version, window.opened, window.first_published, 0, value, weight=0, summary_of=window
        )
        self._go_on_from(summary)

    def _go_on_from(self, summary: Member) -> None:
        self.template = summary.message if self.window.held else None
        self.value, self.summary = summary.value, summary
