"""The source that takes messages by POST, and answers once they are committed."""

import asyncio
import json
from collections.abc import Callable

import structlog
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route, Router

from jorel.config.schema.connectors import HttpSourceSpec
from jorel.connectors.http import BearerToken, listen, serve
from jorel.connectors.inbox import BATCH_MESSAGES, Inbox
from jorel.connectors.secrets import secret
from jorel.core.json_form import read_message
from jorel.core.message import DEDUP_ID, Message

log = structlog.get_logger()

_LINES = ("application/x-ndjson", "application/jsonl")
_MAX_IN_HAND = 16_000_000  # bytes, over all requests
_REQUEST_COST = 16_000  # what a request counts for at least, which bounds their number too
_UPLOAD_SECONDS = 30
_GRACE_SECONDS = 2  # for the last answers to go out


class HttpSource(Inbox):
    def __init__(self, spec: HttpSourceSpec, now: Callable[[], int]) -> None:
        super().__init__("http", now)
        self._spec, self._in_hand = spec, 0

    async def _serve(self) -> None:
        spec = self._spec
        self._token = BearerToken(secret(spec.token_env, "the http source"))
        app = Router([Route("/messages", self._receive, methods=["POST"])], redirect_slashes=False)
        async with serve(app, listen(spec.host, spec.port, "the http source's port or host"), _GRACE_SECONDS):
            self.is_open = True
            log.info("the http source is listening", host=spec.host, port=spec.port)
            await self._closing.wait()
            await self._drain()

    async def _receive(self, request: Request) -> Response:
        if not self._token.admits(request.headers):
            return _refusal(401, "send the token as Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})
        size = int(request.headers.get("Content-Length", self._spec.max_bytes))
        if size > self._spec.max_bytes:
            return self._too_large()
        if self._in_hand and self._in_hand + size > _MAX_IN_HAND:
            return _refusal(429, "too much is waiting to be stored: try again", {"Retry-After": "1"})
        self._in_hand += size + _REQUEST_COST
        try:
            return await self._accept(request, size)
        finally:
            self._in_hand -= size + _REQUEST_COST

    async def _accept(self, request: Request, size: int) -> Response:
        as_lines = request.headers.get("Content-Type", "").partition(";")[0].strip().lower() in _LINES
        body = bytearray()
        try:
            async with asyncio.timeout(_UPLOAD_SECONDS):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > size:
                        return self._too_large()
            messages = _messages(bytes(body), as_lines, request.headers.get("Idempotency-Key"))
        except TimeoutError:
            return _refusal(408, f"the body did not arrive within {_UPLOAD_SECONDS} s", {"Connection": "close"})
        except ClientDisconnect:
            return _refusal(400, "the body was cut short")
        except ValueError as error:
            return _refusal(400, str(error))
        if self._closing.is_set():
            return _refusal(503, "this replica is stopping: try again", {"Retry-After": "1"})
        await self._store(self._stamped(messages))
        return Response(json.dumps({"accepted": len(messages)}), media_type="application/json")

    def _too_large(self) -> Response:
        return _refusal(413, f"the body is over {self._spec.max_bytes:,} bytes")


def _messages(body: bytes, as_lines: bool, key: str | None) -> list[Message]:
    if key is not None and not (0 < len(key) <= 255 and key.isascii() and key.isprintable()):
        raise ValueError("Idempotency-Key must be 1 to 255 ASCII characters")
    texts = body.rstrip().split(b"\n", BATCH_MESSAGES) if as_lines else [body]
    if len(texts) > BATCH_MESSAGES:
        raise ValueError(f"a request holds at most {BATCH_MESSAGES:,} lines")
    messages: list[Message] = []
    for number, text in enumerate(texts, 1):
        try:
            if text.strip():
                messages.append(read_message(text, {DEDUP_ID: f"{key}#{len(messages)}"} if key else {}))
        except ValueError as error:
            raise ValueError(f"line {number}: {error}" if as_lines else str(error)) from None
    if not messages:
        raise ValueError('the body holds no message: send JSON such as {"data": "hello", "attributes": {"delay": "5"}}')
    return messages


def _refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> Response:
    return Response(json.dumps({"error": reason}), status, headers, "application/json")
