"""Steps that drop messages or change their parts: filter, set and delete."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jorel.core.effects import KeyChange, Outcome
from jorel.core.envelope import Envelope, key_of, position, type_of
from jorel.core.expressions.editor import MessageEditor, Path, as_json
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.message import AGGREGATION_ID, MESSAGE_TYPE
from jorel.core.steps.base import Step, StepContext


@dataclass
class Filter(Step):
    keeps: Expression

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        kept: list[Envelope] = []
        dropped: list[Envelope] = []
        for message in batch:
            (kept if self.keeps.holds(message) else dropped).append(message)
        context.effects.note(Outcome.FILTERED, self.route, dropped)
        return kept


@dataclass
class Set(Step):
    """Assigns in order, so that a later value can use an earlier one."""

    assignments: Sequence[tuple[Path, Expression]]
    pipeline: str

    def __post_init__(self) -> None:
        self._rekeys = any(
            path.root == "attributes" and path.parts == (AGGREGATION_ID,) for path, _ in self.assignments
        )
        self._values = [(path, _value_for(path, expression)) for path, expression in self.assignments]

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        passed = []
        for message in batch:
            editor = MessageEditor(message)
            for path, value_in in self._values:
                editor.set(path, value_in(editor))
            result = editor.finished()
            context.spend(len(result.data) - len(message.data))
            if self._rekeys:
                self._rekey(result, message)
                if result.key != message.key:
                    change = KeyChange(self.route, result.position, result.due, message.key, result.key)
                    context.effects.key_changes.append(change)
            passed.append(result)
        return passed

    def _rekey(self, message: Envelope, before: Envelope) -> None:
        """The type stays the one that the publisher gave, so that its controls can still name the message."""
        given = type_of(before.key) if before.key else before.attributes.get(MESSAGE_TYPE, "")
        name = message.attributes[AGGREGATION_ID]
        key = key_of(self.pipeline, given, name) if name else None
        if message.fired and key != message.key:
            # Its window waited on another key, so controls from before the firing were not meant for it.
            message.exempt, message.flushed = position(message.fired), b""
        message.key = key


def _value_for(path: Path, expression: Expression) -> Callable[[MessageEditor], Any]:
    """A constant for the body is encoded once. One that has no JSON form fails for each message instead."""
    if expression.is_constant and path.root == "data":
        with suppress(StepFailed):
            constant = as_json(expression.constant)
            return lambda _: constant
    return expression.value


@dataclass
class Delete(Step):
    paths: Sequence[Path]

    def run(self, batch: list[Envelope], context: StepContext) -> list[Envelope]:
        editors = map(MessageEditor, batch)
        return [self._without(editor) for editor in editors]

    def _without(self, editor: MessageEditor) -> Envelope:
        for path in self.paths:
            editor.delete(path)
        return editor.finished()
