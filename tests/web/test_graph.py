"""The pipelines' graph on the page, and a pipeline that needs attention."""

from playwright.async_api import expect

from tests.web.browsing import answer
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
    await expect(page.get_by_role("region", name="Routes")).to_contain_text("Reads ingress-subs")
    await expect(page.locator(".graph path")).to_have_count(6)
    await page.locator(".graph a", has_text="broken").click()
    await expect(page.get_by_label("Pipeline", exact=True)).to_have_value("broken")
    await expect(page.get_by_role("heading", name="A pipeline needs attention")).to_be_visible()
    await expect(page.locator("tbody .pill")).not_to_have_text(["on time"])
    metrics = await get(f"{address}/metrics")
    assert [value(metrics, "jorel_needs_attention", pipeline=name) for name in ("broken", "billing")] == [1, 0]


# How many points along the edges lie inside a box, and how many names stick out of theirs.
FLAWS = """graph => {
    const boxes = [...graph.querySelectorAll("rect")].map((rect) => rect.getBBox());
    const points = [...graph.querySelectorAll("path")].flatMap((path) =>
        Array.from({ length: path.getTotalLength() }, (_, n) => path.getPointAtLength(n)));
    const inside = ({ x, y }) =>
        boxes.some((b) => x > b.x + 1 && x < b.x + b.width - 1 && y > b.y && y < b.y + b.height);
    const names = [...graph.querySelectorAll("text")].filter((name, n) => name.getBBox().width > boxes[n].width);
    return [points.filter(inside).length, names.length];
}"""


async def test_no_edge_runs_behind_a_box_and_no_two_names_look_alike(show, page):
    long = "projects/p/topics/a-very-long-name-for-the-invoices-of-"
    common = {"source": None, "subscriptions": [], "sinks": []}
    pipelines = [
        common | {"name": "default", "feeds": ["billing"], "topics": ["projects/p/topics/out", f"{long}europe"]},
        common | {"name": "billing", "feeds": [], "topics": [f"projects/{each}/topics/out" for each in "pq"]},
        common | {"name": "other", "feeds": [], "topics": [f"{long}asia"]},
    ]
    await answer(page, "pipelines", lambda _: pipelines)
    await show()
    for edges in (6, 7):
        await expect(page.locator(".graph path")).to_have_count(edges)
        assert len(set(await page.locator(".graph text").all_text_contents())) == 7
        assert await page.locator(".graph").evaluate(FLAWS) == [0, 0]
        pipelines[1]["feeds"] = ["default"]  # a cycle, as in a rollout
