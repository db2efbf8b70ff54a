"""Slow steps hold up nothing else, and no input takes a replica past its memory."""

import asyncio
import gzip
import json
import os
import re
import time
from pathlib import Path

import pytest

from tests.support.narrow_link import NarrowLink
from tests.support.steps import default_route
from tests.support.waiting import until
from tests.support.world import INGRESS, message, numbered, numbers

TOPICS = [f"out{n}" for n in range(20)]
FAN_OUT = f"default: {{topic-name: [{', '.join(TOPICS)}]}}"


@pytest.fixture(autouse=True)
def importable_plugins(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


def assert_within_memory(replica):
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{replica.process.pid}/status").read_text())[1]) * 1024
    print(f"peak: {peak // 1_000_000} MB")
    assert peak < 400_000_000


def gate(world):
    return f"plugin: {{name: 'tests.support.plugins:Gate', settings: {{folder: '{world.folder}'}}}}"


async def all_acked(world):
    await until(lambda: not world.broker.subscription(INGRESS).unacked, 45)


async def test_a_route_with_more_cel_than_it_can_take_delays_no_other(world):
    heavy = "filter: 'data.all(a, data.all(b, toJson([a, b]) != text))'"
    await world.start(
        f"default: {{topic-name: out}}\nrouting: [{{message-type: heavy, topic-name: heavy, steps: [{heavy}]}}]"
    )
    sent = await world.send(*numbered([1], delay=2))
    await world.stored("outbox", 1)
    await world.send(*numbered([list(range(90))] * 500, message_type="heavy"))
    await asyncio.sleep(0.5)
    await world.send(*numbered([2]))
    outputs = await world.outputs("out", 2, seconds=10)
    assert max(each.arrived for each in outputs) < sent + 6 and not world.received["heavy"]


async def test_a_blocked_plugin_holds_up_only_its_route_and_what_must_follow_it(world):
    slow = f"{{message-type: slow, topic-name: slow, steps: [{gate(world)}]}}"
    other = "{message-type: other, topic-name: out, steps: [filter: 'data > 0']}"
    await world.start(f"default: {{topic-name: out}}\nrouting: [{slow}, {other}]")
    await world.send(*numbered([1], message_type="slow"), *numbered([10]))
    for number in range(2, 7):
        await world.send(*numbered([number], message_type="slow", ordering_key="line"))
        await asyncio.sleep(0.1)
    await world.send(*numbered([99], ordering_key="line"))
    await asyncio.sleep(0.5)
    await world.send(*numbered([11]), *numbered([12], message_type="other"))
    assert sorted(numbers(await world.outputs("out", 3, seconds=10))) == [10, 11, 12]
    (world.folder / "open").touch()
    assert [each for each in numbers(await world.outputs("slow", 6)) if each > 1] == [2, 3, 4, 5, 6]
    assert numbers(await world.outputs("out", 4))[-1] == 99
    await all_acked(world)


async def test_a_cancel_does_not_wait_behind_its_own_blocked_route(world):
    await world.start(f"default: {{topic-name: out, steps: [{gate(world)}]}}")
    (world.folder / "open").touch()
    await world.send(message(1, delay="1h", aggregation_id="order"))
    await world.stored("outbox", 1)
    (world.folder / "open").unlink()
    await world.send(
        message(2, delay=0, aggregation_id="order"), message(aggregation_id="order", jorel_control="cancel")
    )
    await world.stored("outbox", 0)
    (world.folder / "open").touch()
    assert (await world.settled())["out"] == []


async def test_a_plugin_that_blocks_after_a_window_holds_no_lock_and_no_other_window(world):
    slow = f"{{message-type: slow, topic-name: slow, steps: [window: {{type: count, size: 1}}, {gate(world)}]}}"
    await world.start(f"default: {{topic-name: out, aggregation: last}}\nrouting: [{slow}]")
    await world.send(*numbered([1], message_type="slow", aggregation_id="k"), *numbered([10], aggregation_id="a"))
    await until((world.folder / "entered").exists)
    await world.send(*numbered([2], message_type="slow", aggregation_id="k"), *numbered([11], aggregation_id="b"))
    assert sorted(numbers(await world.outputs("out", 2, seconds=10))) == [10, 11]
    await all_acked(world)
    (world.folder / "open").touch()
    await world.outputs("slow", 2)
    assert len((await world.settled())["slow"]) == 2


async def test_an_order_copied_into_each_of_its_lines_is_one_dead_letter(world):
    replica = await world.start(default_route("""- split: "data.lines.map(l, {'line': l, 'order': data})" """))
    await world.send(message(json.dumps({"lines": [{"sku": f"sku-{n:05}", "count": 1} for n in range(2_700)]})))
    await world.stored("dead_letters WHERE reason LIKE '%makes over 40,000,000 bytes%'", 1)
    assert_within_memory(replica)


async def test_a_map_over_a_long_list_stays_within_memory(world):
    replica = await world.start(default_route("- set: {data: 'data.lines.map(l, l.sku)'}"))
    await world.send(message(json.dumps({"lines": [{"sku": n, "text": "t" * 520} for n in range(9_000)]})))
    [output] = await world.outputs("out", 1)
    assert json.loads(output.data) == list(range(9_000))
    assert_within_memory(replica)


async def test_a_9_mb_message_for_20_topics_goes_to_postgres_once(world):
    body = os.urandom(9_000_000)
    async with NarrowLink(world.database_url, 15_000_000) as link:
        replica = await world.start(FAN_OUT, JOR_EL_POSTGRES_URL=link.url)
        await world.send(message(body, delay=0, colour="red"))
        for topic in TOPICS:
            [output] = await world.outputs(topic, 1)
            assert (output.data == body, output.attributes) == (True, {"colour": "red"})
        assert link.sent < 2 * len(body)
        assert_within_memory(replica)


async def test_many_small_messages_for_20_topics_are_stored_over_a_narrow_link(world):
    await world.configure(FAN_OUT)
    await world.send(*(message(os.urandom(4_000), delay=3600) for _ in range(1_500)))
    async with NarrowLink(world.database_url, 15_000_000) as link:
        replica = await world.start(JOR_EL_POSTGRES_URL=link.url)
        await all_acked(world)
        assert_within_memory(replica)
    assert world.count("outbox") == 30_000
    [(largest,)] = world.sql("SELECT max(n) FROM (SELECT count(*) AS n FROM outbox GROUP BY xmin::text) commits")
    assert largest * 4_000 <= 16_000_000


async def test_a_batch_that_times_out_is_halved(world):
    await world.configure("default: {topic-name: out}")
    await world.send(*numbered(range(8), delay=3600))
    replica = await world.start()
    await world.stored("outbox", 8)
    world.sql(
        """
        CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            IF (SELECT count(*) FROM added) > 4 THEN
                PERFORM pg_sleep(4.2);
                RAISE query_canceled;
            END IF;
            RETURN NULL;
        END $$;
        CREATE TRIGGER slow AFTER INSERT ON outbox REFERENCING NEW TABLE AS added EXECUTE FUNCTION slow()
        """
    )
    started = time.monotonic()
    await world.send(*numbered(range(8), delay=3600))
    await world.stored("outbox", 16)
    assert time.monotonic() - started > 4 and replica.running and not world.count("dead_letters")


WIDE = json.dumps([{"a": n} for n in range(240_000)])
WORST = {
    "backlog": ("- filter: 'size(text) > 0'", [b"x" * 9_000_000] * 6),
    "wide": ("- set: {data: '[data[0]]'}", [WIDE]),
    "zipped": ("- decode: gzip", [gzip.compress(b"x" * 9_000_000)] * 10),
    "split": (f"- split: data\n- send: [{', '.join(TOPICS)}]", [json.dumps(["x" * 100] * 10_000)]),
}


@pytest.mark.parametrize("name", WORST)
async def test_the_worst_inputs_stay_within_memory(world, name):
    steps, bodies = WORST[name]
    await world.configure(default_route(steps))
    for body in bodies:
        await world.send(message(body, delay=3600))
    replica = await world.start()
    await all_acked(world)
    assert not world.count("dead_letters")
    assert_within_memory(replica)
