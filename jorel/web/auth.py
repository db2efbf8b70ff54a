"""The API's guard, which checks the admin token before anything is read."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jorel.connectors.http import BearerToken

_ON_EVERY_ANSWER = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._token = app, BearerToken(token)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ON_EVERY_ANSWER]
            await send(message)

        if not self._token.admits(Headers(scope=scope)):
            detail = "send the admin token as `Authorization: Bearer TOKEN`"
            refusal = JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})
            return await refusal(scope, receive, send_marked)
        return await self._app(scope, receive, send_marked)
