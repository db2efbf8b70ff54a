import httpx
import pytest

from jorel.web.api import create_api
from jorel.web.tokens import Token
from tests.service.conftest import world  # noqa: F401
from tests.support.admin import TOKEN, Api


@pytest.fixture
async def api(store):
    transport = httpx.ASGITransport(create_api(store.database, [Token(TOKEN)], lambda _: store.pipeline))
    headers = {"authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(transport=transport, base_url="http://jorel/api/v1", headers=headers) as client:
        yield Api(client)
