"""A button acts once, and on what the operator saw."""

import pytest
from playwright.async_api import expect

from tests.support.world import bodies, message
from tests.web.browsing import hold, press
from tests.web.test_page import signed_in


def dead(count, delay):
    return [message(number, delay=delay) for number in range(count)]


async def open_dead_letters(world, page, *letters):
    await signed_in(world, page)
    await world.send(*letters)
    await page.get_by_role("link", name="Dead letters").click()
    await expect(page.locator("tbody tr")).to_have_count(len(letters))
    await expect(page.locator("nav .count")).to_have_text(str(len(letters)))


async def second_click(page, name):
    """The second half of a double click, which lands on whatever the first half brought under the pointer."""
    await page.get_by_role("button", name=name, exact=True).last.hover()
    await page.mouse.down(click_count=2)
    await page.mouse.up(click_count=2)


@pytest.mark.parametrize("verb", ["Purge", "Replay"])
async def test_a_bulk_action_takes_the_filter_on_screen_and_only_what_it_counted(world, page, verb):
    await open_dead_letters(world, page, *dead(4, "soon"), *dead(7, "never"))
    # The list cannot catch up with the filter, as with a slow replica.
    await page.clock.set_fixed_time(await page.evaluate("Date.now() / 1000"))
    await hold(page, "dead-letters?*")
    await page.get_by_label("Route", exact=True).select_option("default")
    await page.get_by_label("Filter by reason").fill("soon")
    await page.get_by_role("button", name=verb).click()
    await expect(page.locator("dialog h1")).to_have_text(f"{verb} 4 dead letters?")
    await expect(page.locator("dialog dd")).to_have_text(["default", "default", "soon"])

    await world.send(*dead(3, "soon"))
    await world.stored("dead_letters", 14)
    if verb == "Replay":
        await page.get_by_label("Mend attributes").fill("delay=0")
    await press(page, verb)
    await expect(page.locator("#toast")).to_have_text(f"{verb.removesuffix('e')}ed 4.")
    assert world.count("dead_letters") == 10


async def test_a_double_click_acts_once(world, page):
    await open_dead_letters(world, page, *dead(1, "soon"))
    posted = []
    page.on("request", lambda request: request.method == "POST" and posted.append(request.url.rpartition("/")[2]))
    await page.get_by_role("button", name="View dead letter").click()
    await press(page, "Purge")
    await expect(page.locator("dialog h1").last).to_have_text("Purge 1 dead letter?")
    await second_click(page, "Purge")
    for still_open in (2, 1):
        await expect(page.locator("dialog")).to_have_count(still_open)
        await press(page, "Back")

    await page.get_by_role("link", name="Overview").click()
    await press(page, "Pause default")
    await second_click(page, "Resume default")
    await press(page, "Pause order")
    await expect(page.get_by_role("heading", name="2 routes are paused")).to_be_visible()
    assert posted == ["pause", "pause"]


async def test_a_row_leads_to_its_own_key_whatever_the_steps_did_to_its_attributes(world, page):
    config = """
    default: {topic-name: out}
    routing:
      - {message-type: order, steps: [set: {attributes.message-type: "'invoice'"}, send: out]}
      - {message-type: secret, steps: [delete: attributes.aggregation-id, send: out]}
    """
    await signed_in(world, page, config)
    await world.send(
        *(message(kind, delay="1h", message_type=kind, aggregation_id=7) for kind in ("order", "secret", "invoice"))
    )
    for route, verb, confirm, left in [("order", "Cancel", "Cancel messages", 2), ("secret", "Flush", "Send now", 1)]:
        await page.get_by_role("link", name="Waiting", exact=True).click()
        row = page.locator("tbody tr").filter(has=page.locator("td:nth-child(3)", has_text=route))
        await expect(page.get_by_role("heading", name="Waiting", exact=True)).to_be_visible()
        await row.get_by_role("link").click()
        await row.get_by_role("button", name=verb).click()
        await press(page, confirm)
        await world.stored("outbox", left)
    assert bodies(await world.outputs("out", 1)) == ["secret"]
    assert world.sql("SELECT route FROM outbox JOIN lanes ON id = lane") == [("default",)]
