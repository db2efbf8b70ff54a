"""The example plugin going from version 0 to 2 on real replicas, each of which imports its own release of it."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.managing import attention, managing, ok
from tests.support.world import message

VERSION_0 = """
from pydantic import BaseModel
from jorel import ReducerPlugin

class Spend(ReducerPlugin):
    class Settings(BaseModel):
        unit: str

    def emit_and_reduce(self, message, state):
        return ["noted"], message.data.decode()  # as text, so that padding can make a state large
"""
# Each call of a migrator leaves a line, and the last one fails while the file `broken` is there.
VERSION_2 = (
    (Path(__file__).parents[2] / "examples/spend.py")
    .read_text()
    .replace('return {"currency"', 'print("settings", file=open("calls", "a"))\n        return {"currency"')
    .replace("return round(dollars", 'print("state", file=open("calls", "a"))\n        return round(float(dollars)')
    .replace(
        'return {"cents": cents', 'assert not __import__("os").path.exists("broken")\n        return {"cents": cents'
    )
)


def route(setting):
    reducer = f"{{plugin: {{name: 'spend_release:Spend', settings: {{{setting}: USD}}}}}}"
    return f"default: {{topic-name: out, steps: [window: {{type: global, reducer: {reducer}}}]}}\n"


@pytest.fixture
def release(world, monkeypatch):
    """Makes later replicas, commands and this process import that code."""

    def install(code):
        folder = world.folder / f"release-{len(list(world.folder.glob('release-*')))}"
        folder.mkdir()
        (folder / "spend_release.py").write_text(code)
        monkeypatch.setenv("PYTHONPATH", str(folder))
        monkeypatch.syspath_prepend(folder)
        sys.modules.pop("spend_release", None)

    yield install
    sys.modules.pop("spend_release", None)


def payments(amount, keys="ab"):
    return [message(amount, aggregation_id=key) for key in keys]


def calls(world):
    return sorted((world.folder / "calls").read_text().split())


async def test_replicas_that_start_together_migrate_once_and_an_old_one_stands_back(world, release):
    release(VERSION_0)
    old = await world.start(route("unit"))
    # A body this large puts that key's state in the members table.
    await world.send(*payments(2.5, "a"), *payments("2.5" + " " * 9000, "b"))
    await world.outputs("out", 2)
    assert world.count("members") == 1

    release(VERSION_2)
    await world.start(route("currency"), replicas=2)
    await old.logged("needs attention")
    assert "version 0 here" in old.logs("needs attention")[0]["reason"]
    await world.send(*payments(1))
    outputs = await world.outputs("out", 4)
    assert [json.loads(each.data) for each in outputs[2:]] == [{"cents": 350, "payments": 1, "currency": "USD"}] * 2
    assert calls(world) == ["settings", "state", "state"]
    assert old.running and world.count("dead_letters") == 0


async def test_a_failed_migration_stops_one_managed_pipeline_until_it_is_mended(world, release):
    release(VERSION_0)
    await world.configure("default: {topic-name: other-out}\nallow: {plugins: ['spend_release:Spend']}")
    await world.create_topic("out")
    await world.create_subscription("team-subs", "team-topic")
    old = await world.start()
    async with managing(world) as api:
        await api.post("apply", document="name: team\ningress-subscription: team-subs\n" + route("unit"))
        await world.send(*payments(2.5, "a"), topic="team-topic")
        await world.outputs("out", 1)
        await old.stop()

        release(VERSION_2)
        (world.folder / "broken").touch()
        await world.start(replicas=2)
        await attention(api, "team", "could not migrate its state to version 2: AssertionError")
        status = await ok(world.jorel("status"))
        assert "could not migrate" in status
        states = {name: state for name, _, state, *_ in (line.split() for line in status.splitlines() if "  " in line)}
        assert (states["team"], states["default"]) == ("stopped", "ok")
        await world.send(*payments(1, "a"), topic="team-topic")
        await world.send(message("others run on", delay=0))
        await world.outputs("other-out", 1)
        assert len(world.received["out"]) == 1

        (world.folder / "broken").unlink()
        assert json.loads((await world.outputs("out", 2))[1].data)["cents"] == 350
        assert [each["note"] for each in await api.get("history", name="team")] == ["version 1, migrated", "applied"]
        assert "currency: USD" in (await api.get("show", name="team"))["document"]
    assert world.count("dead_letters") == 0


async def test_a_stored_route_is_no_way_round_the_allow_list(world, release):
    release(VERSION_0)
    await world.create_subscription("team-subs", "team-topic")
    old = await world.start("default: {topic-name: out}\nallow: {plugins: ['spend_release:Spend']}")
    head = "name: team\ningress-subscription: team-subs\n"
    async with managing(world) as api:
        await api.post("apply", document=head + route("unit"))
        await world.send(*payments(1, "a"), topic="team-topic")
        await world.outputs("out", 1)
        await old.stop()

        release("open('imported', 'w').close()\n" + VERSION_0)
        await world.start("default: {topic-name: out}")
        await attention(api, "team", "team@1:3: 'spend_release:Spend' is not under allow.plugins")
        await api.post("apply", document=head + "default: {topic-name: out}")
        await world.send(message(aggregation_id="a", jorel_control="flush"), topic="team-topic")
        await attention(api, "team", "route cannot be loaded: 'spend_release:Spend' is not under allow.plugins")
    assert not (world.folder / "imported").exists()
    assert world.count("keys WHERE idle_since IS NULL") == 1 and world.count("dead_letters") == 0
