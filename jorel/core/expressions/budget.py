"""What one evaluation of an expression may make. It is counted from the values alone, so it is the same everywhere."""

from typing import Any

MAX_MADE_BYTES = 40_000_000
VALUE_BYTES = 32
MAP_BYTES = 200  # more for each map, which costs far more to hold than any other value
TOO_MUCH = f"it makes over {MAX_MADE_BYTES:,} bytes of values"


class Budget:
    def __init__(self) -> None:
        self.left = MAX_MADE_BYTES

    def spend(self, size: int) -> bool:
        """Gives True or raises, as a condition in CEL."""
        self.left -= size
        if self.left < 0:
            raise ValueError(TOO_MUCH)
        return True


def weight(value: Any) -> int:
    total, unseen = 0, [value]
    for each in unseen:
        kind = type(each)
        if kind is dict:
            total += MAP_BYTES + sum([len(name) for name in each if type(name) is str])
            unseen += each.values()
        elif kind is list:
            unseen += each
        elif kind is str or kind is bytes or kind is bytearray:
            total += len(each)
    return total + VALUE_BYTES * len(unseen)


def weight_of_call(name: str, operands: list[Any]) -> int:
    """What a call will make, for those whose result can be far larger than their receiver and arguments."""
    match name, operands:
        case "replace", [str(text), str(old), str(new), *most]:
            return len(text) + _matches(text, old, most) * len(new)
        case "split", [str(text), str(separator), *most]:
            return len(text) + _matches(text, separator, most) * VALUE_BYTES
        case "join", [list(parts), *separator]:
            return weight(parts) + len(parts) * sum([len(each) for each in separator if type(each) is str])
    return 0  # the call itself fails


def _matches(text: str, part: str, most: list[Any]) -> int:
    count = text.count(part)
    return min(count, most[0]) if most and type(most[0]) is int and most[0] >= 0 else count
