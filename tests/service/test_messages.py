"""What goes in and what comes out, on the built-in Pub/Sub and on Google's emulator."""

import random
import time
from datetime import datetime, timedelta, timezone
from pathlib import Path

from tests.support.world import bodies, message, numbered, numbers

ROUTES = """
    default: {topic-name: rest}
    routing:
      - {message-type: 007, topic-name: [left, right]}
      - {name: slow, message-type: [a, b], topic-name: slow, delay: 1s}
"""


async def test_the_committed_config_runs_unchanged(any_world):
    world = any_world
    replica = await world.start((Path(__file__).parents[2] / "config.yaml").read_text())
    await world.send(
        message("untyped", delay=0),
        message("unknown", delay=0, message_type="Cancel"),
        message("typed", delay=0.1, message_type="cancel"),
    )
    await world.outputs("cancel-topic", 1)
    received = await world.settled()
    assert sorted(bodies(received["default-topic"])) == ["unknown", "untyped"]
    assert bodies(received["cancel-topic"]) == ["typed"]
    await replica.stop()
    assert {entry["severity"] for entry in replica.logs()} == {"INFO"}


async def test_messages_are_routed_fanned_out_and_never_early_in_any_spelling(any_world):
    world = any_world
    await world.start(ROUTES)
    delays = {"0": 0, "-5": 0, "+1": 1, " 1.5 ": 1.5, "1e-05": 1e-5, "500ms": 0.5, "0h0m1s": 1, "PT1.2S": 1.2}
    soon = round(time.time() + 1.5, 3)
    kathmandu = datetime.fromtimestamp(soon, timezone(timedelta(hours=5, minutes=45)))
    instants = {str(soon): soon, kathmandu.isoformat(): soon, "2001-01-01T00:00:00Z": 0}
    sent = await world.send(
        *(message(text, delay=text) for text in delays),
        *(message(text, deliver_at=text) for text in instants),
        message("delay wins", delay=2, deliver_at=0),
        message("instant wins", delay=0, deliver_at=soon),
        message("no time", message_type="a"),
        message("route wins", message_type="b", delay=0),
        message("own wins", message_type="b", delay=2),
        message("fanned", message_type="007", delay=0),
        message("seven", message_type="7", delay=0),
    )
    dues = {text: sent + seconds for text, seconds in delays.items()} | instants
    dues |= {"delay wins": sent + 2, "instant wins": soon, "seven": sent}
    slow = {"no time": sent + 1, "route wins": sent + 1, "own wins": sent + 2}
    await world.outputs("rest", len(dues))
    received = await world.settled()

    for topic, expected in {"rest": dues, "slow": slow, "left": {"fanned": 0}, "right": {"fanned": 0}}.items():
        assert sorted(bodies(received[topic])) == sorted(expected)
        assert [output for output in received[topic] if output.arrived < expected[output.data.decode()]] == []
    ids = [output.id for outputs in received.values() for output in outputs]
    assert all(ids) and len(set(ids)) == len(ids)


async def test_awkward_messages_come_through_intact(any_world):
    world = any_world
    await world.start("default: {topic-name: out}")
    expected = {
        bytes(range(256)): {},
        b"nul": {"a\0b": "c\0d", "aggregation-id": "order\0-1", "message-type": "\0"},
        b"hundred": {f"{number:0256}": "\N{SNOWMAN}" * 341 for number in range(99)},
        b"clashes": {"topic": "t", "data": "d", "retry": "r", "timeout": "", "Delay": "5"},
        b"long key": {"aggregation-id": random.Random(0).randbytes(512).hex(), "message-type": "t" * 1024},
        b"traced": {"googclient_traceparent": "00-1-2-01"},
        b"": {},
    }
    await world.send(*(message(data, attributes, delay=0) for data, attributes in expected.items()))
    await world.send(message("stripped", {"jorel-id": "old", "jorel-x": "1"}, deliver_at=0, jorel_dedup_id=1, kept=1))
    expected[b"stripped"] = {"kept": "1"}
    for seed in range(3):
        large = random.Random(seed).randbytes(9_000_000)
        expected[large] = {}
        await world.send(message(large, delay=1))

    await world.outputs("out", len(expected))
    outputs = (await world.settled())["out"]
    assert len(outputs) == len(expected)
    assert [output.data[:20] for output in outputs if expected.get(output.data) != output.attributes] == []
    assert "old" not in {output.id for output in outputs}


async def test_a_dedup_id_takes_effect_once_across_replicas(any_world):
    world = any_world
    await world.start("default: {topic-name: out}", replicas=2)
    await world.send(message("dead, so it claims nothing", jorel_dedup_id=0))
    await world.stored("dead_letters", 1)
    for _ in range(6):
        await world.send(*(message(n % 50, delay=0, jorel_dedup_id=n % 50) for n in range(100)))
    await world.send(message(50, delay=0, jorel_dedup_id=0, message_type="other"))
    await world.send(*numbered([51, 51]))  # equal messages without an id are not duplicates
    await world.outputs("out", 53)
    assert sorted(numbers((await world.settled())["out"])) == [*range(52), 51]
