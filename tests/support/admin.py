"""The HTTP API as a script uses it."""

TOKEN = "the-admin-token"


class Api:
    def __init__(self, client):
        self.client = client

    async def get(self, path, expect=200, **query):
        return _answer(await self.client.get(path, params=query), expect)

    async def post(self, path, expect=200, **body):
        return _answer(await self.client.post(path, json=body), expect)

    async def pages(self, path, **query):
        """The items of every page."""
        page = await self.get(path, **query)
        items = page["items"]
        while page["next"]:
            page = await self.get(path, **query, cursor=page["next"])
            items += page["items"]
        return items

    async def route(self, name="default"):
        [found] = [each for each in (await self.get("status"))["routes"] if each["route"] == name]
        return found


def _answer(response, expect):
    assert response.status_code == expect, response.text
    return response.json()
