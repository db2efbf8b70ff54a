"""Finding messages by condition and time, and acting on all of them."""

import json

from playwright.async_api import expect

from jorel.core.times import DAY
from jorel.operations import scan
from tests.support.timeline import TICK, published
from tests.web.browsing import button, press


def order(name, tenant, days, **more):
    delay = days and days * DAY // TICK
    return published(name, 0, delay, f"order-{name}", data=json.dumps({"tenant": tenant}).encode(), **more)


async def test_a_selector_lists_counts_and_acts_across_several_requests(store, show, page, monkeypatch):
    monkeypatch.setattr(scan, "CALL_SECONDS", 0)
    orders = [order(1, "acme", 1), order(2, "acme", 5), order(3, "acme", 5, message_type="digest")]
    await store.receive([*orders, order(4, "globex", 5), order(5, "acme", None), published("not-json", 0)])
    store.now += 1000
    await show("waiting")
    await expect(button(page, "Cancel matching")).to_be_disabled()
    where = page.get_by_label("Where", exact=True)
    await where.fill("data.tenant ==")
    await where.press("Enter")
    await expect(page.get_by_role("alert")).to_contain_text("where")
    await where.fill("data.tenant == 'acme'")
    await where.press("Enter")
    await expect(page.locator(".notice")).to_contain_text("could not be evaluated on 1 message")

    await page.get_by_label("Due from").fill("2030-01-03T09:00")
    await press(page, "Cancel matching")
    await expect(page.locator("dialog h1")).to_have_text("Cancel 2 messages?")
    await expect(page.locator("dialog dd").last).to_have_text("3 Jan 2030, 09:00:00.000 GMT+9")
    await press(page, "Cancel messages")
    await expect(page.locator("#toast")).to_have_text("Cancelled 2 messages.")

    await page.get_by_label("Due from").fill("")
    await press(page, "Erase matching")
    await press(page, "Erase messages")
    await expect(page.get_by_role("dialog", name="Erased 2 messages.")).to_contain_text("backups")
    await press(page, "Close")
    await where.fill("")
    await where.press("Enter")
    await expect(page.locator("tbody a")).to_have_text(["k", "order-4"])


async def test_a_mended_delay_counts_from_the_replay(store, show, page):
    await store.receive([order(1, "acme", None), order(2, "globex", None)])
    store.now += DAY
    await show("dead-letters?where=data.tenant == 'acme'")
    await press(page, "Replay matching")
    await page.get_by_label("Mend attributes").fill("delay=1h")
    await press(page, "Replay")
    await expect(page.locator("#toast")).to_have_text("Replayed 1.")
    await page.get_by_role("link", name="Waiting", exact=True).click()
    await expect(page.locator("[data-heading=Due] small")).to_have_text("2 Jan 2030, 10:00:00.000 GMT+9")
