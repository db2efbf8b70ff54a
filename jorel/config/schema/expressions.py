"""Config values that are CEL or paths. They are compiled while the file is checked, so a mistake has a line."""

import json
import os
import re
from contextlib import suppress
from functools import cache
from importlib.resources import files
from typing import Annotated, Any

from pydantic import PlainValidator, ValidationInfo, WithJsonSchema

from jorel.config.schema.values import SCALAR, text
from jorel.core.expressions.editor import Path
from jorel.core.expressions.expression import Expression
from jorel.core.expressions.reasons import OPTIONAL
from jorel.core.expressions.source import code_of
from jorel.core.limits import attribute_flaw
from jorel.core.message import OUTPUT_ID
from jorel.core.times import parse_duration, parse_instant
from jorel.core.windows import until

_SCHEMA = WithJsonSchema(SCALAR)
_NUMBERS = ("int", "uint", "double")
_YEAR = r"(?:19|20|21|99)\d\d"
_BARE_DATE = re.compile(rf"(?<![\w.])(?:{_YEAR}([-/])\d\d?\1\d\d?|\d\d?([-/])\d\d?\2{_YEAR}|{_YEAR}-0\d)(?![\d.])")

# The validation context for what the database holds. It was accepted once, and must load even if it has a slip.
STORED = {"stored": True}


@cache
def _use_packaged_time_zones() -> None:
    """The interpreter reads time zones from the directory in TZDIR, or else from the system, which may have none."""
    os.environ["TZDIR"] = str(files("tzdata") / "zoneinfo")


def _compiled(source: str, info: ValidationInfo, *types: str, kind: type[Expression] = Expression) -> Expression:
    _use_packaged_time_zones()
    if info.context == STORED:
        return kind(source, *types)
    if date := _BARE_DATE.search(code_of(source)):
        raise ValueError(
            f"{date[0]} is a date, which CEL would compute as a {'division' if '/' in date[0] else 'subtraction'}: "
            "write a time with its offset, as in timestamp('2030-01-31T09:00:00Z'), or put text in quotes of its own"
        )
    if (expression := kind(source, *types)).gives_optional:
        raise ValueError(f"{expression.source!r}: {OPTIONAL}")
    return expression


def _cel(*types: str, kind: type[Expression] = Expression) -> PlainValidator:
    def compiled(value: Any, info: ValidationInfo) -> Expression:
        if isinstance(value, list | dict):
            raise ValueError("is CEL, so put quotes around a value that starts with [ or {")
        return _compiled(text(value), info, *types, kind=kind)

    return PlainValidator(compiled)


def _when_due(value: Any, info: ValidationInfo) -> Expression:
    for parse in (parse_duration, parse_instant):
        with suppress(ValueError):
            parse(text(value))
            return Expression(json.dumps(text(value)))
    return _compiled(text(value), info, "duration", "timestamp", "string", *_NUMBERS)


def _path(value: Any) -> Path:
    path = Path.parse(text(value))
    if path.root == "attributes" and path.parts == (OUTPUT_ID,):
        raise ValueError(f"{OUTPUT_ID} is Jor-El's to set")
    if path.root == "attributes" and (flaw := attribute_flaw(str(path.parts[0]), "")):
        raise ValueError(flaw)
    return path


def _array_path(value: Any) -> Path:
    if (path := _path(value)).root != "data":
        raise ValueError("must be a path in the body, such as data.items")
    return path


def check_until_limit(condition: until.Until | None, setting: str, members: int | None) -> None:
    if condition and members and members > until.MAX_MEMBERS:
        raise ValueError(f"a window with until holds at most {until.MAX_MEMBERS} members, so {setting} cannot be more")


Value = Annotated[Expression, _cel(), _SCHEMA]
Condition = Annotated[Expression, _cel("bool"), _SCHEMA]
Until = Annotated[until.Until, _cel("bool", kind=until.Until), _SCHEMA]
Array = Annotated[Expression, _cel("list"), _SCHEMA]
Number = Annotated[Expression, _cel(*_NUMBERS), _SCHEMA]
Key = Annotated[Expression, _cel("string", "bool", *_NUMBERS), _SCHEMA]
Time = Annotated[Expression, _cel("timestamp", "string", *_NUMBERS), _SCHEMA]
WhenDue = Annotated[Expression, PlainValidator(_when_due), _SCHEMA]
Target = Annotated[Path, PlainValidator(_path), WithJsonSchema({"type": "string"})]
ArrayPath = Annotated[Path, PlainValidator(_array_path), WithJsonSchema({"type": "string"})]
