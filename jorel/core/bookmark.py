"""How far a file has been read, over all replicas."""

from msgspec import Struct
from msgspec.structs import replace

from jorel.core.times import SECOND

_RESERVED_FOR = 3 * SECOND  # only spares the others work: a stretch that is stored twice takes effect once


class Bookmark(Struct, frozen=True, array_like=True):
    done: int = 0  # bytes whose lines are stored
    check: bytes = b""  # a hash of the last of those
    end: int = 0  # of the stretch that is being stored, if past `done`
    published: int = 0  # that stretch's publish time
    holder: bytes = b""
    until: int = 0

    def reserved(self, start: int, end: int, holder: bytes, now: int) -> Bookmark:
        """With this holder, if the stretch is the next one and is free. It keeps its first end and time."""
        if start != self.done:
            return self
        if self.end == self.done:
            return Bookmark(start, self.check, end, max(now, self.published + 1), holder, now + _RESERVED_FOR)
        free = not now <= self.until <= now + 5 * _RESERVED_FOR  # any later is from a clock that has since gone back
        return replace(self, holder=holder, until=now + _RESERVED_FOR) if end == self.end and free else self

    def passed(self, end: int, check: bytes) -> Bookmark:
        return replace(self, done=end, check=check) if end == self.end else self
