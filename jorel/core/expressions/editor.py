"""A message that a step is reading or changing, and the paths that name its parts."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, cast

from msgspec import Raw
from msgspec.structs import replace

from jorel.core.envelope import Envelope
from jorel.core.expressions.body import checked_json
from jorel.core.expressions.budget import MAX_MADE_BYTES
from jorel.core.failure import StepFailed
from jorel.core.json_text import as_value, opened, to_json
from jorel.core.limits import attribute_flaw

_PART = re.compile(r"""\.([\w-]+)|\[(\d{1,9})\]|\[("(?:[^"\\]|\\.)*")\]|\['([^'\\]*)'\]""")
_PATH = re.compile(rf"(data|attributes|text|ordering_key)((?:{_PART.pattern})*)")
_UNREAD: Any = object()


@dataclass(frozen=True)
class Path:
    source: str
    root: Literal["data", "attributes", "text", "ordering_key"]
    parts: tuple[str | int, ...]
    parents: tuple[str | int, ...]  # all of the parts but the last
    holder_type: type  # list if the last part is an index, and else dict

    @classmethod
    def parse(cls, source: str) -> Path:
        if not (match := _PATH.fullmatch(source)):
            raise ValueError(f"{source!r} is not a path such as data.total, data.items[0], attributes.region or text")
        parts = tuple(
            name or (int(index) if index else json.loads(quoted) if quoted else plain)
            for name, index, quoted, plain in _PART.findall(match[2])
        )
        if match[1] == "attributes" and (len(parts) != 1 or not isinstance(parts[0], str)):
            raise ValueError(f"{source!r} must name one attribute, as attributes.region and attributes['a.b'] do")
        if match[1] in ("text", "ordering_key") and parts:
            raise ValueError(f"{source!r}: {match[1]} has no parts")
        holder_type = list if parts and isinstance(parts[-1], int) else dict
        return cls(source, cast(Any, match[1]), parts, parts[:-1], holder_type)


class MessageEditor:
    """In its tree, a part that nothing has looked into is still Raw."""

    __slots__ = ("_added", "_changed", "_data", "_tree", "attributes", "message", "ordering_key")

    def __init__(self, message: Envelope) -> None:
        self.message, self.attributes, self.ordering_key = message, message.attributes, message.ordering_key
        self._data, self._tree, self._changed = message.data, _UNREAD, False
        self._added = 0

    @property
    def data(self) -> bytes:
        if self._changed:
            self._data, self._changed = to_json(self._tree), False
        return self._data

    @property
    def tree(self) -> Any:
        if self._tree is _UNREAD:
            self._tree = checked_json(self._data, opened)
        return self._tree

    @property
    def text(self) -> str:
        try:
            return self.data.decode()
        except UnicodeDecodeError:
            raise StepFailed("the body is not UTF-8 text") from None

    def finished(self) -> Envelope:
        message = replace(self.message)  # faster than with keywords
        message.data = to_json(self._tree) if self._changed else self._data
        message.attributes, message.ordering_key = self.attributes, self.ordering_key
        return message

    def get(self, path: Path) -> Any:
        """Text, or for a part of the body its exact JSON as Raw."""
        try:
            if path.root == "data":
                value = self._holder(path)[path.parts[-1]] if path.parts else self.tree
                return value if type(value) is Raw else Raw(to_json(value))
            if path.root == "attributes":
                return self.attributes[str(path.parts[0])]
        except LookupError, TypeError:
            raise StepFailed(f"there is no {path.source} (guard an optional field with has())") from None
        return self.text if path.root == "text" else self.ordering_key

    def set(self, path: Path, value: Any) -> None:
        if path.root == "data" and path.parts:
            try:
                is_at_hand = not path.parents and type(self._tree) is path.holder_type
                holder = self._tree if is_at_hand else self._holder(path, make=True)
                holder[path.parts[-1]] = raw = value if type(value) is Raw else as_json(value)
            except LookupError, TypeError:
                raise StepFailed(f"cannot set {path.source}: the body has another shape") from None
            self._changed = True
            self._added += len(raw)
            if self._added > MAX_MADE_BYTES:  # each assignment can double the body
                raise StepFailed(f"it sets over {MAX_MADE_BYTES:,} bytes in one message")
        elif path.root in ("data", "text"):
            as_bytes = path.root == "text" and isinstance(value, bytes | bytearray)
            data = value if as_bytes else as_json(value) if path.root == "data" else as_text(value).encode()
            self._data, self._tree, self._changed = bytes(data), _UNREAD, False
        else:
            name, text = str(path.parts[0]) if path.parts else path.root, as_text(value)
            if flaw := attribute_flaw(name, text):
                raise StepFailed(flaw)
            if path.parts:
                self.attributes = {**self.attributes, name: text}
            else:
                self.ordering_key = text

    def delete(self, path: Path) -> None:
        """What is not there is already deleted."""
        if path.root == "attributes":
            self.attributes = {name: value for name, value in self.attributes.items() if name != path.parts[0]}
        elif path.root == "ordering_key":
            self.ordering_key = ""
        elif not path.parts:
            self._data, self._tree, self._changed = b"", _UNREAD, False
        else:
            with suppress(LookupError, TypeError):
                del self._holder(path)[path.parts[-1]]
            # Also when nothing was found: of a repeated name only the last was looked into, and only that may go out.
            self._changed = True

    def _holder(self, path: Path, make: bool = False) -> Any:
        """The object or array that holds the path's last part."""
        node = self.tree
        for part in path.parents:
            child = node.setdefault(part, {}) if make and type(node) is dict and type(part) is str else node[part]
            if type(child) is Raw:
                child = node[part] = opened(child)
            node = child
        if type(node) is not path.holder_type:
            raise TypeError
        return node


def parsed(node: Any) -> Any:
    """A part of a editor's tree, or any other value, as plain Python."""
    if type(node) is not Raw and not isinstance(node, dict | list):
        return node
    try:
        return as_value(node if type(node) is Raw else to_json(node))
    except (ValueError, RecursionError) as error:
        raise StepFailed(f"the body is not usable JSON: {error}") from None


def as_json(value: Any) -> Raw:
    if type(value) is Raw:
        return value
    try:
        encoded = to_json(value)
    except (TypeError, ValueError) as error:
        raise StepFailed(f"the value has no JSON form: {error}") from None
    if b"null" in encoded and not _is_finite(value):
        raise StepFailed("the value is infinite or not a number, which JSON cannot hold")
    return Raw(encoded)


def as_text(value: Any) -> str:
    """A string as it is, a time in RFC 3339, and anything else as JSON."""
    if type(value) is str:
        return value
    encoded = bytes(as_json(value))
    return str(parsed(Raw(encoded))) if encoded.startswith(b'"') else encoded.decode()


def _is_finite(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)
