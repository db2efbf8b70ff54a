"""The main flows, in Firefox."""

from tests.support.timeline import published
from tests.support.waiting import until
from tests.web.browsing import program_named
from tests.web.firefox import ENTER, firefox
from tests.web.served import TOKEN


async def test_an_operator_can_work_in_firefox(store, site, tmp_path):
    program = program_named("firefox-esr", "firefox")
    await store.receive([published(n, 0, 10**5 + n, f"key-{n}") for n in range(120)])
    await store.receive([published("dead", 0, None, data=b"\xff\x00")])
    store.now += 1000
    async with firefox(program, tmp_path) as tab:
        await tab.goto(site)
        await tab.find("#sign-in input:focus")
        await tab.type(TOKEN + ENTER)
        await tab.find("h1", "Keeping up")
        await tab.click("[aria-label='Pause default']")
        await tab.find("[aria-label='Resume default']:focus")
        await tab.type(ENTER)
        await tab.find("#toast", "Resumed default.")

        await tab.click("nav a", "Waiting")
        await tab.click("button[aria-disabled=false]", "Next")
        await tab.find("tbody tr:first-child", "key-50")
        await tab.type(ENTER)
        await tab.find("tbody tr:first-child", "key-100")

        await tab.type("/key-7 " + ENTER)
        await tab.click("td button", "Cancel")
        await tab.click("dialog button", "Cancel messages")
        await tab.find(".timeline strong", "cancelled")

        await tab.click("nav a", "Dead letters")
        await tab.click("td button", "View")
        await tab.click("dialog button", "Download")
        await until(lambda: [file.read_bytes() for file in tmp_path.glob("*.bin")] == [b"\xff\x00"])
        await tab.click("dialog textarea")
        await tab.type("delay=1h")
        await tab.click("dialog button", "Replay")
        await tab.find("#toast", "Replayed 1.")
        await tab.click("nav a", "Audit")
        await tab.find("tbody tr", "replay")
    assert not tab.faults
