"""What runs beside a replica: its HTTP server and its traces. A part is imported only if it is on, to spare memory."""

import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from jorel.service.replica import Replica
from jorel.web.tokens import tokens_of

_TRACE_ENDPOINTS = ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")


def listen(host: str, port: int) -> socket.socket:
    from jorel.connectors import http

    return http.listen(host, port, "JOR_EL_HTTP_PORT or JOR_EL_HTTP_HOST")


@asynccontextmanager
async def admin_side(
    listener: socket.socket | None, admin_token: str | None, replica: Replica, *, needs_all_tokens: bool = True
) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        if any(map(os.environ.get, _TRACE_ENDPOINTS)) and os.environ.get("OTEL_TRACES_EXPORTER") != "none":
            from jorel.service.tracing import tracing

            await stack.enter_async_context(tracing(replica))
        if listener:
            from jorel.web.server import serving

            tokens = tokens_of(replica.config, admin_token, needs_all=needs_all_tokens)
            await stack.enter_async_context(serving(listener, tokens, replica))
        yield
