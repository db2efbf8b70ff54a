"""A body as JSON. It is read only as deep as a step needs, so what a step does not touch keeps its exact bytes."""

import re
from array import array
from collections.abc import Callable
from itertools import accumulate
from typing import Any

from msgspec import Raw

from jorel.core.failure import StepFailed
from jorel.core.json_text import BOM, as_raw, opened

MAX_DEPTH = 400
SHALLOW_BYTES = 2 * MAX_DEPTH  # valid JSON of this size cannot be too deep
MAX_VALUES = 500_000  # parsed, a value takes up to a hundred times its bytes

_STRING = re.compile(rb'"[^"]*+"?')
_NOT_BRACKETS = bytes(set(range(256)) - set(b'[]{}"'))
_NOT_SEPARATORS = bytes(set(range(256)) - set(b',[{"'))
_AS_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")


def checked_json(data: bytes, decode: Callable[[bytes], Any] = as_raw) -> Any:
    if len(data) > SHALLOW_BYTES:
        _check_shape(data, counts_values=decode is not as_raw)
    try:
        if not data.isascii():
            data.decode()  # the decoder does not check what it skips
            data = data.removeprefix(BOM)
        return decode(data)
    except (ValueError, RecursionError) as error:
        raise StepFailed(f"the body is not JSON: {error}") from None


def as_object(data: bytes | Raw) -> dict[str, Raw]:
    if not isinstance(fields := opened(data), dict):
        raise ValueError("it is not a JSON object")
    return fields


def _check_shape(data: bytes, counts_values: bool) -> None:
    # Counted with the strings in, this is an upper bound that nearly every body is under.
    too_many = counts_values and len(data) > MAX_VALUES and sum(map(data.count, b",[{")) > MAX_VALUES
    if _is_too_deep(_outside_strings(data, _NOT_BRACKETS).translate(_AS_STEPS)):
        raise StepFailed(f"the body is nested over {MAX_DEPTH} levels deep")
    if too_many and len(_outside_strings(data, _NOT_SEPARATORS)) > MAX_VALUES:
        raise StepFailed(f"the body holds over {MAX_VALUES:,} values")


def _outside_strings(data: bytes, dropped: bytes) -> bytes:
    """What is left without the strings and the `dropped` bytes. One regex over it all costs several times more."""
    if b"\\" in data:
        data = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = data.translate(None, dropped)
    if 2 * marks.count(b'""') == marks.count(b'"'):  # no string holds any
        return marks.translate(None, b'"')
    return _STRING.sub(b"", marks.replace(b'""', b""))


def _is_too_deep(steps: bytes) -> bool:
    rest = steps
    for peeled in range(1, 5):  # each round takes off the innermost level, and few bodies are wide below that
        rest = rest.replace(b"\x01\xff", b"")
        if peeled + len(rest) <= MAX_DEPTH:
            return False
    return max(accumulate(array("b", steps))) > MAX_DEPTH
