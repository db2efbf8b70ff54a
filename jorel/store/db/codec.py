"""The stored form of messages and windows."""

import msgspec

from jorel.core.envelope import Envelope
from jorel.core.key_state import KeyState, Member

encode = msgspec.msgpack.Encoder().encode
decode_message = msgspec.msgpack.Decoder(Envelope).decode
decode_state = msgspec.msgpack.Decoder(KeyState).decode
decode_member = msgspec.msgpack.Decoder(Member).decode

_MAX_TEXT = 1_000


def clean(text: str) -> str:
    """Text that a text column takes, and that stays short whatever it quotes."""
    return text[:_MAX_TEXT].replace("\0", "\\x00").encode(errors="backslashreplace").decode()
