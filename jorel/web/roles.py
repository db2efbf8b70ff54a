"""What each role may do, and what a viewer may not see."""

import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute

from jorel.core.effects import Outcome
from jorel.web.tokens import Role

# By operation id. One that is not listed is for admins alone.
_LEAST_ROLES = {
    **dict.fromkeys(
        [
            *("get_me", "get_status", "get_charts", "list_waiting", "trace_key", "list_audit", "count_reroute"),
            *("count_waiting", "list_dead_letters", "count_dead_letters"),
            *("list_pipelines", "graph_pipelines", "show_pipeline", "pipeline_history"),
        ],
        Role.VIEWER,
    ),
    **dict.fromkeys(
        [
            *("show_dead_letter", "replay_dead_letters"),
            *("cancel_key", "flush_key", "flush_route", "pause_route", "resume_route"),
            *("cancel_keys", "flush_keys", "cancel_selected", "flush_selected", "export_waiting"),
        ],
        Role.OPERATOR,
    ),
}
_PROBES = ("where", "reason", "bodies")  # parameters that show a body, or tell something of it
_BODIES = ("data", "data_base64")
_MAY_QUOTE_BODIES = ("reason", "error", "jorel-error", "jorel-reason")


def least_role(operation: str) -> Role:
    return _LEAST_ROLES.get(operation, Role.ADMIN)


class RoleRoute(APIRoute):
    """Checks the caller's role before the request is read."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def checked(request: Request) -> Response:
            role, needed = request.auth.role, least_role(self.name)
            if role < needed:
                return _forbidden("this", needed, role)
            if role > Role.VIEWER:
                return await handle(request)
            if probe := next((name for name in _PROBES if name in request.query_params), None):
                return _forbidden(f"`{probe}`", Role.OPERATOR, role)
            response = await handle(request)
            return JSONResponse(json.loads(bytes(response.body), object_hook=_without_bodies), response.status_code)

        return checked


def _forbidden(what: str, needed: Role, role: Role) -> Response:
    return JSONResponse({"detail": f"{what} needs the role {needed}, and the token's role is {role}"}, 403)


def _without_bodies(fields: dict[str, Any]) -> dict[str, Any]:
    """Of a failure's reason it leaves the first part, which says where it happened."""
    is_failure = fields.get("outcome") in (Outcome.DEAD, Outcome.EXPIRED)
    for name, value in fields.items():
        if name in _BODIES and "data_base64" in fields:
            fields[name] = None
        elif (name in _MAY_QUOTE_BODIES or (name == "detail" and is_failure)) and ": " in str(value):
            fields[name] = f"{str(value).partition(': ')[0]}: (hidden from a viewer)"
    return fields
