"""The page never looks healthier than the system is."""

from google.pubsub_v1 import types
from playwright.async_api import expect

from jorel.core.times import MINUTE, SECOND
from tests.support.timeline import START, TICK, pipeline, published, route
from tests.support.world import INGRESS, message
from tests.web.browsing import button, figure, hold, press, refresh, row, search, tile
from tests.web.test_page import signed_in

A_MINUTE = MINUTE // TICK


def verdict(page):
    return page.get_by_role("heading", level=1)


async def test_silence_takes_back_the_verdict_the_countdowns_and_the_buttons(store, show, page):
    await store.receive([published(1, 0, 5 * A_MINUTE)])
    await page.clock.install()
    await page.set_viewport_size({"width": 1000, "height": 400})
    await show()
    await expect(row(page, "default")).to_contain_text("in 5 min")
    await expect(verdict(page)).to_have_text("Keeping up")

    actions = await hold(page, "pause")
    await press(page, "Pause default")
    await expect(page.locator("#toast")).to_have_text("Working…")
    polls = await hold(page, "status")
    await page.clock.fast_forward(10_000)
    await expect(page.locator("#toast")).to_contain_text("No answer after")
    await expect(verdict(page)).to_have_text("Health unknown")
    await expect(page.locator("#live")).to_have_text("Stale")
    await expect(row(page, "default").locator(".pill")).to_have_text("unknown")
    await expect(row(page, "default").locator("time")).to_have_text("1 Jan 2030, 09:05:00.000 GMT+9")
    await expect(button(page, "Pause digest")).to_be_disabled()
    await page.evaluate("scrollTo(0, 9999)")
    await expect(page.locator("#trouble")).to_be_in_viewport()

    await actions[0].abort()
    await expect(page.locator("#toast")).to_contain_text("It may or may not have been done.")
    await page.route("**/api/v1/status", lambda route: route.continue_())
    assert polls
    await refresh(page)
    await expect(verdict(page)).to_have_text("Keeping up")
    await expect(page.locator("#trouble")).to_have_count(0)


async def test_another_pipelines_failing_topic_and_a_deleted_subscription_are_the_verdict(world, page):
    config = """
    default: {steps: [send: {pipeline: billing}], topic-name: out}
    pipelines:
      billing: {default: {topic-name: invoices}}
    """
    await world.configure(config)
    await world.broker.delete_topic(types.DeleteTopicRequest.pb()(topic=f"projects/{world.project}/topics/invoices"))
    await world.create_topic("out")
    await signed_in(world, page, None)
    await world.send(message("a", delay=0))
    await expect(verdict(page)).to_have_text("A topic is failing")
    await expect(page.locator(".notice")).to_contain_text(["Route default of pipeline billing cannot publish"])

    await page.get_by_role("link", name="Waiting", exact=True).click()
    gone = types.DeleteSubscriptionRequest.pb()(subscription=f"projects/{world.project}/subscriptions/{INGRESS}")
    await world.broker.delete_subscription(gone)
    await expect(page.locator("#live")).to_have_text("Input is not being read")


async def test_the_figures_agree_and_do_not_flatter(store, show, page):
    await store.receive([published(1, 0, 0, None), published(2, 0, 200 * A_MINUTE)])
    store.now = START + 90 * MINUTE
    await store.try_everything()
    now = 90 * A_MINUTE
    await store.receive([published(n, now, 100, message_type="digest") for n in (3, 4)])
    for second in range(1, 22):
        await store.move(START + 90 * MINUTE + second * SECOND)
    await show()
    await expect(verdict(page)).to_have_text("Running late")
    await expect(tile(page, "Overdue")).to_contain_text("a window is overdue by 20 s")
    await expect(figure(page, "Lateness, p99")).to_have_text("> 1 h")
    await expect(figure(page, "Waiting")).to_have_text("3")
    await expect(page.locator("[data-heading=Waiting] a")).to_have_text(["1", "2"])
    await expect(page.locator("tbody .pill")).to_have_text(["on time", "late"])
    await expect(row(page, "digest").locator("time")).to_contain_text("s ago")
    await expect(figure(page, "Sent a second")).to_have_text("<0.1")
    await press(page, "Pause default")
    await expect(figure(page, "Sent a second")).to_have_text("0")


async def test_what_a_rate_limit_holds_is_not_late_and_a_repeat_is_marked(store, show, page):
    store.obeys_limits = True
    await store.start(pipeline(route("no", rate_limit="1/h")))
    await store.receive([*(published(n, 0, 0, None) for n in range(3)), published(3, 0, jorel_repeat="1h")])
    await store.try_everything()
    await show()
    await expect(row(page, "default").locator(".pill")).to_have_text("rate limited")
    await expect(tile(page, "Overdue")).to_have_text("Overdue02 held by a rate limit")
    await show("waiting?only=windows")
    await expect(page.locator("tbody .pill")).to_have_text(["repeats"])


async def test_an_address_or_a_search_that_fails_leaves_nothing_else_on_screen(store, show, page):
    await store.receive([published(1, 0), published(2, 0, None)])
    for address, said in [
        ("?pipeline=nope", "There is no pipeline 'nope'"),
        ("dead-letters?route=nope", "There is no route 'nope'"),
        ("waiting?cursor=NOPE", "cursor"),
        ("nope", "There is no such view"),
        (f"key?id={'x' * 2000}", "at most 1024"),
    ]:
        await show("key?id=k")
        await expect(button(page, "Cancel")).to_be_visible()
        await page.evaluate("address => { location.hash = `#/${address}` }", address)
        await expect(page.get_by_role("alert")).to_contain_text(said)
        await expect(page.locator("main :is(tbody, .tile, button[aria-disabled=false]:not(.pager *))")).to_have_count(0)

    await search(page, "k")
    await expect(button(page, "Cancel")).to_be_visible()
    await hold(page, "trace?*")
    await search(page, "another")
    assert not await button(page, "Cancel").count()
