"""Steps and general windows, on real replicas."""

import asyncio
import json
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

from tests.support.flow import FLOW_TABLE
from tests.support.steps import default_route
from tests.support.waiting import until
from tests.support.world import INGRESS, bodies, message, numbered, numbers


@pytest.fixture(autouse=True)
def importable_plugins(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))


def distinct(outputs):
    return list({output.id: output for output in outputs}.values())


async def test_flows_table_holds_however_the_input_is_batched(world):
    routes = (
        f"- {{message-type: {row}, topic-name: {row}, steps: [window: {FLOW_TABLE[row][0]}]}}" for row in FLOW_TABLE
    )
    await world.start("\n".join(["default: {topic-name: out}", "routing:", *routes]))
    sizes = [1, 7, 101]
    for size in sizes:
        inputs = []
        for row, (_, count, _) in FLOW_TABLE.items():
            key = {"message_type": row, "aggregation_id": size}
            inputs += [message(n, ordering_key=str(size), **key) for n in range(1, count + 1)]
            inputs.append(message(jorel_control="flush", ordering_key=str(size), **key))
        for start in range(0, len(inputs), size):
            await world.send(*inputs[start : start + size])
    for row, (_, _, expected) in FLOW_TABLE.items():
        await world.outputs(row, len(sizes) * len(expected))
    received = await world.settled()
    for row, (_, _, expected) in FLOW_TABLE.items():
        for size in sizes:
            assert [json.loads(each.data) for each in received[row] if each.ordering_key == str(size)] == expected


async def test_totals_are_exact_through_a_kill_late_reads_and_a_second_window_on_another_key(world):
    steps = """
    - window: {type: fixed, size: 200ms, key: data.tenant, reducer: {sum: data.cost}}
    - send: tenants
    - window: {type: periodic, size: 200ms, key: "'all'", reducer: {sum: data}}
    """

    async def send(batches):
        for _ in range(batches):
            await world.send(*(message(f'{{"tenant":{n % 4},"cost":0.0{n % 4 + 1}}}') for n in range(100)))
            await asyncio.sleep(0.02)  # spreads the batches over replicas and windows

    def all_came():
        world.broker.pass_ack_deadlines(INGRESS)
        return sum(Decimal(each.data.decode()) for each in distinct(world.received["out"])) >= 100

    await world.configure(default_route(steps))
    await send(10)  # no replica runs yet, so these are read after their windows have ended
    replicas = await world.start(replicas=2)
    await send(20)
    replicas[0].kill()
    await send(10)
    await until(all_came, 45)
    await world.stored("keys WHERE wake IS NOT NULL", 0)
    received, totals = await world.settled(), Counter()
    for output in distinct(received["tenants"]):
        totals[output.attributes["aggregation-id"]] += Decimal(output.data.decode())
    assert totals == {"0": 10, "1": 20, "2": 30, "3": 40}
    assert sum(Decimal(each.data.decode()) for each in distinct(received["out"])) == 100
    assert "late" in {output.attributes["jorel-trigger"] for output in received["tenants"]}


async def test_members_of_a_failed_window_are_replayed_without_their_earlier_sends(world):
    steps = "- split: data\n- send: archive\n- window: {type: count, size: 3, format: json}\n"
    await world.start(default_route(steps + "- switch: [{when: 'data[0] == 6', steps: [fail: refused]}]"))
    await world.send(message([9, 8, 7, 6, 5, 4], aggregation_id="k", ordering_key="line"))
    await world.stored("dead_letters", 3)
    await world.configure(default_route(steps))
    assert (await world.jorel("dead-letters", "replay", "--all", "--yes")).out == "Replayed 3.\n"
    await world.outputs("out", 2)
    received = await world.settled()
    assert bodies(received["out"]) == ["[9,8,7]", "[6,5,4]"]
    assert numbers(received["archive"]) == numbers(distinct(received["archive"])) == [9, 8, 7, 6, 5, 4]


async def test_a_plugin_that_blocks_does_not_cost_the_replica_its_leases(world):
    gate = f"{{name: 'tests.support.plugins:Gate', settings: {{folder: '{world.folder}'}}}}"
    route = f"{{message-type: slow, topic-name: slow, steps: [plugin: {gate}]}}"
    await world.start(f"default: {{topic-name: out}}\nrouting: [{route}]")
    with world.broker.holding("publish", "out") as fault:
        await world.send(*numbered([1]))
        await until(lambda: fault.requests)
        await world.send(*numbered([2], message_type="slow"))
        await until((world.folder / "entered").exists)
        [(term, expires)] = world.sql("SELECT term, expires FROM leases")
        await world.stored(f"leases WHERE term = {term} AND expires > {expires}", 1)
    assert numbers(await world.outputs("out", 1)) == [1] and not world.received["slow"]
    (world.folder / "open").touch()
    assert numbers(await world.outputs("slow", 1)) == [2]
