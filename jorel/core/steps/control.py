"""Flow of control: switch, try, for-each and fail."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter, itemgetter

from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.body import checked_json
from jorel.core.expressions.editor import MessageEditor, Path
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.limits import shortened
from jorel.core.steps.base import Step, StepContext, isolated, run_steps
from jorel.core.steps.split import elements

ERROR = "jorel-error"


@dataclass
class Switch(Step):
    """A message takes the first case that holds, and then goes on. One that matches no case goes on as it is."""

    cases: Sequence[tuple[Expression | None, Sequence[Step]]]

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        chosen = [(self._case_of(message), message) for message in batch]
        # Each case gets one batch, unless positions could not restore the order: an array's elements share theirs.
        if len({message.position for message in batch}) == len(batch):
            chosen.sort(key=itemgetter(0))
        passed = []
        for case, run in groupby(chosen, itemgetter(0)):
            steps = self.cases[case][1] if case < len(self.cases) else []
            passed += run_steps(steps, [message for _, message in run], context)
        return sorted(passed, key=attrgetter("position"))

    def _case_of(self, message: Envelope) -> int:
        for case, (when, _) in enumerate(self.cases):
            if when is None or when.holds(message):
                return case
        return len(self.cases)


@dataclass
class Try(Step):
    """A message that fails takes the `catch` steps instead, as it came in, with none of the failed steps' effects."""

    steps: Sequence[Step]
    catch: Sequence[Step]

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        def caught(message: Envelope, failure: StepFailed) -> list[Envelope]:
            if self.catch:
                message = replace(message, attributes={**message.attributes, ERROR: shortened(str(failure))})
            return run_steps(self.catch, [message], context)

        return isolated(partial(run_steps, self.steps), batch, context, caught)


@dataclass
class ForEach(Step):
    """Runs steps on each element of an array as if it were a body, and puts what comes out back in the array."""

    path: Path
    steps: Sequence[Step]

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        passed = []
        for message in batch:
            editor = MessageEditor(message)
            results = run_steps(
                self.steps, elements(message, editor.get(self.path), self.path.source, context), context
            )
            editor.set(self.path, [checked_json(result.data) for result in results])
            passed.append(editor.finished())
        return passed


@dataclass
class Fail(Step):
    reason: str

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        raise StepFailed(self.reason)
