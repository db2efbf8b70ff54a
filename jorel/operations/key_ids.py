"""The id and type by which an operator reaches a stored message's key.

A step can change the attributes that the key was made from. The key holds its type, but only a hash of its id.
So where the attribute no longer fits the hash, or a window has a key of its own, the hash stands in for the id.
"""

import re

from jorel.core.envelope import KEY_PREFIX_BYTES, key_of, type_of
from jorel.core.message import AGGREGATION_ID, MESSAGE_TYPE
from jorel.operations.inputs import KeyName


def key_fields(pipeline: str, key: bytes | None, attributes: dict[str, str]) -> dict[str, str | None]:
    if not key:
        return {"key_id": None, "message_type": attributes.get(MESSAGE_TYPE)}
    message_type, key_id = type_of(key), attributes.get(AGGREGATION_ID, "")
    if key_of(pipeline, message_type, key_id) != key:
        key_id = stand_in_for(pipeline, key)
    return {"key_id": key_id, "message_type": message_type or None}


def key_named(pipeline: str, message_type: str, key_id: str) -> bytes:
    if stand_in := re.fullmatch(f"{re.escape(_stand_in_prefix(pipeline))}([0-9a-f]{{{2 * KEY_PREFIX_BYTES}}})", key_id):
        return bytes.fromhex(stand_in[1]) + message_type.encode()
    return key_of(pipeline, message_type, key_id)


def key_range(pipeline: str, name: KeyName) -> tuple[bytes, bytes]:
    """The first and last key that the name can mean. No type holds the byte ff, since types are UTF-8."""
    key = key_named(pipeline, name.type or "", name.id)
    return key, key + b"\xff" * (name.type is None)


def stand_in_for(pipeline: str, key: bytes) -> str:
    return _stand_in_prefix(pipeline) + key[:KEY_PREFIX_BYTES].hex()


def _stand_in_prefix(pipeline: str) -> str:
    return f"jorel-key:{pipeline}:"
