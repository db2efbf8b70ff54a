"""Serving HTTP in the running event loop, and checking a bearer token. The HTTP source and `jorel.web` share both."""

import asyncio
import hmac
import logging
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from hashlib import sha256

import structlog
import uvicorn
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from jorel.errors import JorelError

log = structlog.get_logger()

# Longer than a load balancer keeps an idle connection, or it could send a request on one that is being closed.
_IDLE_SECONDS = 3_630


class BearerToken:
    """Compares digests, so that the time taken does not tell the token's length either."""

    def __init__(self, token: str) -> None:
        self._digest = sha256(token.encode()).digest()

    def admits(self, headers: Headers) -> bool:
        scheme, _, token = headers.get("authorization", "").encode("latin-1").partition(b" ")
        return hmac.compare_digest(sha256(token.strip()).digest(), self._digest) and scheme.lower() == b"bearer"


def listen(host: str, port: int, settings: str) -> socket.socket:
    """`settings` names what the user should change if it fails."""
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0].lower()
        raise JorelError(f"cannot serve HTTP on {host!r}, port {port}: {reason}; change {settings}") from None


@asynccontextmanager
async def serve(app: ASGIApp, listener: socket.socket, grace_seconds: int = 0) -> AsyncIterator[None]:
    """On leaving, it closes the listener, and cancels the requests that do not end within the grace."""

    async def logging_faults(scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await app(scope, receive, send)
        except Exception:
            log.exception("an HTTP request failed", method=scope["method"])

    config = uvicorn.Config(
        logging_faults,
        http="h11",  # httptools is faster, but would buffer headers of any size
        ws="none",
        lifespan="off",
        log_config=None,
        log_level=logging.CRITICAL,  # it would log each malformed request
        access_log=False,
        server_header=False,
        timeout_keep_alive=_IDLE_SECONDS,
        timeout_graceful_shutdown=grace_seconds,
    )
    server = _Server(config)
    running = asyncio.create_task(server.serve([listener]))
    try:
        yield
    finally:
        server.stop.set()
        await running


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self.stop = asyncio.Event()

    async def main_loop(self) -> None:
        """uvicorn's own wakes ten times a second, which an idle replica would pay for. A tick renews `Date`."""
        while not self.stop.is_set():
            await self.on_tick(0)
            with suppress(TimeoutError):
                await asyncio.wait_for(self.stop.wait(), 1)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the replica's, and requests must be answered until it has stopped."""
        yield
