"""Reducers whose result is a number. Values are kept as decimal text, so sums are exact."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Context, Decimal, InvalidOperation
from functools import reduce
from typing import Any, Literal

from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.editor import MessageEditor, as_json
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.key_state import Member, Trigger
from jorel.core.windows.reducers import Reducer

_MAX_EXPONENT = 400
_EXACT = Context(prec=3 * _MAX_EXPONENT)


class Counting(Reducer):
    def fold(self, value: Any, members: Sequence[Member]) -> tuple[list[Envelope], Any]:
        return [], (value or 0) + len(members)

    def emit(self, template: Envelope, value: Any, trigger: Trigger) -> tuple[list[Envelope], Any]:
        return [replace(template, data=b"%d" % value)], value


@dataclass
class Arithmetic(Reducer):
    operation: Literal["sum", "min", "max"]
    number: Expression

    def measure(self, message: Envelope) -> tuple[Any, int]:
        text = bytes(as_json(self.number.value(MessageEditor(message)))).decode()
        if text.startswith('"'):
            source = self.number.source
            raise StepFailed(
                f"{source!r} gives the text {text[:60]}, which is not a number: write int({source}) or double({source})"
            )
        try:
            usable = len(text) < _MAX_EXPONENT // 4 and abs(Decimal(text).adjusted()) < _MAX_EXPONENT
        except InvalidOperation:
            usable = False
        if not usable:
            raise StepFailed(f"{self.number.source!r} gives {text[:60]}, which is not a number of a usable size")
        return text, len(message.data)

    def fold(self, value: Any, members: Sequence[Member]) -> tuple[list[Envelope], Any]:
        numbers = [Decimal(member.value) for member in members] + ([Decimal(value)] if value else [])
        return [], str(reduce({"sum": _EXACT.add, "min": _EXACT.min, "max": _EXACT.max}[self.operation], numbers))

    def emit(self, template: Envelope, value: Any, trigger: Trigger) -> tuple[list[Envelope], Any]:
        return [replace(template, data=format(Decimal(value), "f").encode())], value
