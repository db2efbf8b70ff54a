"""Config values that are CEL or paths. They are compiled while the file is checked, so a mistake has a line."""

import json
from contextlib import suppress
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from jorel.config.values import SCALAR, text
from jorel.core.draft import Path
from jorel.core.expression import Expression
from jorel.core.limits import attribute_flaw
from jorel.core.message import OUTPUT_ID
from jorel.core.times import parse_duration, parse_instant

_SCHEMA = WithJsonSchema(SCALAR)
_NUMBERS = ("int", "uint", "double")


def _cel(*types: str) -> PlainValidator:
    def compiled(value: Any) -> Expression:
        if isinstance(value, list | dict):
            raise ValueError("is CEL, so put quotes around a value that starts with [ or {")
        return Expression(text(value), *types)

    return PlainValidator(compiled)


def _when_due(value: Any) -> Expression:
    for parse in (parse_duration, parse_instant):
        with suppress(ValueError):
            parse(text(value))
            return Expression(json.dumps(text(value)))
    return Expression(text(value), "duration", "timestamp", "string", *_NUMBERS)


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


Value = Annotated[Expression, _cel(), _SCHEMA]
Condition = Annotated[Expression, _cel("bool"), _SCHEMA]
Array = Annotated[Expression, _cel("list"), _SCHEMA]
Number = Annotated[Expression, _cel(*_NUMBERS), _SCHEMA]
Key = Annotated[Expression, _cel("string", "bool", *_NUMBERS), _SCHEMA]
Time = Annotated[Expression, _cel("timestamp", "string", *_NUMBERS), _SCHEMA]
WhenDue = Annotated[Expression, PlainValidator(_when_due), _SCHEMA]
Target = Annotated[Path, PlainValidator(_path), WithJsonSchema({"type": "string"})]
ArrayPath = Annotated[Path, PlainValidator(_array_path), WithJsonSchema({"type": "string"})]
