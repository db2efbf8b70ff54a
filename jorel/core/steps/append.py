"""The commonest `set`: new top-level fields, from constants and from other top-level fields.

They are written onto the end of the body's bytes, so nothing else in it is built or encoded again.
"""

from collections.abc import Callable, Sequence

import msgspec
from msgspec import Raw
from msgspec.structs import astuple

from jorel.core.body import SHALLOW_BYTES, checked_json
from jorel.core.draft import Path, as_json
from jorel.core.expression import Expression
from jorel.core.message import Message
from jorel.core.steps.base import StepFailed


class Append:
    def __init__(self, assignments: Sequence[tuple[Path, Expression]]) -> None:
        """Raises ValueError or StepFailed for assignments of any other kind."""
        targets = [_field(path) for path, _ in assignments]
        sources = [_field(expression.path) for _, expression in assignments if not expression.is_constant]
        names = {f"field{number}": name for number, name in enumerate([*sources, *targets])}
        fields = [(field, Raw) if name in sources else (field, Raw, Raw()) for field, name in names.items()]
        # This refuses a name that comes twice, as where one value uses another.
        found = msgspec.defstruct("Found", fields, rename=names, gc=False)
        self._find = msgspec.json.Decoder(found).decode
        self._sources = len(sources)
        added = [
            _literal(name) + b":" + (_literal(expression.of(Message(b""))) if expression.is_constant else b"%b")
            for name, (_, expression) in zip(targets, assignments, strict=True)
        ]
        self._ending = b"," + b",".join(added) + b"}"

    def run(self, batch: list[Message], otherwise: Callable[[Message], Message]) -> list[Message]:
        """`otherwise` takes a message that has one of the fields already, lacks a source, or is not a JSON object."""
        passed = []
        find, sources, ending = self._find, self._sources, self._ending
        for message in batch:
            data = message.data
            try:
                found = astuple(
                    find(data) if len(data) <= SHALLOW_BYTES and data.isascii() else checked_json(data, find)
                )
            except (ValueError, RecursionError, StepFailed):
                found = None
            if not found or any(found[sources:]) or (start := data.rstrip()[:-1].rstrip())[-1] == _OPENING:
                passed.append(otherwise(message))
            else:
                result = message.__copy__()  # type: ignore[attr-defined]
                result.data = start + ending % found[:sources]
                passed.append(result)
        return passed


_OPENING = ord("{")  # last before the closing brace only in an empty object


def _field(path: Path | None) -> str:
    if not path or path.root != "data" or len(path.parts) != 1 or not isinstance(path.parts[0], str):
        raise ValueError("not a top-level field")
    return path.parts[0]


def _literal(value: object) -> bytes:
    return bytes(as_json(value)).replace(b"%", b"%%")
