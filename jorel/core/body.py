"""A body as JSON. It is read only as deep as a step needs, so what a step does not touch keeps its exact bytes."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from jorel.core.steps.base import StepFailed

MAX_DEPTH = 100

_raw = msgspec.json.Decoder(Raw).decode
_STRING = re.compile(rb'"[^"\\]*+(?:\\.[^"\\]*+)*+"', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))
_AS_SQUARE = bytes.maketrans(b"{}", b"[]")


def checked_json(data: bytes, decode: Any = _raw) -> Any:
    try:
        value = decode(data)
        if not data.isascii():
            data.decode()  # a part that is skipped is not checked for this
    except RecursionError:
        raise _too_deep() from None
    except msgspec.ValidationError as error:
        raise StepFailed(f"the body is not the JSON that this step needs: {error}") from None
    except ValueError as error:
        raise StepFailed(f"the body is not JSON: {error}") from None
    if len(data) > 2 * MAX_DEPTH and data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(data)
    return value


def _check_depth(data: bytes) -> None:
    # Each pass removes the innermost pairs.
    brackets = _STRING.sub(b"", data).translate(_AS_SQUARE, _NOT_BRACKETS)
    for _ in range(MAX_DEPTH):
        if not (brackets := brackets.replace(b"[]", b"")):
            return
    raise _too_deep()


def _too_deep() -> StepFailed:
    return StepFailed(f"the body is nested over {MAX_DEPTH} levels deep")
