"""The page works by keyboard, and on a narrow screen."""

from playwright.async_api import expect

from tests.support.timeline import published
from tests.web.browsing import button, press, refresh, row


async def test_a_redraw_keeps_focus_typing_and_selected_text(store, show, page):
    await store.receive([published(n, 0, 1000 + n, f"key-{n}") for n in range(120)])
    await show()
    await button(page, "Pause default").press("Enter")
    await expect(button(page, "Resume default")).to_be_focused()

    await show("waiting")
    routes = page.get_by_label("Route", exact=True)
    await routes.press("ArrowDown")
    await expect(page.locator(".pager")).to_contain_text("Page 1 · 120 in all")
    await expect(routes).to_be_focused()
    assert page.url.endswith("route=default")

    link = page.get_by_role("link", name="key-5", exact=True)
    await link.focus()
    await link.evaluate("link => getSelection().selectAllChildren(link)")
    await store.receive([published("sooner", 0, 500, "sooner")])
    await refresh(page)
    await expect(page.locator("tbody tr").first).to_contain_text("sooner")
    await expect(link).to_be_focused()
    assert await page.evaluate("String(getSelection())") == "key-5"

    await button(page, "Next page").focus()
    for first in ("key-49", "key-99"):
        await page.evaluate("scrollTo(0, 9999)")
        await page.keyboard.press("Enter")
        await expect(page.locator("tbody tr").first).to_contain_text(first)
        assert await page.evaluate("scrollY") == 0
    await expect(page.locator(".pager")).to_contain_text("Page 3")
    await expect(button(page, "Next page")).to_be_focused()

    await show("dead-letters")
    reason = page.get_by_label("Filter by reason")
    await reason.fill("half a wor")
    await refresh(page)
    await page.keyboard.press("d")
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("No dead letters match")).to_be_visible()
    await expect(reason).to_be_focused()
    await expect(reason).to_have_value("half a word")


async def test_a_phone_shows_every_rows_state_and_a_dialog_from_its_top(store, show, page):
    many = {f"name_{n}": n for n in range(40)}
    await store.receive([published(1, 0, 9000, message_type="digest"), published(2, 0, None, **many)])
    await page.set_viewport_size({"width": 360, "height": 640})
    for view, headings in [("", ["State", "Next due"]), ("waiting", ["Route", "Bound for", "Due"])]:
        await show(view)
        for heading in headings:
            cell = row(page, "digest").locator(f"[data-heading='{heading}']")
            await expect(cell).to_be_visible()
            assert await cell.evaluate("cell => cell.getBoundingClientRect().right") <= 360
        assert await page.locator("html").evaluate("root => root.scrollWidth") <= 360

    await show("dead-letters")
    await press(page, "View dead letter 1")
    await expect(page.locator("dialog h1")).to_be_in_viewport()
    await page.keyboard.press("Escape")
    await expect(button(page, "View dead letter 1")).to_be_focused()
