"""The backup file: a line that names the format, and then frames.

A frame is a length, that many bytes, and a checksum of all the frames so far, so nothing unchecked is ever used. The
first is the header, as JSON. Then come each table's rows in Postgres's binary COPY form, ended by an empty frame.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from typing import IO, Annotated

import msgspec

from jorel.errors import JorelError

FORMAT = 1
_FIRST_LINE = re.compile(rb"Jor-El backup, format (\d{1,6})\n")
_FRAME_BYTES = 1 << 20
_LENGTH_BYTES = 4
_CHECKSUM_BYTES = 16


class Column(msgspec.Struct):
    name: str
    type: str
    last_id: Annotated[int, msgspec.Meta(ge=1, le=2**62)] | None = None  # the last that its sequence gave out


class Header(msgspec.Struct):
    revision: str
    taken: Annotated[int, msgspec.Meta(ge=0, le=2**57)]
    tables: dict[str, list[Column]]  # in the order of their rows


class Damaged(JorelError):
    def __init__(self, how: str) -> None:
        super().__init__(f"the backup is damaged: {how}")


class Writer:
    def __init__(self, file: IO[bytes], header: Header) -> None:
        self._file, self._hash = file, hashlib.sha256()
        file.write(b"Jor-El backup, format %d\n" % FORMAT)
        self._frame(msgspec.json.encode(header))

    def table(self, rows: Iterable[bytes | memoryview]) -> None:
        pending = bytearray()
        for row in rows:
            pending += row
            while len(pending) >= _FRAME_BYTES:
                self._frame(pending[:_FRAME_BYTES])
                del pending[:_FRAME_BYTES]
        if pending:
            self._frame(pending)
        self._frame(b"")

    def _frame(self, content: bytes | bytearray) -> None:
        frame = len(content).to_bytes(_LENGTH_BYTES) + content
        self._hash.update(frame)
        self._file.write(frame + self._hash.digest()[:_CHECKSUM_BYTES])


class Reader:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._hash = file, hashlib.sha256()
        if not (first := _FIRST_LINE.fullmatch(file.readline(64))):
            raise JorelError("this is not a Jor-El backup: it does not begin as one that `jorel backup` writes")
        if int(first[1]) != FORMAT:
            raise JorelError(f"the backup has format {int(first[1])}, and this Jor-El reads only {FORMAT}: upgrade it")
        try:
            self.header = msgspec.json.decode(self._frame(), type=Header)
        except msgspec.DecodeError, UnicodeDecodeError, RecursionError:
            raise Damaged("its header cannot be read") from None

    def table(self) -> Iterator[bytes]:
        return iter(self._frame, b"")

    def end(self) -> None:
        if self._file.read(1):
            raise Damaged("something follows its last table")

    def _frame(self) -> bytes:
        length = self._exactly(_LENGTH_BYTES)
        if int.from_bytes(length) > _FRAME_BYTES:
            raise Damaged("a part claims an impossible length")
        content = self._exactly(int.from_bytes(length))
        self._hash.update(length + content)
        if self._exactly(_CHECKSUM_BYTES) != self._hash.digest()[:_CHECKSUM_BYTES]:
            raise Damaged("a checksum does not match")
        return content

    def _exactly(self, count: int) -> bytes:
        if len(content := self._file.read(count)) < count:
            raise JorelError("the backup is truncated: it ends before its last table does")
        return content
