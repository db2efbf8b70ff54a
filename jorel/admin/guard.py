"""What stands before the API: the token is checked before anything is read."""

import hashlib
import hmac

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_ON_EVERY_ANSWER = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self._app, self._digest = app, _digest(token.encode())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)

        async def send_marked(message: Message) -> None:
            if message["type"] == "http.response.start":
                message["headers"] = [*message["headers"], *_ON_EVERY_ANSWER]
            await send(message)

        if not self._admits(Headers(scope=scope).get("authorization", "")):
            detail = "send the admin token as `Authorization: Bearer TOKEN`"
            refusal = JSONResponse({"detail": detail}, 401, {"www-authenticate": "Bearer"})
            return await refusal(scope, receive, send_marked)
        return await self._app(scope, receive, send_marked)

    def _admits(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return (
            hmac.compare_digest(_digest(token.strip().encode("latin-1")), self._digest) and scheme.lower() == "bearer"
        )


def _digest(token: bytes) -> bytes:
    """Digests are compared, so that the time taken does not tell the token's length either."""
    return hashlib.sha256(token).digest()
