"""Using the page as a person does, and coming between it and its replica."""

import shutil

import pytest


def program_named(*names):
    """Skips the test if there is none."""
    program = next(filter(None, map(shutil.which, names)), None)
    return program or pytest.skip(f"{names[0]} is not on PATH; scripts/install_browser.sh installs it")


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    """In the topmost dialog, if one is open."""
    return button(page, name).last.click()


def tile(page, name):
    return page.get_by_role("region", name=name, exact=True)


def figure(page, name):
    return tile(page, name).locator("strong")


def row(page, text):
    return page.locator("tbody tr", has_text=text)


async def search(page, text):
    await page.get_by_label("Find a key").fill(text)
    await page.keyboard.press("Enter")


async def hold(page, path):
    """Leaves these requests unanswered, as a frozen replica does. Returns a list that gathers them."""
    held = []
    await page.route(f"**/api/v1/{path}", lambda route: held.append(route))
    return held


async def answer(page, path, given):
    """`given` takes the request's URL."""
    await page.route(f"**/api/v1/{path}", lambda route: route.fulfill(json=given(route.request.url)))


async def refresh(page):
    """Has the page fetch and draw again, as it does after an action, without waiting for its timer."""
    async with page.expect_response("**/api/v1/status"):
        await page.evaluate("dispatchEvent(new Event('acted'))")
