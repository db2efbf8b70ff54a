"""Steps that drop messages or change their parts: filter, set and delete."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from jorel.core.draft import Draft, Path, as_json
from jorel.core.expression import Expression
from jorel.core.message import AGGREGATION_ID, KEY_PREFIX_BYTES, MESSAGE_TYPE, Message, key_of
from jorel.core.plan import Outcome, Plan
from jorel.core.steps.base import Step, StepFailed, spend


@dataclass
class Filter(Step):
    keeps: Expression

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        kept: list[Message] = []
        dropped = plan.outcomes[Outcome.FILTERED, self.route]
        for message in batch:
            (kept if self.keeps.holds(message) else dropped).append(message)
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

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        passed = []
        for message in batch:
            draft = Draft(message)
            for path, value_in in self._values:
                draft.set(path, value_in(draft))
            result = draft.finished()
            spend(plan, len(result.data) - len(message.data))
            if self._rekeys:
                result.key = self._key(message, result.attributes[AGGREGATION_ID])
            passed.append(result)
        return passed

    def _key(self, message: Message, aggregation_id: str) -> bytes | None:
        """The type stays the one that the publisher gave, so that its controls can still name the message."""
        given = message.key[KEY_PREFIX_BYTES:].decode() if message.key else message.attributes.get(MESSAGE_TYPE, "")
        return key_of(self.pipeline, given, aggregation_id) if aggregation_id else None


def _value_for(path: Path, expression: Expression) -> Callable[[Draft], Any]:
    """A constant for the body is encoded once. One that has no JSON form fails for each message instead."""
    if expression.is_constant and path.root == "data":
        with suppress(StepFailed):
            constant = as_json(expression.value(Draft(Message(b""))))
            return lambda _: constant
    return expression.value


@dataclass
class Delete(Step):
    paths: Sequence[Path]

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        drafts = map(Draft, batch)
        return [self._without(draft) for draft in drafts]

    def _without(self, draft: Draft) -> Message:
        for path in self.paths:
            draft.delete(path)
        return draft.finished()
