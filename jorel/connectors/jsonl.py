"""The source that follows a file of JSON lines.

A replica reserves the next stretch in Postgres, which fixes its publish time, and moves the bookmark once the stretch
is stored. Whoever reads it again after a crash makes the same messages, which receipts know as redeliveries.
"""

import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from hashlib import blake2b
from pathlib import Path
from typing import BinaryIO

from jorel.connectors.inbox import BATCH_BYTES, BATCH_MESSAGES, Inbox
from jorel.core.attributes import UNREADABLE
from jorel.core.bookmark import Bookmark
from jorel.core.envelope import Envelope, published
from jorel.core.expressions.body import as_object
from jorel.core.json_form import read_message
from jorel.core.json_text import BOM
from jorel.core.limits import shortened
from jorel.core.message import Message
from jorel.errors import JorelError
from jorel.threads import in_thread

MAX_LINE = 16_000_000  # Pub/Sub's largest message, in base64
_KEPT_OF_A_LONG_LINE = 10_000
_CHECKED = 1_024  # bytes before the bookmark that must not have changed
_POLL_EVERY = 0.2

Line = tuple[int, bytes]  # where it starts, and its text
# Changes a file's bookmark in one transaction, given the database's time, and returns the result.
Update = Callable[[str, Callable[[Bookmark, int], Bookmark]], Awaitable[Bookmark]]


class JsonLines(Inbox):
    def __init__(self, path: str, now: Callable[[], int], update: Update) -> None:
        super().__init__(f"jsonl:{path}", now)
        self._path, self._update = path, update
        self._marks: dict[str, Bookmark] = {}
        self._behind = False

    @property
    def is_reading(self) -> bool:
        return super().is_reading and not self._behind

    async def _serve(self) -> None:
        while not self._closing.is_set():
            try:
                with await in_thread(lambda: Path(self._path).open("rb")) as file:
                    self.is_open = True
                    went_on = await self._read_on(file)
            except OSError as error:
                # A file that is being rotated is missing for a moment.
                if not (self.is_open and isinstance(error, FileNotFoundError)):
                    raise JorelError(f"cannot read {self._path}: {error.strerror or error}") from None
                went_on = False
            if not went_on:
                await self._pause(_POLL_EVERY)

    async def _read_on(self, file: BinaryIO) -> bool:
        """Stores one stretch, and says whether to try for another at once."""
        # A file is known by its first line, so that one which takes its place is read from the start.
        name = f"{self._path}:{_hashed((await in_thread(partial(file.readline, _CHECKED))).strip()).hex()}"
        mark = self._marks.get(name, Bookmark())
        if mark.done and await in_thread(partial(_check, file, mark.done)) != mark.check:
            raise JorelError(f"{self._path} was changed, not appended to: give it a new name to have all of it read")
        lines, end = await in_thread(partial(_lines, file, mark.done, mark.end if mark.end > mark.done else None))
        self._behind = len(lines) >= BATCH_MESSAGES or end - mark.done >= BATCH_BYTES
        if end == mark.done:
            return False
        holder = secrets.token_bytes(8)
        reserved = await self._update(name, lambda stored, now: stored.reserved(mark.done, end, holder, now))
        self._marks = {name: reserved}
        if reserved.holder != holder:
            return reserved.done != mark.done
        await self._store(await in_thread(lambda: [self._message(line, reserved.published) for line in lines]))
        check = await in_thread(partial(_check, file, end))
        self._marks = {name: await self._update(name, lambda stored, _: stored.passed(end, check))}
        return True

    def _message(self, line: Line, publish_time: int) -> Envelope:
        start, text = line
        try:
            if len(text) > MAX_LINE:
                text = text[:_KEPT_OF_A_LONG_LINE]
                raise ValueError(f"it is over {MAX_LINE:,} bytes, and only its start is kept")
            read = read_message(text, {})
        except ValueError as error:
            read = Message(text.strip(), {UNREADABLE: shortened(f"{self._path}, the line at byte {start}: {error}")})
        return published(read, publish_time, f"{start:012}")


def _lines(file: BinaryIO, start: int, until: int | None) -> tuple[list[Line], int]:
    """The whole lines of one stretch that are not blank, and where it ends."""
    lines: list[Line] = []
    end = file.seek(start)
    while end < until if until else len(lines) < BATCH_MESSAGES and end - start < BATCH_BYTES:
        text = tail = file.readline(MAX_LINE + 1)
        while len(tail) > MAX_LINE and not tail.endswith(b"\n"):
            tail = file.readline(MAX_LINE + 1)
        if not tail.endswith(b"\n") and not _is_whole(text):
            break
        if text.removeprefix(BOM).strip():
            lines.append((end, text))
        end = min(file.tell(), until or file.tell())
    return lines, end


def _is_whole(text: bytes) -> bool:
    """A last line with no newline may still be being written, unless its object is closed."""
    try:
        as_object(text.removeprefix(BOM))
    except ValueError, RecursionError:
        return False
    return True


def _check(file: BinaryIO, end: int) -> bytes:
    start = file.seek(max(0, end - _CHECKED))
    return _hashed(file.read(end - start))


def _hashed(text: bytes) -> bytes:
    return blake2b(text, digest_size=8).digest()
