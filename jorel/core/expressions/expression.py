"""CEL, compiled once. A constant or a plain path never goes through the interpreter."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from msgspec import Raw

from jorel.core.envelope import Envelope
from jorel.core.expressions.budget import MAX_MADE_BYTES, TOO_MUCH, Budget, weight
from jorel.core.expressions.editor import MessageEditor, Path, as_json, as_text, parsed
from jorel.core.expressions.metering import SPENDS, metered
from jorel.core.expressions.reasons import OPTIONAL, compile_reason, failure_reason
from jorel.core.expressions.source import code_of, with_ordered_maps
from jorel.core.failure import StepFailed
from jorel.core.json_text import REPLACEMENT, to_json
from jorel.core.limits import attribute_flaw
from jorel.core.message import AGGREGATION_ID
from jorel.core.times import from_datetime, parse_due, parse_instant, to_datetime

if TYPE_CHECKING:
    from jorel.core.expressions.values import Originals

_FIELD = re.compile(r"\bdata\b(?:\.([A-Za-z_]\w*+)(?!\s*\())?")
_PLAIN_PATH = re.compile(r"""[a-z_]+(\.[A-Za-z_]\w*|\[\d+\]|\["[^"\\]*"\]|\['[^'\\]*'\])*""")
_ROUNDING = re.compile(r"math\.(round|floor|ceil|trunc)\b")
_ARITHMETIC = re.compile(r"[-+*/]")
_NEEDS_ORIGINALS = re.compile(r"toJson|fromJson|_keysInOrder|_written")


class Expression:
    variable = re.compile(r"(?<![\w])(attributes|data|is_json|text|publish_time|ordering_key)\b")

    def __init__(self, source: str, *types: str) -> None:
        """Raises ValueError if it does not compile, or can never be of one of the CEL `types`."""
        from jorel.core.expressions import (  # large, and a config with no expression should not pay for it
            environment,
            values,
        )

        self._environment, self._values = environment, values
        self.source = source = source.strip()
        try:
            self._program = self._compile(source)
        except RuntimeError as error:
            raise ValueError(f"{source!r} is not valid CEL: {compile_reason(source, str(error))}") from None
        full_type = self._program.return_type().name()
        self.gives_optional = "optional_type" in full_type
        gives = full_type.partition("<")[0].lower()
        if types and gives not in (*types, "dyn"):
            wrong_type = f"{source!r} gives a value of type {gives}, and this needs {' or '.join(types)}"
            raise ValueError(f"{source!r}: {OPTIONAL}" if gives == "optional_type" else wrong_type)
        ordered, code = with_ordered_maps(source), code_of(source)
        # Rewriting can take an expression past the parser's limits. It then runs with less of it, or as it was written.
        for rewritten in (metered(ordered), ordered, source):
            with suppress(RuntimeError):
                self._program = self._compile(rewritten)
                break
        self._spends = bool(SPENDS.search(rewritten) or "Json" in code)
        self._needs_originals = bool(_NEEDS_ORIGINALS.search(rewritten))
        self._rounds, self._computes = bool(_ROUNDING.search(code)), bool(_ARITHMETIC.search(code))
        # Found in the text, so these may name more than is used, and never less.
        self._variables = set(self.variable.findall(source))
        fields = _FIELD.findall(source)
        self._fields = set(fields) if all(fields) else None
        self.is_constant = not self._variables
        self.value: Callable[[MessageEditor], Any] = self._evaluate  # a part of the body comes as Raw
        if self.is_constant:
            try:
                self.constant = constant = self._evaluate(None)
            except StepFailed as failure:
                raise ValueError(failure.reason) from None
            self.value = lambda _: constant
        elif _PLAIN_PATH.fullmatch(source):
            with suppress(ValueError):
                path = Path.parse(source)
                self.value = lambda editor: editor.get(path)

    def of(self, message: Envelope) -> Any:
        value = self.value(MessageEditor(message))
        return parsed(value) if type(value) is Raw else value

    def holds(self, message: Envelope) -> bool:
        if type(value := self.of(message)) is not bool:
            raise StepFailed(f"{self.source!r} is neither true nor false")
        return value

    def text_for(self, message: Envelope, setting: str) -> str:
        """Its value as text that can be an attribute's."""
        return self._as_attribute(self.of(message), setting)

    def name_for(self, message: Envelope, setting: str) -> str:
        """The same, where 7, 7.0 and "7" all name one thing."""
        try:
            value = self.of(message)
        except StepFailed as failure:
            raise StepFailed(f"{setting}: {failure.reason}") from None
        return self._as_attribute(int(value) if type(value) is float and value.is_integer() else value, setting)

    def _as_attribute(self, value: Any, setting: str) -> str:
        if value in (None, "") or isinstance(value, dict | list):
            raise StepFailed(f"{setting} {self.source!r} is empty, or is not a single value")
        if flaw := attribute_flaw(AGGREGATION_ID, text := as_text(value)):
            raise StepFailed(f"{setting} {self.source!r} is too long: {flaw}")
        return text

    def instant(self, message: Envelope, since: int | None = None) -> int:
        """An event's time, or with `since` a due time. That may be a duration after it, and a bare number is one."""
        value = self.of(message)
        if isinstance(value, datetime):
            return from_datetime(value)
        if isinstance(value, timedelta) and since is not None:
            return since + value // timedelta.resolution
        text = str(value)
        try:
            if since is None:
                return parse_instant(text, round_down=True)
            return parse_due(text, since)
        except ValueError as error:
            raise StepFailed(f"{self.source!r} gives {text[:60]!r}, which {error}") from None

    def _compile(self, source: str) -> Any:
        return self._environment.ENVIRONMENT.compile(source)

    def _evaluate(self, editor: MessageEditor | None) -> Any:
        variables, unreadable = {}, None
        for name in self._variables:
            assert editor  # only a constant is evaluated without a message
            try:
                variables[name] = self._read(name, editor)
            except StepFailed as failure:
                unreadable = failure  # it matters only if the expression gets that far: `is_json && data.paid`
        if self._needs_originals:
            originals = self._originals(editor, variables)
            token = self._environment.originals.set(originals)
            try:
                value = self._run(variables, unreadable)
            finally:
                self._environment.originals.reset(token)
        else:
            originals, value = None, self._run(variables, unreadable)
        if type(value) is bool or self._is_final(value):
            return value
        if weight(value) > MAX_MADE_BYTES:  # restoring it would take several times that
            raise StepFailed(f"{self.source!r}: {TOO_MUCH}")
        variables.update(dict.fromkeys(variables))  # frees the parsed body, before restoring parses it again
        restored = (originals or self._originals(editor, variables)).restored(value)
        return as_json(restored) if type(restored) is str else restored  # only JSON can hold half a surrogate pair

    def _run(self, variables: dict[str, Any], unreadable: StepFailed | None, is_retry: bool = False) -> Any:
        try:
            result = self._eval_on_budget(variables) if self._spends else self._program.eval(data=variables)
            value = result.plain_value()
            if type(value) is list or type(value) is dict:
                self._environment.raise_if_incomplete()
        except (RuntimeError, ValueError, OverflowError, SystemError) as error:
            raise StepFailed(f"{self.source!r}: {failure_reason(self.source, f'UNKNOWN: {error}', None)}") from None
        if type(value) is not str or result.type() != self._environment.Type.ERROR:
            return value
        # The body holds a huge integer, read or not. That is too rare to search each body for.
        if "out of range for 'data" in value and not is_retry:
            return self._run(self._values.for_interpreter(variables), unreadable, is_retry=True)
        if unreadable and "Key not found" not in value:
            raise unreadable
        raise StepFailed(f"{self.source!r}: {failure_reason(self.source, value, variables.get('data'))}")

    def _eval_on_budget(self, variables: dict[str, Any]) -> Any:
        self._environment.budget.set(budget := Budget())
        result = self._program.eval(data=variables)
        if budget.left < 0:  # whatever the result is, since || and && can hide an error
            raise StepFailed(f"{self.source!r}: {TOO_MUCH}")
        return result

    def _is_final(self, value: Any) -> bool:
        """Whether the interpreter cannot have changed how the value was written."""
        if type(value) is str:
            return REPLACEMENT not in value
        if type(value) is float:
            return self._computes
        return value is None or isinstance(value, (int, bytearray, datetime, timedelta))

    def _originals(self, editor: MessageEditor | None, variables: dict[str, Any]) -> Originals:
        return self._values.Originals(
            lambda: to_json(self._body(editor, as_json) if editor and "data" in variables else None), self._rounds
        )

    def _body(self, editor: MessageEditor, convert: Callable[[Any], Any]) -> Any:
        """The part of it that the expression names."""
        tree = editor.tree
        if self._fields is None or type(tree) is not dict:
            return convert(tree)
        return {field: convert(tree[field]) for field in self._fields if field in tree}

    def _read(self, name: str, editor: MessageEditor) -> Any:
        match name:
            case "data":
                value = self._body(editor, parsed)
                has_nul = b"\\u0000" in editor.data
            case "is_json":
                with suppress(StepFailed):
                    return editor.tree is not None
                return False
            case "publish_time":
                return to_datetime(editor.message.publish_time)
            case "attributes":
                value = editor.attributes
                has_nul = "\0" in "".join(value.values())
            case _:
                value = getattr(editor, name)
                has_nul = "\0" in value
        return self._values.for_interpreter(value) if has_nul else value
