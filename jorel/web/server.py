"""The HTTP server, in the replica's own event loop: probes and metrics for anyone, the API and page with a token."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import structlog
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jorel.connectors.http import serve
from jorel.core.pipeline import Pipeline
from jorel.errors import JorelError
from jorel.service.metrics import Metrics
from jorel.service.replica import Replica
from jorel.store.db.connections import Database
from jorel.web.tokens import Token

log = structlog.get_logger()

_PAGE = Path(__file__).with_name("page")
_API_CONNECTIONS = 2
_HEADERS = [
    (
        b"content-security-policy",
        b"default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        b"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    (b"x-content-type-options", b"nosniff"),
    (b"referrer-policy", b"no-referrer"),
    (b"cross-origin-resource-policy", b"same-origin"),
    (b"cache-control", b"no-store"),
]


@asynccontextmanager
async def serving(listener: socket.socket, tokens: list[Token], replica: Replica) -> AsyncIterator[None]:
    # Allowances of their own, so that the API can starve neither delivery nor a scrape.
    database = replica.storage.database
    metrics, for_api = Metrics(replica, database.with_allowance(1)), database.with_allowance(_API_CONNECTIONS)
    routes = _open_routes(replica, metrics) + (_admin_routes(replica, for_api, tokens) if tokens else [_OFF])
    host, port = listener.getsockname()[:2]
    async with serve(_with_headers(Starlette(routes=routes)), listener):
        log.info("serving HTTP", host=host, port=port, api_and_page=bool(tokens))
        yield


def _open_routes(replica: Replica, metrics: Metrics) -> list[BaseRoute]:
    async def alive(_: Request) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(_: Request) -> Response:
        reasons = replica.not_ready()
        return PlainTextResponse("\n".join(reasons or ["ok"]) + "\n", 503 if reasons else 200)

    async def scrape(_: Request) -> Response:
        return Response(await metrics.scrape(), media_type=CONTENT_TYPE_LATEST)

    return [Route("/healthz", alive), Route("/readyz", ready), Route("/metrics", scrape)]


def _admin_routes(replica: Replica, database: Database, tokens: list[Token]) -> list[BaseRoute]:
    from jorel.web.api import create_api

    def pipeline_named(name: str) -> Pipeline:
        if name not in replica.pipelines:
            raise JorelError(f"pipeline {name!r} is not running on this replica")
        return replica.pipelines[name].pipeline

    return [
        Route("/", Response((_PAGE / "index.html").read_bytes(), media_type="text/html"), methods=["GET"]),
        Mount("/static", StaticFiles(directory=_PAGE / "static")),
        Mount("", create_api(database, tokens, pipeline_named, replica.config)),
    ]


_OFF = Mount("", PlainTextResponse("The API and the page are off. Set JOR_EL_ADMIN_TOKEN to turn them on.\n", 404))


def _with_headers(app: ASGIApp) -> ASGIApp:
    """Adds the headers that keep a browser strict."""

    async def wrapped(scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = list((dict(_HEADERS) | dict(message["headers"])).items())
            await send(message)

        await app(scope, receive, send_with_headers)

    return wrapped
