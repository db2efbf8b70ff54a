"""Several pipelines on real replicas: the file's, and managed ones."""

import itertools

from tests.support.accounting import repeats, trickle
from tests.support.managing import attention, managing, ok
from tests.support.world import bodies, message, numbered, numbers

FEEDING = """
default: {topic-name: out, aggregation: all, format: json}
routing:
  - {message-type: fed, steps: [send: {pipeline: second}]}
pipelines:
  second: {default: {topic-name: second-out}}
  broken: {ingress-subscription: missing-subs, default: {topic-name: out}}
"""
PLAIN = "default: {topic-name: out}"


def managed(name="default", topic="out", subscription="ingress-subs"):
    return f"name: {name}\ningress-subscription: {subscription}\ndefault: {{topic-name: {topic}}}  # kept\n"


async def test_a_feed_survives_a_repeat_and_a_broken_pipeline_stops_alone(world):
    replica = await world.start(FEEDING)
    async with managing(world) as api:
        assert "missing-subs" in await attention(api, "broken")
        await world.send(message(1, message_type="fed", delay=2))
        await world.stored("outbox", 1)
        world.sql("CREATE TABLE copy AS SELECT * FROM outbox")
        await world.outputs("second-out", 1)
        await world.stored("outbox", 0)
        world.sql("INSERT INTO outbox SELECT * FROM copy")  # as if a replica had died between the feed and its record
        await world.stored("outbox", 0)
        assert numbers((await world.settled())["second-out"]) == [1]

        await world.create_subscription("missing-subs", "other-topic")
        await replica.logged("a pipeline works again")


async def test_pipelines_keep_separate_state(world):
    await world.create_subscription("second-subs", "ingress-topic-second")
    await world.start("""
        default: {topic-name: out, aggregation: all, format: json}
        pipelines:
          second: {ingress-subscription: second-subs, default: {topic-name: second-out, aggregation: all, format: json}}
    """)
    await world.send(message(1, delay="1h", aggregation_id="k", jorel_dedup_id="d"))
    await ok(world.jorel("publish", "2", "-p", "second", "--id", "k", "-d", "1h", "-a", "jorel-dedup-id=d"))
    await world.stored("keys", 2)
    await world.send(message(aggregation_id="k", jorel_control="cancel"))
    await world.stored("keys WHERE wake IS NULL", 1)
    await world.send(message(aggregation_id="k", jorel_control="flush"), topic="ingress-topic-second")
    assert bodies(await world.outputs("second-out", 1)) == ["[2]"]
    assert not (await world.settled())["out"]


async def test_replicas_follow_every_change_and_handover_with_nothing_lost(world):
    replicas = await world.start(PLAIN, replicas=2)

    async def all_run(times):
        for replica in replicas:
            await replica.logged("running a managed pipeline", times)

    async with managing(world) as api, trickle(world, itertools.cycle([0, 0.3])) as dues:
        assert "--take-over" in await api.refused("apply", document=managed())
        assert (await api.post("apply", document=managed(), take_over=True))["version"] == 1
        await all_run(1)
        assert (await api.post("apply", document=managed()))["changed"] is False
        await api.post("apply", document=managed() + "dedup-window: 2h\n")
        await all_run(2)
        assert (await api.post("rollback", name="default"))["version"] == 3
        await all_run(3)
        assert (await api.get("show", name="default"))["document"] == managed()

        late = await world.start()  # its file still holds the pipeline, as in a rolling deploy
        assert [each["version"] for each in late.logs("running a managed pipeline")] == [3]
        assert (await api.post("release", name="default"))["owner"] == "file"
        assert "remove it there" in await api.refused("delete", name="default", force=True)
        count = len(dues)
        await world.outputs("out", count + 200)
    assert await repeats(world, dues) == 0
    assert [len(each.logs("running a managed pipeline")) for each in replicas] == [3, 3]


async def test_the_graph_is_checked_across_the_file_and_managed_pipelines(world):
    await world.start("default: {steps: [send: {pipeline: a}]}\nallow: {fed: [a]}")

    def feeding(name, fed):
        return f"name: {name}\ndefault: {{steps: [send: {{pipeline: {fed}}}]}}"

    async with managing(world) as api:
        assert "a -> default -> a" in await api.refused("apply", document=feeding("a", "default"))
        assert "no pipeline 'b'" in await api.refused("apply", document=feeding("a", "b"))
        assert "'default' reads" in await api.refused("apply", document=managed("a"))
        await api.post("apply", document=f"name: b\n{PLAIN}")
        await api.post("apply", document=feeding("a", "b"))
        assert "b -> a -> b" in await api.refused("apply", document=feeding("b", "a"))
        assert "'a' feeds 'b'" in await api.refused("delete", name="b")
        assert "deploy that first" in await api.refused("release", name="b")
        lines = [line.strip() for line in (await api.get("graph"))["mermaid"].split("\n")]
        assert {'n0["a"]', 'n1["b"]', "n0 --> n1", 'n3["default"]', "n3 --> n0"} <= set(lines)
    await world.create_topic("out")
    await world.send(*numbered(range(3)))
    assert sorted(numbers(await world.outputs("out", 3))) == [0, 1, 2]


async def test_plan_and_delete_count_what_is_held(world):
    replica = await world.start(PLAIN)
    await world.create_subscription("team-subs", "team-topic")
    file = world.folder / "team.yml"
    file.write_text(
        managed("team", subscription="team-subs") + "routing: [{message-type: w, topic-name: out, aggregation: all}]"
    )
    assert "now at version 1" in await ok(world.jorel("pipelines", "apply", file))
    held = [*numbered(range(3), delay="1h"), message(message_type="w", delay="1h", aggregation_id="k"), message("x")]
    await world.send(*held, topic="team-topic")
    await world.stored("dead_letters", 1)
    await world.stored("outbox", 3)
    assert "Replayed 1" in await ok(world.jorel("dead-letters", "replay", "--all", "-y", "--set", "delay=1h"))

    file.write_text(managed("team", "elsewhere", "team-subs"))
    assert (await ok(world.jorel("pipelines", "plan", file))).splitlines() == [
        "pipeline team: changed",
        "  route w: removed; it leaves 0 waiting, 1 open windows, 0 dead letters",
        "  route default: changed; it leaves 4 waiting, 0 open windows, 0 dead letters",
        "    topic-name: out -> elsewhere",
    ]
    async with managing(world) as api:
        assert "4 waiting, 1 in windows" in await api.refused("delete", name="team")
        assert (await api.post("delete", name="team", force=True))["waiting"] == 4
        assert [world.count(table) for table in ("outbox", "keys", "receipts")] == [0, 0, 0]
        assert [each["name"] for each in await api.get("")] == ["default"]

        await api.post("rollback", name="team")
        await replica.logged("running a managed pipeline", 2)
        await world.send(message(7, delay=0), topic="team-topic")
        assert numbers(await world.outputs("out", 1)) == [7]
        await world.stored("outbox", 0)
        routes = (await api.client.get("/api/v1/status", params={"pipeline": "team"})).json()["routes"]
        assert {each[name] for each in routes for name in ("waiting", "overdue", "windows", "in_windows")} == {0}
