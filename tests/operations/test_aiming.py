"""An action reaches what the operator was shown: the rows that were counted, a row's own key, the named destination."""

import asyncio
import json
import os
import sys
from subprocess import PIPE

import psycopg
import pytest

from jorel.config import parse_config
from jorel.config.outline import outline_of
from jorel.operations import routes
from jorel.store.pipelines import registry
from tests.operations.test_actions import receive, sent
from tests.support.timeline import pipeline, published, route
from tests.support.world import bodies, message
from tests.transfer import test_original


@pytest.fixture(autouse=True)
def _no_pause_between_passes(monkeypatch):
    monkeypatch.setattr(routes, "_BETWEEN_PASSES", 0)


async def start_with_connectors(store, *steps):
    file = {
        "project-id": "p",
        "ingress-subscription": "ingress-subs",
        "sinks": {"hook": {"terminal": {}}, "spare": {"terminal": {}}},
        "default": {"steps": steps},
        "pipelines": {"b": {"default": {"steps": [{"send": {"sink": "spare"}}]}}},
    }
    config = parse_config(json.dumps(file))
    await store.start(config.pipeline)
    for name, each in config.all.items():
        await store.run(registry.claim_for_file, name, outline_of(each))


def destinations(rows):
    return sorted(each["topic"] for each in rows)


@pytest.mark.parametrize(
    ("send", "old", "new", "path"),
    [
        ({"sink": "hook"}, "sink:hook", "out", "projects/p/topics/out"),
        ({"sink": "hook"}, "sink:hook", "projects/other/topics/out", "projects/other/topics/out"),
        ({"sink": "hook"}, "sink:hook", "sink:spare", "sink:spare"),
        ("out", "out", "sink:spare", "sink:spare"),
        ("out", "out", "pipeline:b", "pipeline:b"),
        ({"pipeline": "b"}, "pipeline:b", "out", "projects/p/topics/out"),
    ],
)
async def test_reroute_moves_outputs_between_topics_sinks_and_pipelines(store, api, send, old, new, path):
    await start_with_connectors(store, {"send": send})
    await receive(store, published(1, 0))
    assert (await api.post("reroute", old=old, new=new))["moved"] == 1
    assert destinations(await api.pages("waiting")) == [path]


async def test_what_is_rerouted_from_a_sink_is_delivered(world):
    await world.start("""
        sinks: {hook: {terminal: {}}}
        default: {steps: [send: {sink: hook}]}
        routing: [{message-type: fed, steps: [send: {sink: hook}]}]
        pipelines: {b: {default: {topic-name: out}}}
    """)
    names = {"default": "out", "fed": "pipeline:b"}
    await world.send(*(message(name, delay="1h", message_type=name, aggregation_id=name) for name in names))
    await world.stored("outbox", 2)
    for name, new in names.items():
        assert (await world.json("reroute", "sink:hook", new, "--route", name, "--yes"))["moved"] == 1
        await world.json("flush", name)
    assert sorted(bodies(await world.outputs("out", 2))) == ["default", "fed"]


async def test_reroute_says_why_it_cannot_move_them(store, api):
    await start_with_connectors(store, {"send": {"sink": "hook"}}, {"remote": "localhost:5"}, {"send": "out"})
    await store.receive([published(1, 0)])
    before = remote, _ = destinations(await api.pages("waiting"))
    for old, new, code, reason in [
        (remote, "projects/p/topics/out", 400, "remote step"),
        ("sink:hook", remote, 400, "remote step"),
        ("remote:not-hex", "out", 400, "remote step"),
        ("sink:hook", "remote:not-hex", 400, "remote step"),
        ("sink:hook", "sink:spar", 404, "did you mean 'sink:spare'"),
        ("sink:hook", "pipeline:c", 404, "'pipeline:c'"),
        ("sink:hook", "pipeline:default", 400, "back to"),
        ("sink:hook", "sink:hook", 400, "the same"),
    ]:
        assert reason in (await api.post("reroute", code, old=old, new=new))["detail"]
    assert destinations(await api.pages("waiting")) == before


@pytest.mark.parametrize(
    ("send", "old"),
    [
        ("out", "out"),
        (["other", "out"], "projects/p/topics/out"),
        ({"topic": "projects/q/topics/out"}, "out"),
        ({"sink": "hook"}, "sink:hook"),
        ({"pipeline": "b"}, "pipeline:b"),
    ],
)
async def test_reroute_counts_the_open_windows_only_of_a_destination_that_they_send_to(store, api, send, old):
    await start_with_connectors(store, WINDOW, {"send": send})
    await receive(store, published(1, 0))
    assert await api.post("reroute", old=old, new="new") == {"moved": 0, "left": 0, "open_windows": 1}
    for only_mentioned in ("global", "hook", "sink:out", "projects/elsewhere/topics/out"):
        await api.post("reroute", 404, old=only_mentioned, new="new")


async def test_reroute_takes_only_what_was_counted(store, api):
    await store.start(pipeline(route("no", topic_name="typo")))
    await receive(store, published("counted", 0, 500))
    counted = await api.get("reroute/count", old="typo", new="out")
    await receive(store, published("sooner", 1, 100), published("straggler", 0, 900))

    done = await api.post("reroute", old="typo", new="out", as_of=counted["as_of"])
    assert (counted["count"], done["moved"], done["left"]) == (1, 1, 2)
    assert sent(await store.play([])) == [("out", "counted"), ("typo", "sooner"), ("typo", "straggler")]


async def test_a_purge_spares_a_dead_letter_with_a_lower_id_that_was_committed_after_the_count(store, api):
    await store.start(pipeline(route("no")))
    await receive(store, published(1, 0, None))
    columns = "created, pipeline, route, stage, resume_at, reason, cancelled, position, message"
    with psycopg.connect(store.database.url) as slow:
        slow.execute(f"INSERT INTO jorel.dead_letters ({columns}) SELECT {columns} FROM jorel.dead_letters")
        await receive(store, published(2, 1, None))
        counted = await api.get("dead-letters/count")

    await api.post("dead-letters/purge", 422, all=True, as_of="1:2:3); --")
    await api.post("dead-letters/purge", 422, as_of=counted["as_of"])
    assert await api.post("dead-letters/purge", all=True, as_of=counted["as_of"]) == {"purged": 2}
    assert await store.rows("SELECT id FROM dead_letters") == [(2,)]


async def confirmed_after(world, meanwhile, *arguments):
    """Runs a command at a terminal, and says yes once `meanwhile` is done. Returns all that it printed."""
    keyboard, terminal = os.openpty()
    environment = os.environ | {"JOR_EL_POSTGRES_URL": world.database_url, "JOR_EL_CONFIG": str(world.config_path)}
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "jorel", *arguments, env=environment, stdin=terminal, stdout=PIPE
    )
    try:
        async with asyncio.timeout(60):
            question = await process.stdout.readuntil(b"[y/N]")
            await meanwhile()
            os.write(keyboard, b"y\n")
            return (question + (await process.communicate())[0]).decode()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
        os.close(keyboard)
        os.close(terminal)


@pytest.mark.parametrize(
    ("command", "table", "delay", "filtered", "done"),
    [
        ("dead-letters purge --reason soon", "dead_letters", "soon", "whose reason holds 'soon'", "Purged 2."),
        ("dead-letters replay --route default --set delay=1h", "dead_letters", "soon", "'default'", "Replayed 2."),
        ("reroute out other --route default", "outbox", "1h", "on route 'default'", "Moved 2 messages."),
    ],
)
async def test_a_command_names_its_filter_and_takes_only_what_it_counted(world, command, table, delay, filtered, done):
    async def two_more():
        before = world.count(table)
        await world.send(message(1, delay=delay), message(2, delay=delay))
        await world.stored(table, before + 2)

    await world.start("default: {topic-name: out}")
    await two_more()
    question, answer = (await confirmed_after(world, two_more, *command.split())).split("[y/N]")
    assert done in answer
    assert " 2 " in question and filtered in question


async def test_an_import_takes_only_the_rows_that_it_counted(world):
    async def one_more():
        world.sql("INSERT INTO public.messages (scheduled_time, data) VALUES (now(), 'late')")

    await world.configure("default: {topic-name: out}")
    await world.jorel("migrate")
    test_original.fill(world.database_url, [test_original.row(0, b"counted")] * 2)
    printed = await confirmed_after(world, one_more, "import-original")
    assert "Moved 2 messages. The original's table has gained 1 row" in printed
    assert world.sql("SELECT data FROM public.messages") == [(b"late",)]


RETYPE = {"set": {"attributes.message-type": "'invoice'"}}
UNNAME = {"delete": "attributes.aggregation-id"}
WINDOW = {"window": {"type": "global", "reducer": "count"}}
BY_REGION = {"window": {"type": "global", "reducer": "count", "key": "attributes.region"}}


@pytest.mark.parametrize("message_type", ["order", None])
@pytest.mark.parametrize("steps", [[RETYPE], [UNNAME], [RETYPE, WINDOW], [UNNAME, WINDOW], [RETYPE, BY_REGION]])
async def test_a_waiting_row_names_the_key_that_reaches_it(store, api, steps, message_type):
    await store.start(pipeline({"steps": [*steps, {"send": "out"}]}, route("no", message_type="invoice")))
    await receive(store, published("meant", 0, message_type=message_type, region="north"))
    [row] = await api.pages("waiting")
    await receive(store, published("bystander", 1, message_type="invoice"))

    name = {"id": row["key_id"], "type": row["message_type"] or ""}
    assert [each["route"] for each in (await api.get("trace", **name))["waiting"]] == ["default"]
    assert (await api.post("cancel", **name))["caught"] == 1
    assert [output.content for output in await store.play([])] == ["bystander"]


@pytest.mark.parametrize("step", [RETYPE, UNNAME])
async def test_a_dead_letter_names_the_key_that_reaches_it(store, api, step):
    await store.start(pipeline({"steps": [step, BY_REGION, {"send": "out"}]}))
    await receive(store, published("no region", 0, message_type="order"))
    [row] = await api.pages("dead-letters")
    assert (await api.post("cancel", id=row["key_id"], type=row["message_type"]))["dead_letters"] == 1


async def test_the_commands_list_a_key_that_they_can_cancel(world):
    steps = json.dumps([RETYPE, UNNAME, {"send": "out"}])
    await world.start(f"default: {{steps: {steps}}}\npipelines: {{b: {{default: {{topic-name: out}}}}}}")
    await world.send(message(delay="1h", message_type="order", aggregation_id=7))
    await world.stored("outbox", 1)
    message_type, key_id = (await world.jorel("waiting")).out.splitlines()[1].split()[4:6]
    assert (await world.json("cancel", key_id, "--type", message_type))["caught"] == 1
