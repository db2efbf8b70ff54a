from types import SimpleNamespace

import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette

from jorel.connectors.http import listen, serve
from jorel.web import server
from jorel.web.tokens import Role, Token
from tests.service.conftest import world  # noqa: F401
from tests.support.timeline import pipeline, route
from tests.web.browsing import program_named
from tests.web.served import TOKEN

_OFF_THE_NETWORK = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
expect.set_options(timeout=20_000)


@pytest.fixture
async def page():
    """A tab in Chromium. An uncaught error in it, or anything that its policy had to block, fails the test."""
    chromium = program_named("chromium", "chromium-browser", "google-chrome")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium, args=_OFF_THE_NETWORK)
        tab, faults = await browser.new_page(timezone_id="Asia/Tokyo", locale="en-GB"), []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        yield tab
        await browser.close()
    assert not faults


@pytest.fixture
async def site(store):
    """The page's address, on the stepped store. It is quicker than a replica, and its clock stands still."""
    await store.start(pipeline(route("no"), route("all", message_type="digest")))

    class Running(dict):
        def __contains__(self, name):
            return name in store.all

        def __missing__(self, name):
            return store.all[name]

    tokens = [Token(TOKEN), Token("viewer", "support", Role.VIEWER), Token("operator", "on-call", Role.OPERATOR)]
    routes = server._admin_routes(SimpleNamespace(pipelines=Running(), config=object()), store.database, tokens)
    with listen("127.0.0.1", 0, "") as listener:
        async with serve(server._with_headers(Starlette(routes=routes)), listener, grace_seconds=5):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/"


@pytest.fixture
def show(site, page):
    """Signs in to that site, and opens a view."""

    async def show(view="", token=TOKEN):
        await page.goto(f"{site}#token={token}")
        await page.wait_for_url(f"{site}#/")
        await page.evaluate("view => { location.hash = `#/${view}` }", view)

    return show
