"""The stored form of messages and windows."""

import msgspec

from jorel.core.envelope import Envelope
from jorel.core.key_state import KeyState, Member

encode = msgspec.msgpack.Encoder().encode
decode_message = msgspec.msgpack.Decoder(Envelope).decode
decode_state = msgspec.msgpack.Decoder(KeyState).decode
decode_member = msgspec.msgpack.Decoder(Member).decode

_MAX_TEXT = 1_000
_ARRAY_START, _NO_BODY, _ = encode(Envelope(b"", {}, "", 0, b"")).partition(encode(b""))


def encode_front(body: bytes) -> bytes:
    """A stored message up to the end of its body, which is its first field."""
    return _ARRAY_START + encode(body)


def encode_back(message: Envelope) -> bytes:
    return encode(msgspec.structs.replace(message, data=b""))[len(_ARRAY_START) + len(_NO_BODY) :]


def clean(text: str) -> str:
    """Text that a text column takes, and that stays short whatever it quotes."""
    return text[:_MAX_TEXT].replace("\0", "\\x00").encode(errors="backslashreplace").decode()
