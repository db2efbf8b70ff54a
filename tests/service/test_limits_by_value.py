import time
from collections import defaultdict

from tests.support.world import message, numbers


async def test_each_value_keeps_to_the_limit_across_replicas_and_a_backlog_holds_up_no_other(world):
    await world.start(
        "default: {topic-name: out, rate-limit: 50/s, rate-limit-by: attributes.merchant}",
        replicas=2,
    )
    await world.jorel("pause", "default")
    kinds = {"plain": lambda n: {}, "keyed": lambda n: {"aggregation_id": n}, "line": lambda n: {"ordering_key": "a"}}
    await world.send(*(message(n, delay=0, merchant="crowd") for n in range(6_000)))
    for merchant, kind in kinds.items():
        await world.send(*(message(n, delay=0, merchant=merchant, **kind(n)) for n in range(100)))
    await world.stored("outbox", 6_300)

    resumed = time.time()
    world.sql("UPDATE routes SET paused = false")
    await world.stored("outbox WHERE position('crowd' IN message) = 0", 0)
    [status] = [each for each in await world.json("status") if each.get("route") == "default"]
    by_merchant = defaultdict(list)
    for output in await world.outputs("out", len(world.received["out"]) + 10):
        by_merchant[output.attributes["merchant"]].append(output)
    for outputs in by_merchant.values():
        assert [n for n, output in enumerate(outputs) if n > 50 * (output.arrived - resumed + 0.05)] == []
    assert sorted(numbers(by_merchant["plain"])) == sorted(numbers(by_merchant["keyed"])) == list(range(100))
    assert numbers(by_merchant["line"]) == list(range(100))
    assert status["limited"] > 3_000 and status["overdue"] < 100
