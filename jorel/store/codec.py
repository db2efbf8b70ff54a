"""The stored form of messages."""

import msgspec

from jorel.core.message import Message

encode = msgspec.msgpack.Encoder().encode
decode_message = msgspec.msgpack.Decoder(Message).decode

_MAX_TEXT = 1_000


def clean(text: str) -> str:
    """Text that a text column takes, and that stays short whatever it quotes."""
    return text[:_MAX_TEXT].replace("\0", "\\x00").encode(errors="backslashreplace").decode()
