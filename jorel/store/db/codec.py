"""The stored form of messages and windows.

No decoder raises. Bytes that it cannot read come back as `Damaged`, so the type checker makes every reader deal with
them. A reader that holds the row passes them to `dead_letters.set_aside`, and one that only looks goes on without it.
"""

from collections.abc import Callable
from typing import NamedTuple

import msgspec

from jorel.core.envelope import Envelope
from jorel.core.key_state import KeyState, Member

_MAX_TEXT = 1_000


class Damaged(NamedTuple):
    stored: bytes
    error: Exception


def guarded[T](decode: Callable[[bytes], T]) -> Callable[[bytes], T | Damaged]:
    def attempt(stored: bytes) -> T | Damaged:
        try:
            return decode(stored)
        except (msgspec.DecodeError, ValueError, OverflowError, RecursionError) as error:
            return Damaged(stored, error)

    return attempt


def decoder[T](kind: type[T]) -> Callable[[bytes], T | Damaged]:
    return guarded(msgspec.msgpack.Decoder(kind).decode)


def intact[T](decoded: T | Damaged, otherwise: T) -> T:
    return otherwise if isinstance(decoded, Damaged) else decoded


encode = msgspec.msgpack.Encoder().encode
decode_message = decoder(Envelope)
decode_state = decoder(KeyState)
decode_member = decoder(Member)

_ARRAY_START, _NO_BODY, _ = encode(Envelope(b"", {}, "", 0, b"")).partition(encode(b""))


def encode_front(body: bytes) -> bytes:
    """A stored message up to the end of its body, which is its first field."""
    return _ARRAY_START + encode(body)


def encode_back(message: Envelope) -> bytes:
    return encode(msgspec.structs.replace(message, data=b""))[len(_ARRAY_START) + len(_NO_BODY) :]


def clean(text: str) -> str:
    """Text that a text column takes, and that stays short whatever it quotes."""
    return text[:_MAX_TEXT].replace("\0", "\\x00").encode(errors="backslashreplace").decode()
