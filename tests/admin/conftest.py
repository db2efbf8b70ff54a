import httpx
import pytest

from jorel.admin.api import create_api
from tests.service.conftest import world  # noqa: F401
from tests.support.admin import TOKEN, Api
from tests.support.stepped_store import SteppedStore


@pytest.fixture
async def store(database_url):
    store = SteppedStore(database_url)
    yield store
    await store.database.aclose()


@pytest.fixture
async def api(store):
    transport = httpx.ASGITransport(create_api(store.database, TOKEN, lambda _: store.pipeline))
    headers = {"authorization": f"Bearer {TOKEN}"}
    async with httpx.AsyncClient(transport=transport, base_url="http://jorel/api/v1", headers=headers) as client:
        yield Api(client)
