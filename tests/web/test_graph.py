"""The pipelines' graph on the page, and a pipeline that needs attention."""

from playwright.async_api import expect

from tests.web.served import TOKEN, address_of, get, value

CONFIG = """
default: {topic-name: out, steps: [send: {pipeline: billing}]}
pipelines:
  billing: {default: {topic-name: invoices}}
  broken: {ingress-subscription: missing-subs, default: {topic-name: out}}
"""


async def test_the_page_draws_the_graph_and_names_what_needs_attention(world, page):
    address = await address_of(await world.start(CONFIG, JOR_EL_HTTP_PORT="0", JOR_EL_ADMIN_TOKEN=TOKEN))
    await page.goto(f"{address}/#token={TOKEN}")
    await expect(page.locator(".notice", has_text="Pipeline broken needs attention")).to_contain_text("missing-subs")
    await expect(page.locator(".graph path")).to_have_count(6)
    await page.locator(".graph a", has_text="broken").click()
    await expect(page.get_by_role("heading", name="This pipeline needs attention")).to_be_visible()
    metrics = await get(f"{address}/metrics")
    assert [value(metrics, "jorel_needs_attention", pipeline=name) for name in ("broken", "billing")] == [1, 0]
