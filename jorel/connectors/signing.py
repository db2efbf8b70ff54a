"""Webhook signatures, as the Standard Webhooks specification defines them."""

import hmac
from base64 import b64decode, b64encode
from contextlib import suppress

from jorel.connectors.secrets import secret
from jorel.errors import JorelError

_PREFIX = "whsec_"
_KEY_BYTES = range(24, 65)


class Signer:
    def __init__(self, variable: str, needed_by: str) -> None:
        """The variable holds one secret, or during a rotation several with spaces between them."""
        secrets = secret(variable, needed_by).split()
        self._keys = []
        for number, each in enumerate(secrets, 1):
            try:
                self._keys.append(_key_in(each))
            except ValueError as error:
                which = f"secret {number}" if len(secrets) > 1 else "the secret"
                raise JorelError(
                    f"{needed_by}: {which} in {variable} {error}. To make one: echo {_PREFIX}$(openssl rand -base64 32)"
                ) from None

    def headers(self, output_id: str, unix_seconds: int, body: bytes) -> dict[str, str]:
        output_id = output_id.replace(".", "%2E")  # a dot separates the parts that are signed
        signed = f"{output_id}.{unix_seconds}.".encode() + body
        signatures = [f"v1,{b64encode(hmac.digest(key, signed, 'sha256')).decode()}" for key in self._keys]
        return {
            "webhook-id": output_id,
            "webhook-timestamp": str(unix_seconds),
            "webhook-signature": " ".join(signatures),
        }


def _key_in(text: str) -> bytes:
    """Its errors quote nothing of the secret."""
    if not text.startswith(_PREFIX):
        raise ValueError(f"does not start with {_PREFIX}")
    encoded, key = text.removeprefix(_PREFIX), None
    with suppress(ValueError):
        key = b64decode(encoded + "=" * (-len(encoded) % 4), validate=True)
    if key is None:
        raise ValueError(f"is not base64 after {_PREFIX}")
    if len(key) not in _KEY_BYTES:
        raise ValueError(f"must hold {_KEY_BYTES[0]} to {_KEY_BYTES[-1]} bytes")
    return key
