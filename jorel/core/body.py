"""A body as JSON. It is read only as deep as a step needs, so what a step does not touch keeps its exact bytes."""

import re
from array import array
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import msgspec
from msgspec import Raw

from jorel.core.steps.base import StepFailed

MAX_DEPTH = 400
MAX_VALUES = 500_000  # parsed, a value takes up to a hundred times its bytes

as_raw = msgspec.json.Decoder(Raw).decode
as_object = msgspec.json.Decoder(dict[str, Raw]).decode
as_array = msgspec.json.Decoder(list[Raw]).decode
as_value = msgspec.json.Decoder().decode
as_either = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | float | bool | None).decode
to_json = msgspec.json.Encoder().encode

_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def checked_json(data: bytes, decode: Callable[[bytes], Any] = as_raw) -> Any:
    if len(data) > 2 * MAX_DEPTH:
        _check_shape(data, counts_values=decode is not as_raw)
    try:
        if not data.isascii():
            data.decode()  # the decoder does not check what it skips
        return decode(data)
    except msgspec.ValidationError as error:
        raise StepFailed(f"the body is not the JSON that is needed: {error}") from None
    except (ValueError, RecursionError) as error:
        raise StepFailed(f"the body is not JSON: {error}") from None


def _check_shape(data: bytes, counts_values: bool) -> None:
    # Counted with the strings in, these are upper bounds that nearly every body is under.
    too_many = counts_values and len(data) > MAX_VALUES and data.count(b",") + data.count(b"[") > MAX_VALUES
    if not too_many and len(data.translate(None, _NOT_BRACKETS)) <= MAX_DEPTH:
        return
    bare = _STRING.sub(b"", data)
    if max(accumulate(array("b", bare.translate(_AS_STEPS, _NOT_BRACKETS))), default=0) > MAX_DEPTH:
        raise StepFailed(f"the body is nested over {MAX_DEPTH} levels deep")
    if too_many and bare.count(b",") + bare.count(b"[") > MAX_VALUES:
        raise StepFailed(f"the body holds over {MAX_VALUES:,} values")
