"""The API's guard, which checks the token before anything is read."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from jorel.connectors.http import BearerToken
from jorel.operations.audit import token_name
from jorel.web.tokens import Token

_ON_EVERY_ANSWER = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Guard:
    def __init__(self, app: ASGIApp, tokens: list[Token]) -> None:
        self._app, self._tokens = app, [(BearerToken(each.text), each) for each in tokens]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ON_EVERY_ANSWER]
            await send(message)

        headers = Headers(scope=scope)
        if not (held := [token for bearer, token in self._tokens if bearer.admits(headers)]):
            detail = "send a token as `Authorization: Bearer TOKEN`"
            refusal = JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})
            return await refusal(scope, receive, send_marked)
        with token_name.set(held[0].name):
            return await self._app({**scope, "auth": held[0]}, receive, send_marked)
