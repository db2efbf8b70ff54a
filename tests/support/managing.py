"""The API's pipeline operations, served in this process on a world's database and latest config."""

import asyncio
import time
from contextlib import aclosing, asynccontextmanager

import httpx

from jorel.config import load_config
from jorel.store.db.connections import Database
from jorel.web.api import create_api
from jorel.web.tokens import Token


class Managing:
    def __init__(self, client):
        self.client = client

    async def get(self, verb, **query):
        return _answer(await self.client.get(f"/api/v1/pipelines/{verb}".rstrip("/"), params=query), 200)

    async def post(self, verb, **body):
        return _answer(await self.client.post(f"/api/v1/pipelines/{verb}", json=body), 200)

    async def refused(self, verb, **body):
        return _answer(await self.client.post(f"/api/v1/pipelines/{verb}", json=body), 400)["detail"]


def _answer(response, code):
    assert response.status_code == code, response.text
    return response.json()


@asynccontextmanager
async def managing(world):
    file = load_config(world.config_path)
    async with aclosing(Database(world.database_url)) as database:
        transport = httpx.ASGITransport(
            create_api(database, [Token("token")], lambda name: file.named(name).pipeline, file)
        )
        headers = {"authorization": "Bearer token"}
        async with httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1", headers=headers) as client:
            yield Managing(client)


async def attention(api, name, holding=""):
    """Waits for `status` to say that the pipeline needs attention, and returns why."""
    give_up = time.monotonic() + 30
    while True:
        pipelines = (await api.client.get("/api/v1/status")).json()["pipelines"]
        reason = next((each["attention"] for each in pipelines if each["name"] == name), None)
        if reason and holding in reason:
            return reason
        assert time.monotonic() < give_up, f"{name}'s reason is still {reason!r}"
        await asyncio.sleep(0.05)


async def ok(command):
    result = await command
    assert result.code == 0, result.err
    return result.out
