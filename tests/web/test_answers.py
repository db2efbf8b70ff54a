"""The page answers the question that was asked."""

from dataclasses import replace

from playwright.async_api import expect

from tests.operations.test_following import by_tenant, rekey, steps
from tests.support.timeline import pipeline, published, route
from tests.web.browsing import answer, button, press, row, search


async def test_a_search_forgives_spaces_and_follows_a_message_into_its_window(store, show, page):
    await store.start(steps(rekey("'moved'"), by_tenant()))
    await store.receive([published(1, 0, key="order", tenant="acme")])
    await show("waiting")
    await page.get_by_role("link", name="acme").click()
    story = ["received", "rekeyed", "windowed"]
    await expect(page.locator(".timeline strong")).to_have_text(story)
    await search(page, " order ")
    await expect(page.locator(".timeline li").nth(1)).to_contain_text("from order to #")
    await expect(page.locator(".timeline strong")).to_have_text(story)
    await expect(page.locator(".timeline time").first).to_have_text("1 Jan 2030, 09:00:00.000 GMT+9")
    await expect(row(page, "acme")).to_contain_text("window of 1 message")


async def test_a_search_covers_every_pipeline(store, show, page):
    await store.start(replace(pipeline(route("no")), name="billing"))
    await store.receive([published(1, 0)])
    await show("waiting?pipeline=default")
    await search(page, "k")
    await expect(row(page, "billing")).to_be_visible()
    await press(page, "Cancel")
    await press(page, "Cancel messages")
    await expect(page.locator("#toast")).to_have_text("Cancelled 1 message.")


async def test_waiting_has_a_total_a_filter_for_windows_and_no_false_emptiness(store, show, page):
    await store.receive([published(1, 0), published(2, 0, message_type="digest")])
    await show("waiting")
    await expect(page.locator(".pager")).to_contain_text("Page 1 · 2 in all")
    async with page.expect_response("**/waiting?*only=windows*") as listed:
        await page.get_by_label("Kind").select_option(label="Only windows")
    await expect(page.locator("tbody .pill")).to_have_text(["window of 1 message"])

    items = (await (await listed.value).json())["items"]
    pages = {"": ([], "w01"), "w01": (items, "w02"), "w02": ([], None)}

    def gappy(url):
        return dict(zip(["items", "next"], pages[url.partition("cursor=")[2][:3]], strict=True))

    await answer(page, "waiting?*", gappy)
    await page.get_by_label("Kind").select_option(label="Outputs and windows")
    await expect(page.locator("tbody tr")).to_have_count(1)
    await press(page, "Next page")
    await expect(page.locator(".empty strong")).to_have_text("That was the last of them")


async def test_cancel_says_what_it_does_to_dead_letters_and_they_offer_no_replay(store, show, page):
    await store.receive([published(1, 0), published(2, 0, None)])
    store.now += 1000
    await show("key?id=k")
    await press(page, "Cancel")
    await expect(page.locator("dialog .warn")).to_contain_text("can then never be replayed")
    await press(page, "Cancel messages")
    await expect(page.locator("#toast")).to_contain_text("1 dead letter can no longer be replayed.")
    await press(page, "View dead letter 1")
    await expect(page.locator("dialog footer button")).to_have_text(["Back", "Purge"])


async def test_a_binary_body_is_told_from_text_and_a_typo_loses_no_typing(store, show, page):
    await store.receive([published(1, 0, None, data=b"\\xff"), published(2, 0, None, data=b"\xff\x00\x01")])
    await show("dead-letters")
    await press(page, "View dead letter 1")
    await expect(page.locator("dialog :is(.pill, pre)")).to_have_text(["text", "\\xff"])
    await press(page, "Back")
    await press(page, "View dead letter 2")
    await expect(page.locator("dialog :is(.pill, pre)")).to_have_text(["binary, in hex", "ff 00 01"])
    async with page.expect_download() as started:
        await press(page, "Download")
    download = await started.value
    assert (download.suggested_filename, (await download.path()).read_bytes()) == ("dead-letter-2.bin", b"\xff\x00\x01")

    for typed, said in [("delay=1h\ndelay 2h", "neither name=value nor -name"), ("goog=1", "goog")]:
        await page.get_by_label("Mend attributes").fill(typed)
        await press(page, "Replay")
        await expect(page.locator("dialog").get_by_role("alert")).to_contain_text(said)
        await expect(page.get_by_label("Mend attributes")).to_have_value(typed)


async def test_each_role_is_offered_only_what_it_may_do_and_the_audit_names_who_acted(store, show, page):
    await store.receive([published(1, 0), published(2, 0, None)])
    store.now += 1000
    for token, who, offered in [
        ("viewer", "support viewer", [[], [], []]),
        ("operator", "on-call operator", [["Pause"] * 2, ["Replay matching", "View"], ["Flush", "Cancel", "View"]]),
    ]:
        for view, buttons in zip(["", "dead-letters", "key?id=k"], offered, strict=True):
            await show(view, token)
            await expect(page.locator("#me")).to_have_text(who)
            await expect(page.locator("tbody tr")).to_have_count(1 if view == "dead-letters" else 2)
            await expect(page.locator("main :not(.pager) > button")).to_have_text(buttons)
            assert await page.get_by_role("main").get_by_role("searchbox").count() == 2 * (
                bool(buttons) and view == "dead-letters"
            )
    await press(page, "View dead letter 1")
    await expect(page.locator("dialog footer button")).to_have_text(["Back", "Replay"])
    await press(page, "Back")
    await button(page, "Cancel").click()
    await press(page, "Cancel messages")
    await expect(page.locator(".timeline li", has_text="by on-call").locator("strong")).to_have_text("cancel")
    await page.get_by_role("link", name="Audit").click()
    await expect(row(page, "on-call").locator("strong")).to_have_text("cancel")
