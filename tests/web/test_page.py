"""The page, in a real browser, on real replicas."""

import json
import re

from playwright.async_api import expect

from tests.support.commands import read_through, started
from tests.support.world import bodies, message, numbered
from tests.web.browsing import figure, press
from tests.web.served import TOKEN, address_of

CONFIG = """
default: {topic-name: out}
routing:
  - {message-type: order, topic-name: orders}
pipelines:
  billing: {default: {topic-name: invoices}}
"""
MARKUP = "<img src=x onerror=alert(1)><b>&amp;#?\"'"


async def signed_in(world, page, config=CONFIG):
    replica = await world.start(config, JOR_EL_HTTP_PORT="0", JOR_EL_ADMIN_TOKEN=TOKEN)
    await page.goto(f"{await address_of(replica)}/#token={TOKEN}")
    return replica


async def test_the_link_that_dev_prints_opens_the_page_and_nothing_shows_without_its_token(tmp_path, page, world):
    here = {"cwd": tmp_path, "PUBSUB_EMULATOR_HOST": world.address, "JOR_EL_POSTGRES_URL": world.database_url}
    async with started("dev", **here) as dev:
        address, token = re.search(r"(http://\S+)#token=(\S+)", await read_through(dev, "In another terminal")).groups()
        requested = []
        page.on("request", lambda request: requested.append(request.url))
        await page.goto(f"{address}#token={token}")
        await expect(page.get_by_text("Nothing sent in the last hour")).to_be_visible()
        assert token not in page.url
        assert all(url.startswith(address) and token not in url for url in requested)
        assert not await page.context.cookies()

        await press(page, "Sign out")
        await page.get_by_label("Token").fill("wröng ✓")
        await press(page, "Sign in")
        await expect(page.get_by_text("That token was refused.")).to_be_visible()
        await expect(page.locator("main")).to_have_count(0)
        await page.get_by_label("Token").fill(token)
        await press(page, "Sign in")
        await page.get_by_role("link", name="Dead letters").click()
        await expect(page.get_by_text("No dead letters")).to_be_visible()


async def test_an_operator_sees_what_waits_and_steers_it(world, page):
    replica = await signed_in(world, page)
    await page.get_by_label("Pipeline", exact=True).select_option("billing")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await press(page, "Pause default")
    await expect(page.get_by_role("heading", name="A route is paused")).to_be_visible()
    await page.get_by_label("Pipeline", exact=True).select_option("default")
    await expect(page.locator("tbody tr")).to_have_count(2)
    await press(page, "Pause default")
    await expect(page.get_by_role("button", name="Resume default")).to_be_visible()
    orders = [message(f"order {n}", delay=1800, message_type="order", aggregation_id=n) for n in range(60)]
    await world.send(*numbered(range(3)), *orders)
    await expect(figure(page, "Waiting")).to_have_text("63")
    await expect(figure(page, "Overdue")).to_have_text("3")
    assert not world.received["out"]
    await press(page, "Resume default")
    await world.outputs("out", 3)
    assert world.sql("SELECT pipeline FROM routes WHERE paused") == [("billing",)]

    await page.get_by_role("link", name="60").click()
    await expect(page.locator("tbody tr")).to_have_count(50)
    await press(page, "Next page")
    await expect(page.locator("tbody tr")).to_have_count(10)
    await press(page, "Previous page")
    await expect(page.locator("tbody tr")).to_have_count(50)

    for key, verb, confirm, last in [
        ("7", "Cancel", "Cancel messages", "cancelled"),
        ("8", "Flush", "Send now", "sent"),
    ]:
        await page.get_by_label("Find a key").fill(key)
        await page.keyboard.press("Enter")
        await expect(page.get_by_role("heading", name=f"Key {key}")).to_be_visible()
        await press(page, verb)
        await press(page, confirm)
        await expect(page.locator(".timeline strong")).to_have_text(["received", verb.lower(), last])
    assert bodies(await world.outputs("orders", 1)) == ["order 8"]

    await page.set_viewport_size({"width": 375, "height": 700})
    await page.get_by_role("link", name="Overview").click()
    await expect(page.get_by_role("img", name="58 outputs, by the minute")).to_be_visible()
    await expect(page.get_by_role("img", name="Lateness by the minute")).to_be_visible()
    assert await page.locator("html").evaluate("root => root.scrollWidth") <= 375

    replica.kill()
    await expect(page.locator("#trouble")).to_contain_text("the replica does not answer")


async def test_dead_letters_stay_text_and_can_be_mended_replayed_and_purged(world, page):
    await signed_in(world, page)
    body = f"<script>alert(1)</script>{MARKUP}\x1b[2J\u202e"
    await world.send(
        message(body, {MARKUP: MARKUP}, delay="<i>soon</i>", aggregation_id=MARKUP, message_type=MARKUP),
        *[message(number, Delay=1) for number in range(2)],
    )
    await page.get_by_role("link", name="Dead letters").click()
    await expect(page.get_by_role("cell", name="<i>soon</i>")).to_be_visible()
    await page.get_by_role("link", name=MARKUP).click()
    await expect(page.get_by_role("heading", level=1)).to_have_text(f"Key {MARKUP}")
    await expect(page.locator(".timeline")).to_contain_text("<i>soon</i>")
    await press(page, re.compile("View dead letter"))
    await expect(page.locator("dialog pre")).to_have_text(json.dumps(body)[1:-1].replace('\\"', '"'))
    await expect(page.locator("dialog dt").filter(has_text=MARKUP)).to_be_visible()
    assert not await page.locator(":is(main, dialog) :is(img, b, i, script)").count()

    await page.get_by_label("Mend attributes").fill("delay = 0\n-message-type")
    await press(page, "Replay")
    [output] = await world.outputs("out", 1)
    assert (output.data.decode(), output.attributes) == (body, {MARKUP: MARKUP, "aggregation-id": MARKUP})

    await page.get_by_role("link", name="Dead letters").click()
    await page.get_by_label("Filter by reason").fill("Delay")
    await page.keyboard.press("Enter")
    await press(page, "Replay matching")
    await press(page, "Replay")
    await expect(page.get_by_text("Replayed 0. 2 failed again.")).to_be_visible()
    await press(page, "Purge matching")
    await press(page, "Back")
    assert world.count("dead_letters") == 2
    await press(page, "Purge matching")
    await press(page, "Purge")
    await expect(page.get_by_text("No dead letters match")).to_be_visible()
    assert world.count("dead_letters") == 0
