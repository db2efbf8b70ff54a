"""CEL, compiled once. A constant or a plain path never goes through the interpreter."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from functools import cache
from hashlib import sha256
from typing import Any

from jorel.core.body import as_value, checked_json
from jorel.core.draft import Draft, Path, as_json, parsed
from jorel.core.message import Message
from jorel.core.steps.base import StepFailed
from jorel.core.times import from_datetime, parse_due, parse_instant, to_datetime

_VARIABLE = re.compile(r"(?<![\w])(attributes|data|is_json|text|publish_time|ordering_key)\b")
_FIELD = re.compile(r"\bdata\b(?:\.([A-Za-z_]\w*+)(?!\s*\())?")
_PLAIN_PATH = re.compile(r"""[a-z_]+(\.[A-Za-z_]\w*|\[\d+\]|\["[^"\\]*"\]|\['[^'\\]*'\])*""")
_COMPILE_ERROR = re.compile(r"<input>:\d+:(\d+): (.*)")


class Expression:
    def __init__(self, source: str, *types: str) -> None:
        """Raises ValueError if it does not compile, or can never be of one of the CEL `types`."""
        self.source = source = source.strip()
        try:
            self._program = _environment().compile(source)
        except RuntimeError as error:
            raise ValueError(_explain(source, str(error))) from None
        gives = self._program.return_type().name().partition("<")[0].lower()
        if types and gives not in (*types, "dyn"):
            raise ValueError(f"{source!r} gives a value of type {gives}, and this needs {' or '.join(types)}")
        # Found in the text, so these may name more than is used, and never less.
        self._variables = set(_VARIABLE.findall(source))
        fields = _FIELD.findall(source)
        self._fields = set(fields) if all(fields) else None
        self._error = _cel().Type.ERROR
        self.path: Path | None = None
        self.is_constant = not self._variables
        self.value: Callable[[Draft], Any] = self._evaluate  # a part of the body comes as Raw
        if self.is_constant:
            try:
                constant = self._evaluate(Draft(Message(b"", {})))
            except StepFailed as failure:
                raise ValueError(failure.reason) from None
            self.value = lambda _: constant
        elif _PLAIN_PATH.fullmatch(source):
            with suppress(ValueError):
                self.path = path = Path.parse(source)
                self.value = lambda draft: draft.get(path)

    def of(self, message: Message) -> Any:
        value = self.value(Draft(message))
        return parsed(value) if self.path else value

    def holds(self, message: Message) -> bool:
        if type(value := self.of(message)) is not bool:
            raise StepFailed(f"{self.source!r} is neither true nor false")
        return value

    def instant(self, message: Message, since: int | None = None) -> int:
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

    def _evaluate(self, draft: Draft) -> Any:
        variables, unreadable = {}, None
        for name in self._variables:
            try:
                variables[name] = self._read(name, draft)
            except StepFailed as failure:
                unreadable = failure  # it matters only if the expression gets that far: `is_json && data.paid`
        try:
            result = self._program.eval(data=variables)
            value = result.plain_value()
        except (RuntimeError, ValueError, OverflowError) as error:
            raise StepFailed(f"{self.source!r}: {error}") from None
        if type(value) is str and result.type() == self._error:
            if unreadable and "Key not found" not in value:
                raise unreadable
            hint = " (guard an optional field with has())" if value.startswith("NOT_FOUND") else ""
            raise StepFailed(f"{self.source!r}: {value.partition(': ')[2]}{hint}")
        return value

    def _read(self, name: str, draft: Draft) -> Any:
        match name:
            case "data":
                tree = draft.tree
                if self._fields is None or type(tree) is not dict:
                    data = parsed(tree)
                else:
                    data = {field: parsed(tree[field]) for field in self._fields if field in tree}
                return _whole(data) if b"\\u0000" in draft.data else data
            case "is_json":
                with suppress(StepFailed):
                    return draft.tree is not None
                return False
            case "publish_time":
                return to_datetime(draft.message.publish_time)
            case "attributes":
                return _whole(draft.attributes) if "\0" in "".join(draft.attributes.values()) else draft.attributes
            case _:
                return _whole(getattr(draft, name))


def _whole(value: Any) -> Any:
    """The interpreter cuts a Python string short at a NUL, but not a protobuf one."""
    if isinstance(value, dict):
        return dict(zip(value, map(_whole, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(_whole, value))
    if isinstance(value, str) and "\0" in value:
        from google.protobuf.wrappers_pb2 import StringValue

        return StringValue(value=value)
    return value


def _explain(source: str, error: str) -> str:
    found = _COMPILE_ERROR.search(error)
    reason = found[2].replace(" (in container '')", "") if found else error.partition("\n")[0]
    if re.search(r"attributes\.\w+-\w", source):
        reason += "; write a name with a hyphen as attributes['message-type']"
    elif "undeclared reference" in reason and re.fullmatch(r"[\w -]+", source):
        reason += f"""; values are CEL, so text needs quotes of its own: '"{source}"'"""
    return f"{source!r} is not valid CEL: {reason}"


def _cel() -> Any:
    from cel_expr_python import cel  # large, and a config with no expression should not pay for it

    return cel


@cache
def _environment() -> Any:
    from cel_expr_python.ext import ext_bindings, ext_encoders, ext_lists, ext_math, ext_optional, ext_strings

    cel = _cel()
    types = cel.Type

    scalars = ["NULL", "BOOL", "INT", "UINT", "DOUBLE", "STRING", "BYTES", "TIMESTAMP", "DURATION"]

    def function(name: str, gives: Any, takes: list[str], work: Callable[[Any], Any]) -> Any:
        overloads = [cel.Overload(f"{name}_{kind}", gives, [getattr(types, kind)], impl=work) for kind in takes]
        return cel.FunctionDecl(name, overloads)

    return cel.NewEnv(
        variables={
            "attributes": types.Map(types.STRING, types.STRING),
            "data": types.DYN,
            "is_json": types.BOOL,
            "text": types.STRING,
            "publish_time": types.TIMESTAMP,
            "ordering_key": types.STRING,
        },
        extensions=[
            ext_bindings.ExtBindings(),
            ext_encoders.ExtEncoders(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
            ext_optional.ExtOptional(),
            ext_strings.ExtStrings(),
        ],
        functions=[
            function("sha256", types.STRING, ["STRING", "BYTES"], _sha256),
            # One overload for each type, since one that takes DYN never matches.
            function("toJson", types.STRING, [*scalars, "LIST", "MAP"], lambda value: bytes(as_json(value)).decode()),
            function("fromJson", types.DYN, ["STRING"], lambda text: _whole(checked_json(text.encode(), as_value))),
        ],
    )


def _sha256(value: str | bytes) -> str:
    return sha256(value.encode() if isinstance(value, str) else value).hexdigest()
