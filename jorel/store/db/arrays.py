"""Arrays in Postgres's binary form. A batch goes in as one array a column, and psycopg's own dumper is slow at that."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from psycopg import postgres
from psycopg.adapt import AdaptersMap, Dumper
from psycopg.pq import Format

_header = struct.Struct("!iiIii").pack
_length = struct.Struct("!i").pack
_bigint = struct.Struct("!iq").pack
_NULL = _length(-1)

adapters = AdaptersMap(postgres.adapters)


@dataclass(slots=True)
class _Array:
    packed: bytes


def _array_type(element: str) -> tuple[type[_Array], int]:
    """A class that psycopg sends as an array of this element, and the element's id."""

    class Array(_Array):
        __slots__ = ()

    class ArrayDumper(Dumper):
        format, oid = Format.BINARY, postgres.types[element].array_oid

        def dump(self, array: _Array) -> bytes:
            return array.packed

    adapters.register_dumper(Array, ArrayDumper)
    return Array, postgres.types[element].oid


_TYPES = {element: _array_type(element) for element in ("bytea", "text", "int4", "int8", "tid")}


def byteas(values: Sequence[bytes | None], element: str = "bytea") -> _Array:
    count = len(values)
    if not any(values) and b"" not in values:
        return _nulls(element, count)
    try:
        lengths = list(map(len, values))  # type: ignore[arg-type]
    except TypeError:
        return _array(element, count, [_NULL if value is None else _length(len(value)) + value for value in values])
    if count and lengths.count(lengths[0]) == count:  # as with keys, positions and sort keys
        return _array(element, count, values, _length(lengths[0]))  # type: ignore[arg-type]
    parts: list[Any] = [b""] * (2 * count)
    parts[::2], parts[1::2] = map(_length, lengths), values
    return _array(element, count, parts)


def bigints(values: Sequence[int | None]) -> _Array:
    if values.count(None) == len(values):
        return _nulls("int8", len(values))
    return _array("int8", len(values), [_NULL if value is None else _bigint(8, value) for value in values])


def texts(values: Sequence[str]) -> _Array:
    return byteas([value.encode() for value in values], "text")


def tids(values: Sequence[bytes]) -> _Array:
    """Row addresses, as `tidsend(ctid)` gives them. One holds for as long as the row is locked."""
    return byteas(values, "tid")


def _nulls(element: str, count: int) -> _Array:
    return _array(element, count, [_NULL * count])


def _array(element: str, count: int, parts: Sequence[bytes], before_each: bytes = b"") -> _Array:
    kind, oid = _TYPES[element]
    return kind(before_each.join([_header(1, 1, oid, count, 1), *parts]))
