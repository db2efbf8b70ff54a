"""Steps that drop messages or change their parts: filter, set and delete."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Raw

from jorel.core.body import as_object, checked_json, to_json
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
        copies = [_as_copy(path, expression) for path, expression in self.assignments]
        self._copies = [copy for copy in copies if copy] if all(copies) else None

    def run(self, batch: list[Message], plan: Plan) -> list[Message]:
        if self._copies:
            try:
                return self._copy_fields(batch, self._copies)
            except (KeyError, StepFailed):
                pass  # the general way names the cause
        passed = []
        for message in batch:
            draft = Draft(message)
            for path, expression in self.assignments:
                draft.set(path, expression.value(draft))
            passed.append(result := draft.finished())
            spend(plan, len(result.data) - len(message.data))
            if self._rekeys:
                result.key = self._key(message, result.attributes[AGGREGATION_ID])
        return passed

    def _copy_fields(self, batch: list[Message], copies: list[tuple[str, str | None, Raw]]) -> list[Message]:
        """The commonest edit, at a third of the cost: top-level fields from constants and from each other."""
        passed = []
        for message in batch:
            fields = checked_json(message.data, as_object)
            for name, source, constant in copies:
                fields[name] = constant if source is None else fields[source]
            result = message.__copy__()  # type: ignore[attr-defined]
            result.data = to_json(fields)
            passed.append(result)
        return passed

    def _key(self, message: Message, aggregation_id: str) -> bytes | None:
        """The type stays the one that the publisher gave, so that its controls can still name the message."""
        given = message.key[KEY_PREFIX_BYTES:].decode() if message.key else message.attributes.get(MESSAGE_TYPE, "")
        return key_of(self.pipeline, given, aggregation_id) if aggregation_id else None


def _as_copy(path: Path, expression: Expression) -> tuple[str, str | None, Raw] | None:
    if (name := _field(path)) is None:
        return None
    if expression.is_constant:
        try:
            return name, None, as_json(expression.of(Message(b"", {})))
        except StepFailed:
            return None
    source = _field(expression.path) if expression.path else None
    return None if source is None else (name, source, Raw())


def _field(path: Path) -> str | None:
    return path.parts[0] if path.root == "data" and len(path.parts) == 1 and isinstance(path.parts[0], str) else None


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
