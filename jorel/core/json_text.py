"""Reads and writes all the JSON that RFC 8259 allows.

msgspec is fast, but refuses half a surrogate pair (a string cut inside an emoji) and a number beyond a double's range.
So each function tries msgspec first, and leaves those cases to the standard library. Bad JSON raises ValueError.
"""

import json
import re
from typing import Any

import msgspec
from msgspec import Raw

BOM = b"\xef\xbb\xbf"
REPLACEMENT = "\N{REPLACEMENT CHARACTER}"

_MAX_DIGITS = 4300  # Python refuses to read a longer integer
# Whole pairs and escaped backslashes are matched too, so that no part of one is taken for a half.
_ESCAPE = re.compile(rb"\\(?:\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<half>u[dD][89a-fA-F][0-9a-fA-F]{2}))")
_SURROGATE = re.compile("[\ud800-\udfff]")
_VALUE_START = re.compile(r"[^\s,:\]}]")

_decode_raw = msgspec.json.Decoder(Raw).decode
_decode_level = msgspec.json.Decoder(dict[str, Raw] | list[Raw] | str | float | bool | None).decode
_decode = msgspec.json.Decoder().decode
_encode = msgspec.json.Encoder().encode
_scan = json.JSONDecoder(parse_int=str).raw_decode
_decode_slowly = json.JSONDecoder(parse_int=lambda text: int(text) if len(text) <= _MAX_DIGITS else float(text)).decode
_decode_exactly = json.JSONDecoder(
    parse_float=Raw, parse_int=lambda text: int(text) if len(text) <= _MAX_DIGITS else Raw(text)
).decode


def as_raw(data: bytes | Raw) -> Raw:
    try:
        return _decode_raw(data)
    except ValueError:
        _decode_raw(_without_halves(data))
        return Raw(bytes(data).strip())


def opened(data: bytes | Raw) -> dict[str, Raw] | list[Raw] | Raw:
    """An object or an array with its members still Raw. Any other value stays Raw itself."""
    try:
        level = _decode_level(data)
    except ValueError:
        return _opened_slowly(as_raw(data))
    return level if type(level) is dict or type(level) is list else _decode_raw(data)


def _opened_slowly(raw: Raw) -> dict[str, Raw] | list[Raw] | Raw:
    text = bytes(raw).decode()
    if text[0] not in "[{":
        return raw
    parts, end = [], 1
    while found := _VALUE_START.search(text, end):
        _, end = _scan(text, found.start())
        parts.append(text[found.start() : end].encode())
    if text[0] == "[":
        return list(map(Raw, parts))
    return {json.loads(name): Raw(value) for name, value in zip(parts[::2], parts[1::2], strict=True)}


def as_value(data: bytes | Raw) -> Any:
    """Half a surrogate pair is read as U+FFFD, and a number beyond a double's range as infinity."""
    try:
        return _decode(data)
    except ValueError:
        return _decode_slowly(bytes(_decode_raw(_without_halves(data))).decode())


def as_exact_value(data: bytes) -> Any:
    """A value from which `to_json` writes the same digits and surrogates again. Its decimals are Raw."""
    return _decode_exactly(data.decode())


def to_json(value: Any) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        if isinstance(value, dict):
            members = zip(map(to_json, map(str, value)), map(to_json, value.values()), strict=True)
            return b"{%b}" % b",".join(map(b":".join, members))
        if isinstance(value, list | tuple):
            return b"[%b]" % b",".join(map(to_json, value))
        return json.dumps(value).encode()


def well_formed(text: str) -> str:
    """The text as `as_value` reads it."""
    return text if text.isascii() else _SURROGATE.sub(REPLACEMENT, text)


def _without_halves(data: bytes | Raw) -> bytes:
    return _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], bytes(data))
