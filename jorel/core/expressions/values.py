"""Values on their way into the interpreter and out of it.

The interpreter keeps a map's keys in an order that differs between processes, and rounds each decimal to a double.
So each part of a result is looked up, by its content, among the literals and the JSON that went in, and is given back
as it was written there. A map that is found in neither, such as `attributes`, is sorted.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from itertools import chain
from typing import Any

from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.wrappers_pb2 import StringValue
from msgspec import Raw

from jorel.core.json_text import REPLACEMENT, as_exact_value, well_formed

# Carries the digits of an integer that CEL cannot hold. No operator takes this type, so it can only be passed along.
HugeInteger = FieldMask
_CEL_INTEGERS = range(-(2**63), 2**64)


def for_interpreter(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(zip(value, map(for_interpreter, value.values()), strict=True))
    if isinstance(value, list):
        return list(map(for_interpreter, value))
    if isinstance(value, str) and "\0" in value:
        return StringValue(value=value)  # the interpreter cuts a Python string short at a NUL, but not a protobuf one
    if isinstance(value, int) and value not in _CEL_INTEGERS:
        return HugeInteger(paths=[str(value)])
    return value


class Originals:
    """What one evaluation has read. Values that are the same to CEL share a number, their identity."""

    def __init__(self, read_body: Callable[[], bytes], rounds: bool) -> None:
        """`rounds` says that the expression can round, so a whole double need not be one that it has read."""
        self._read_body: Callable[[], bytes] | None = read_body
        self._rounds = rounds
        self._texts: set[bytes] = set()
        self._unread: list[bytes] = []
        self._identities: dict[Hashable, int] = {}
        self._containers: dict[int, tuple[int, Any]] = {}  # by id(), with the container so that its id stays taken
        self._originals: defaultdict[int, list[Any]] = defaultdict(list)
        self._in_doubt: set[int] = set()  # identities whose originals differ in their digits
        self._written_orders: dict[int, list[Any]] = {}

    def add_json(self, text: bytes) -> None:
        if text not in self._texts:
            self._texts.add(text)
            self._unread.append(text)

    def add_literal(self, value: dict[Any, Any], keys: list[Any]) -> None:
        self._written_orders.setdefault(self._identity(value), keys)

    def keys_in_order(self, value: dict[Any, Any]) -> list[Any]:
        identity = self._identity(value)
        if identity in self._written_orders:
            return [key for key in self._written_orders[identity] if key in value]
        if originals := self._originals_of(identity):
            return list(map(well_formed, originals[0]))
        return sorted(value, key=str)

    def restored(self, value: Any) -> Any:
        """The value for `to_json` to write."""
        if isinstance(value, HugeInteger):
            return Raw(value.paths[0])
        if not self._can_be_original(value):
            return value
        identity = self._identity(value)
        originals = [] if identity in self._written_orders else self._originals_of(identity)
        if isinstance(value, list):  # which may only look like an original, if the expression made its elements
            is_original = len(originals) == 1 and not self._written_orders and not self._rounds
            return originals[0] if is_original else self._each(value)
        if originals and identity not in self._in_doubt:
            return originals[0]
        if isinstance(value, dict):
            keys = self.keys_in_order(value)
            return dict(zip(keys, map(self.restored, map(value.get, keys)), strict=True))
        return value

    def _can_be_original(self, value: Any) -> bool:
        """False for a value that has only one spelling, and for one that may have been rounded."""
        if isinstance(value, float):
            return not (self._rounds and value.is_integer())
        return REPLACEMENT in value if isinstance(value, str) else isinstance(value, dict | list)

    def _each(self, elements: list[Any]) -> list[Any]:
        """A filter keeps all or none of the elements that it cannot tell apart, so those take turns in order."""
        identities = list(map(self._identity, elements))
        turns: dict[int, Iterator[Any]] = {
            identity: iter(self._originals[identity])
            for identity, count in Counter(identities).items()
            if count > 1 and identity not in self._written_orders and count == len(self._originals_of(identity))
        }
        restored = []
        for identity, element in zip(identities, elements, strict=True):
            takes_turn = identity in turns and self._can_be_original(element)
            restored.append(next(turns[identity]) if takes_turn else self.restored(element))
        return restored

    def _originals_of(self, identity: int) -> list[Any]:
        """JSON is read only now, since many results hold nothing to look up."""
        if self._read_body:
            self.add_json(self._read_body())
            self._read_body = None
        while self._unread:
            self._identity(as_exact_value(self._unread.pop()), is_original=True)
        return self._originals[identity]

    def _identity(self, value: Any, is_original: bool = False) -> int:
        """Calls only itself for members, since a body may be 400 levels deep and Python's stack holds 1,000 calls."""
        content: Hashable
        kind = type(value)
        if kind is str:
            content = value if value.isascii() else well_formed(value)
        elif kind is int:
            content = value
        elif kind is dict or kind is list:
            if known := self._containers.get(id(value)):
                return known[0]
            members = []
            for member in value.values() if kind is dict else value:
                members.append(self._identity(member, is_original))
            names = map(well_formed, value) if is_original else value
            content = self._map_content(names, members) if kind is dict else tuple(members)
        elif kind is HugeInteger:
            content = int(value.paths[0])
        else:  # as bytes, since Python takes 1.0 and True for 1
            content = repr(float(bytes(value)) if kind is Raw else value).encode()
        identity = self._identities.setdefault(content, len(self._identities))
        if is_original and kind is not int and not (kind is str and value.isascii()):  # those have one spelling
            originals = self._originals[identity]
            if originals and value != originals[0]:
                self._in_doubt.add(identity)
            originals.append(value)
        elif kind is dict or kind is list:
            self._containers[id(value)] = identity, value
        return identity

    def _map_content(self, names: Iterable[Any], members: list[int]) -> Hashable:
        """The same in any order of the keys. A flat tuple takes a quarter of the memory that a set of pairs does."""
        numbers = [self._identities.setdefault(name, len(self._identities)) for name in names]
        return (None, *chain.from_iterable(sorted(zip(numbers, members, strict=True))))
