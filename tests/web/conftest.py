import shutil
from types import SimpleNamespace

import pytest
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette

from jorel.connectors.http import listen, serve
from jorel.web import server
from jorel.web.tokens import Role, Token
from tests.service.conftest import world  # noqa: F401
from tests.support.timeline import pipeline, route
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
_FIREFOX_OFF_THE_NETWORK = {
    # All but loopback goes to a proxy that is not there.
    "network.proxy.type": 1,
    **{f"network.proxy.{scheme}": "127.0.0.1" for scheme in ("http", "ssl")},
    **{f"network.proxy.{scheme}_port": 1 for scheme in ("http", "ssl")},
    "network.proxy.failover_direct": False,
    "network.proxy.allow_bypass": False,
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
}
_BROWSERS = {
    "chromium": (["chromium", "chromium-browser", "google-chrome"], {"args": _OFF_THE_NETWORK}),
    # This channel drives a stock Firefox, over WebDriver BiDi.
    "firefox": (["firefox-esr", "firefox"], {"channel": "moz-firefox", "firefox_user_prefs": _FIREFOX_OFF_THE_NETWORK}),
}
expect.set_options(timeout=20_000)


@pytest.fixture
def browser_name():
    return "chromium"


@pytest.fixture
async def page(browser_name):
    """A tab. An uncaught error in it, or anything that its policy had to block, fails the test."""
    programs, options = _BROWSERS[browser_name]
    if not (program := next(filter(None, map(shutil.which, programs)), None)):
        pytest.skip(f"{browser_name} is not on PATH; scripts/install_browser.sh installs it")
    async with async_playwright() as playwright:
        browser = await playwright[browser_name].launch(executable_path=program, **options)
        tab, faults = await browser.new_page(timezone_id="Asia/Tokyo", locale="en-GB"), []
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("console", lambda line: "Content Security Policy" in line.text.replace("-", " ") and faults.append(line))
        yield tab
        await browser.close()
    assert not faults


@pytest.fixture
async def show(store, page):
    """Opens a view of the stepped store, whose clock stands still. It is quicker than a replica, and takes any state."""
    await store.start(pipeline(route("no"), route("all", message_type="digest")))

    class Running(dict):
        def __contains__(self, name):
            return name in store.all

        def __missing__(self, name):
            return store.all[name]

    tokens = [Token(TOKEN), Token("viewer", "support", Role.VIEWER), Token("operator", "on-call", Role.OPERATOR)]
    routes = server._admin_routes(SimpleNamespace(pipelines=Running(), config=object()), store.database, tokens)
    with listen("127.0.0.1", 0, "") as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}/"

        async def show(view="", token=TOKEN):
            await page.goto(f"{address}#token={token}")
            await page.wait_for_url(f"{address}#/")
            await page.evaluate("view => { location.hash = `#/${view}` }", view)

        async with serve(server._with_headers(Starlette(routes=routes)), listener, grace_seconds=5):
            yield show
            await page.goto("about:blank")
