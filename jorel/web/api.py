"""The operations over HTTP. Names go in the query or the body, never the path, since they may hold slashes."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer

from jorel.config import Config
from jorel.core.pipeline import Pipeline
from jorel.errors import JorelError
from jorel.operations import audit, charts, controls, dead_letters, routes, status, trace, waiting
from jorel.operations.inputs import Ambiguous, Input, KeyName, NotFound, RouteName, RouteScope, Scope, first_problem
from jorel.operations.scan import last_of
from jorel.operations.views import Count, View
from jorel.store.db.connections import Database
from jorel.store.db.failures import Unavailable
from jorel.store.dead_letters import MAX_ID
from jorel.web.auth import Guard
from jorel.web.pipeline_api import add_pipelines
from jorel.web.roles import RoleRoute, least_role
from jorel.web.selector_api import add_selecting
from jorel.web.tokens import Token

PREFIX = "/api/v1"
MAX_BODY_BYTES = 256_000


class Problem(View):
    detail: str


class Me(View):
    name: str
    role: str
    may: list[str]
    """The ids of the operations that this role may call."""


class Replay(dead_letters.Selection, dead_letters.Mend):
    pass


_STATUS_OF: dict[type[JorelError], int] = {NotFound: 404, Ambiguous: 409, Unavailable: 503, JorelError: 400}
_PROBLEMS: dict[int | str, dict[str, Any]] = {
    code: {"model": Problem, "description": description}
    for code, description in {
        400: "It cannot be done as asked",
        401: "The token is missing or wrong",
        403: "The token's role may not do this",
        404: "There is no such thing",
        409: "It could mean several things, so nothing was changed",
        413: "The body is too large",
        422: "The request is malformed",
        503: "Postgres is away",
    }.items()
}
_PROBLEMS[413]["content"] = {"text/plain": {}}  # the framework's own answer, where the request states its length


def create_api(
    database: Database, tokens: list[Token], pipeline_named: Callable[[str], Pipeline], file: Config | None = None
) -> FastAPI:
    """Every path of this app needs a token, so what is open belongs in an app that mounts it."""
    if not tokens or not all(token.text for token in tokens):
        raise JorelError("the API needs a token")
    api = FastAPI(
        title="Jor-El",
        version=version("jorel"),
        openapi_url=f"{PREFIX}/openapi.json",
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        max_body_size=MAX_BODY_BYTES,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={RequestValidationError: _malformed, JorelError: _refused},
    )
    api.add_middleware(Guard, tokens=tokens)
    # The guard checks the token. This dependency only puts it in the OpenAPI document.
    router = APIRouter(
        prefix=PREFIX, route_class=RoleRoute, responses=_PROBLEMS, dependencies=[Depends(HTTPBearer(auto_error=False))]
    )
    _add_access(router, database)
    _add_questions(router, database)
    _add_actions(router, database)
    add_selecting(router, database)
    _add_dead_letters(router, database, pipeline_named)
    if file:
        add_pipelines(router, database, file)
    api.include_router(router)
    return api


def _add_access(router: APIRouter, database: Database) -> None:
    @router.get("/me")
    async def get_me(request: Request, _: Annotated[Input, Query()]) -> Me:
        """Whose token this is, and what it may do."""
        token: Token = request.auth
        names = [route.name for route in router.routes if isinstance(route, RoleRoute)]
        return Me(name=token.name, role=str(token.role), may=[name for name in names if least_role(name) <= token.role])

    @router.get("/audit")
    async def list_audit(query: Annotated[audit.AuditQuery, Query()]) -> audit.AuditPage:
        """Who did what in the last 90 days, newest first."""
        return await audit.page(database, query)


def _add_questions(router: APIRouter, database: Database) -> None:
    @router.get("/status")
    async def get_status(query: Annotated[Scope, Query()]) -> status.Status:
        """How each pipeline, route and lane is doing."""
        return await status.status(database, query.pipeline)

    @router.get("/charts")
    async def get_charts(query: Annotated[RouteScope, Query()]) -> charts.Charts:
        """Throughput and lateness in the last hour, and what falls due in the next hour and day."""
        return await charts.charts(database, query)

    @router.get("/waiting")
    async def list_waiting(query: Annotated[waiting.WaitingQuery, Query()]) -> waiting.WaitingPage:
        """Waiting outputs, soonest first, and then open windows or their members, soonest first."""
        return await waiting.waiting(database, query)

    @router.get("/trace")
    async def trace_key(query: Annotated[trace.TraceQuery, Query()]) -> trace.Trace:
        """What happened to an id's messages, of every type unless one is given, and what of them waits."""
        return await trace.trace(database, query)


def _add_actions(router: APIRouter, database: Database) -> None:
    @router.post("/cancel")
    async def cancel_key(key: KeyName) -> controls.Cancelled:
        """Drops a key's waiting messages."""
        return await controls.cancel(database, key)

    @router.post("/flush")
    async def flush_key(key: KeyName) -> controls.Flushed:
        """Sends a key's waiting messages now."""
        return await controls.flush(database, key)

    @router.post("/flush-route")
    async def flush_route(route: RouteName) -> routes.RouteFlushed:
        """Fires all of a route's windows."""
        return await routes.flush(database, route)

    @router.post("/pause")
    async def pause_route(route: RouteName) -> routes.Paused:
        """Stops a route from publishing. It still stores."""
        return await routes.set_paused(database, route, True)

    @router.post("/resume")
    async def resume_route(route: RouteName) -> routes.Paused:
        """Lets a paused route publish again."""
        return await routes.set_paused(database, route, False)

    @router.get("/reroute/count")
    async def count_reroute(query: Annotated[routes.Move, Query()]) -> Count:
        """How many outputs this reroute would move."""
        return await routes.count_bound_for(database, query)

    @router.post("/reroute")
    async def reroute(order: routes.Reroute) -> routes.Rerouted:
        """Moves the outputs that wait for one topic, sink or pipeline to another."""
        return await routes.reroute(database, order)


def _add_dead_letters(router: APIRouter, database: Database, pipeline_named: Callable[[str], Pipeline]) -> None:
    @router.get("/dead-letters")
    async def list_dead_letters(query: Annotated[dead_letters.PageQuery, Query()]) -> dead_letters.DeadLetterPage:
        """Oldest first, without bodies."""
        return await dead_letters.page(database, query)

    @router.get("/dead-letters/count", response_model_exclude_none=True)
    async def count_dead_letters(query: Annotated[dead_letters.Counting, Query()]) -> dead_letters.LetterCount:
        """How many a replay or a purge with this filter would take."""
        return await last_of(dead_letters.count(database, query), in_one_call=bool(query.where))

    @router.post("/dead-letters/replay", response_model_exclude_none=True)
    async def replay_dead_letters(order: Replay) -> dead_letters.Replayed:
        """Runs inputs through today's config again, and sends outputs to their topic again."""
        return await last_of(dead_letters.replay(database, order, order, pipeline_named), in_one_call=bool(order.where))

    @router.post("/dead-letters/purge", response_model_exclude_none=True)
    async def purge_dead_letters(which: dead_letters.Selection) -> dead_letters.Purged:
        """Deletes dead letters for good."""
        return await last_of(dead_letters.purge(database, which), in_one_call=bool(which.where))

    @router.get("/dead-letters/{id}")
    async def show_dead_letter(id: Annotated[int, Path(ge=1, le=MAX_ID)]) -> dead_letters.DeadLetterView:
        """One dead letter, with its body."""
        return await dead_letters.show(database, id)


async def _malformed(_: Request, error: RequestValidationError) -> JSONResponse:
    return JSONResponse({"detail": first_problem(error.errors())}, 422)


async def _refused(_: Request, error: JorelError) -> JSONResponse:
    code = next(code for kind, code in _STATUS_OF.items() if isinstance(error, kind))
    return JSONResponse({"detail": str(error)}, code, {"retry-after": "1"} if code == 503 else None)
