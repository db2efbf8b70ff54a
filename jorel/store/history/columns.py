"""Columns of signed, big-endian 64-bit numbers, held as bytes. No function here takes a Python step for each number."""

import struct
from array import array
from collections.abc import Sequence

WIDTH = 8
_SIGN = b"\x80" + bytes(WIDTH - 1)


def of(numbers: Sequence[int]) -> bytes:
    return struct.pack(f">{len(numbers)}q", *numbers)


def numbers(column: bytes) -> Sequence[int]:
    return struct.unpack(f">{len(column) // WIDTH}q", column)


def of_records(records: bytes, count: int) -> list[bytes]:
    """The columns of records that each hold `count` numbers."""
    words = array("Q", records)
    return [words[n::count].tobytes() for n in range(count)]


def less(column: bytes, other: bytes) -> bytes:
    """Subtracts each pair, as one long number. The sign bits are worked out apart, so no pair borrows from the next."""
    left, right, signs = map(int.from_bytes, (column, other, _SIGN * (len(column) // WIDTH)))
    without_signs = (left | signs) - ((right | signs) ^ signs)
    return (without_signs ^ ((left ^ right) & signs) ^ signs).to_bytes(len(column))


def steps(column: bytes) -> bytes:
    """Each number less the one before."""
    return less(column, bytes(WIDTH) + column[:-WIDTH])


def planes(column: bytes) -> list[bytes]:
    """The first byte of every number, then the second, and so on. A plane ends early if it only repeats its second."""
    whole = [column[n::WIDTH] for n in range(WIDTH)]
    return [plane[:2] if plane.endswith(plane[-1:] * (len(plane) - 1)) else plane for plane in whole]


def from_planes(stored: list[bytes], size: int) -> Sequence[int]:
    return numbers(woven([plane.ljust(size, plane[-1:]) for plane in stored]))


def woven(parts: list[bytes]) -> bytes:
    """The first byte of every part, then the second, and so on."""
    whole = bytearray(len(parts) * len(parts[0]))
    for n, part in enumerate(parts):
        whole[n :: len(parts)] = part
    return bytes(whole)
