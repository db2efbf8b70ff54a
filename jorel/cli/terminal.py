"""Printing. Whatever came from a message passes through `printable`, so it cannot control the terminal."""

import json
from collections.abc import Iterable, Sequence

from jorel.errors import JorelError


def printable(value: object) -> str:
    text = value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns that are never cut or wrapped, so that ids survive a pipe and a narrow window."""
    from rich.cells import cell_len

    cells = [[name.upper() for name in columns], *(["-" if v is None else printable(v) for v in row] for row in rows)]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)).rstrip()
        )


def parse_attributes(pairs: Iterable[str]) -> dict[str, str]:
    attributes = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not name or not equals:
            raise JorelError(f"an attribute is written NAME=VALUE, not {pair!r}")
        attributes[name] = value
    return attributes


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + "s" * (count != 1)
