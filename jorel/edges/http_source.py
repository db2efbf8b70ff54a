"""The source that takes messages by POST, and answers once they are committed."""

import asyncio
import hmac
import logging
from collections.abc import Callable
from hashlib import sha256

import structlog
from aiohttp import web

from jorel.config.edges import HttpSourceSpec
from jorel.core.json_form import read_message
from jorel.core.message import DEDUP_ID, Message
from jorel.edges.inbox import BATCH_MESSAGES, Inbox
from jorel.edges.secrets import secret
from jorel.errors import JorelError

log = structlog.get_logger()

_LINES = ("application/x-ndjson", "application/jsonl")
_MAX_IN_HAND = 16_000_000  # bytes, over all requests
_REQUEST_COST = 16_000  # what a request counts for at least, which bounds their number too
_UPLOAD_SECONDS = 30


class HttpSource(Inbox):
    def __init__(self, spec: HttpSourceSpec, now: Callable[[], int]) -> None:
        super().__init__("http", now)
        self._spec, self._in_hand = spec, 0

    async def _serve(self) -> None:
        spec = self._spec
        self._token = sha256(secret(spec.token_env, "the http source").encode()).digest()
        application = web.Application(client_max_size=spec.max_bytes + 1)
        application.router.add_post("/messages", self._receive)
        # aiohttp logs a malformed request with a traceback that quotes it, token and all.
        logging.getLogger("aiohttp.server").disabled = True
        runner = web.AppRunner(application, access_log=None, shutdown_timeout=2, auto_decompress=False)
        await runner.setup()
        try:
            try:
                await web.TCPSite(runner, spec.host, spec.port).start()
            except OSError as error:
                raise JorelError(
                    f"the http source cannot listen on {spec.host}:{spec.port}: {error.strerror}"
                ) from None
            self.is_open = True
            log.info("the http source is listening", host=spec.host, port=spec.port)
            await self._closing.wait()
            await self._drain()
        finally:
            await runner.cleanup()

    async def _receive(self, request: web.Request) -> web.Response:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        given = sha256(token.strip().encode(errors="replace")).digest()  # hashed, so that no length shows either
        if not hmac.compare_digest(given, self._token) or scheme.lower() != "bearer":
            return _refusal(401, "send the token as Authorization: Bearer TOKEN", {"WWW-Authenticate": "Bearer"})
        size = self._spec.max_bytes if request.content_length is None else request.content_length
        if size > self._spec.max_bytes:
            return self._too_large()
        if self._in_hand and self._in_hand + size > _MAX_IN_HAND:
            return _refusal(429, "too much is waiting to be stored: try again", {"Retry-After": "1"})
        self._in_hand += size + _REQUEST_COST
        try:
            return await self._accept(request)
        finally:
            self._in_hand -= size + _REQUEST_COST

    async def _accept(self, request: web.Request) -> web.Response:
        try:
            body = await asyncio.wait_for(request.read(), _UPLOAD_SECONDS)
            messages = _messages(body, request.content_type in _LINES, request.headers.get("Idempotency-Key"))
        except web.HTTPRequestEntityTooLarge:
            return self._too_large()
        except TimeoutError:
            return _refusal(408, f"the body did not arrive within {_UPLOAD_SECONDS} s")
        except ValueError as error:
            return _refusal(400, str(error))
        if self._closing.is_set():
            return _refusal(503, "this replica is stopping: try again", {"Retry-After": "1"})
        await self._store(self._stamped(messages))
        return web.json_response({"accepted": len(messages)})

    def _too_large(self) -> web.Response:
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


def _refusal(status: int, reason: str, headers: dict[str, str] | None = None) -> web.Response:
    return web.json_response({"error": reason}, status=status, headers=headers)
