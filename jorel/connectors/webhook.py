"""The sink that POSTs each message. Its errors quote neither the URL nor the answer, which may hold secrets."""

import asyncio
import json
import os
import time
from base64 import b64encode
from collections.abc import Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime
from urllib.parse import quote

import aiohttp

from jorel.config.schema.connectors import WebhookSpec, web_url
from jorel.connectors.contracts import Pace
from jorel.connectors.secrets import secret
from jorel.connectors.signing import Signer
from jorel.core.destination import Destination, PublishFailed, Refused
from jorel.core.envelope import Envelope
from jorel.core.message import OUTPUT_ID
from jorel.core.times import SECOND, format_instant
from jorel.errors import JorelError

# These are about the URL, the credentials or the moment. 409 is the answer while an earlier try is still running.
_NOT_THE_MESSAGES_FAULT = {401, 403, 404, 405, 407, 408, 409, 410, 421, 423, 425, 429}


class Webhook:
    def __init__(self, name: str, spec: WebhookSpec) -> None:
        self.pace = Pace(messages=1, calls=spec.concurrency)
        self._spec, self._url = spec, spec.url or secret(str(spec.url_env), f"sink {name!r}")
        try:
            web_url(self._url)
        except ValueError as error:
            raise JorelError(f"sink {name!r}: {spec.url_env} {error}") from None
        self._headers = {"content-type": "application/json", "user-agent": "jorel"}
        self._headers |= {header.lower(): value for header, value in spec.headers.items()}
        for header, variable in spec.headers_env.items():
            self._headers[header.lower()] = secret(variable, f"sink {name!r}")
        if spec.token_env:
            self._headers["authorization"] = f"Bearer {secret(spec.token_env, f'sink {name!r}')}"
        self._signer = Signer(spec.signing_secret_env, f"sink {name!r}") if spec.signing_secret_env else None
        # Receivers know a push by its `subscription`. There is no real one, so this names the sink.
        self._subscription = f"projects/jorel/subscriptions/{name}"
        self._session: aiohttp.ClientSession | None = None

    async def publish(self, destination: Destination, messages: Sequence[Envelope]) -> None:
        for message in messages:
            status, retry_after = await self._post(message)
            if 400 <= status < 500 and status not in _NOT_THE_MESSAGES_FAULT:
                raise Refused(f"HTTP {status}")
            if not 200 <= status < 300:
                failure = PublishFailed(f"HTTP {status}" + (": redirects are not followed" if status < 400 else ""))
                failure.retry_after = _wait_asked_for(retry_after)
                raise failure

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def _post(self, message: Envelope) -> tuple[int, str]:
        """The status and any Retry-After. The body is never read, so a long one costs only its connection."""
        self._session = self._session or aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0), cookie_jar=aiohttp.DummyCookieJar(), auto_decompress=False
        )
        output_id = quote(message.attributes[OUTPUT_ID], safe="")
        headers = {**self._headers, "jorel-id": output_id, "idempotency-key": output_id}
        if self._spec.format == "pubsub":
            body = _as_push(message, self._subscription)
        else:
            body = message.data
            headers["jorel-attributes"] = json.dumps(message.attributes)  # which escapes all but printable ASCII
            if message.ordering_key:
                headers["jorel-ordering-key"] = quote(message.ordering_key, safe="")
        if self._signer:
            headers |= self._signer.headers(output_id, int(time.time()), body)
        seconds = self._spec.timeout / SECOND
        try:
            async with (
                asyncio.timeout(seconds),
                self._session.post(self._url, data=body, headers=headers, allow_redirects=False) as answer,
            ):
                return answer.status, answer.headers.get("Retry-After", "")
        except TimeoutError:
            raise PublishFailed(f"no answer within {seconds:g} s") from None
        except aiohttp.ClientSSLError:
            raise PublishFailed("TLS failed: is the server's certificate trusted, and for this host?") from None
        except aiohttp.ClientConnectorDNSError:
            raise PublishFailed("the host's name was not found") from None
        except (aiohttp.ClientError, OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            raise PublishFailed(os.strerror(number) if number else type(error).__name__) from None


def _wait_asked_for(retry_after: str) -> int:
    """The header holds seconds or an HTTP date. Anything else asks for nothing."""
    with suppress(ValueError, TypeError, OverflowError):
        is_seconds = retry_after.strip().isdigit()
        seconds = int(retry_after) if is_seconds else parsedate_to_datetime(retry_after).timestamp() - time.time()
        return int(seconds * SECOND)
    return 0


def _as_push(message: Envelope, subscription: str) -> bytes:
    fields = {
        "data": b64encode(message.data).decode(),
        "attributes": message.attributes,
        "messageId": message.attributes[OUTPUT_ID],
        "publishTime": format_instant(message.due),
        "orderingKey": message.ordering_key,
    }
    return json.dumps({"message": fields, "subscription": subscription}).encode()
