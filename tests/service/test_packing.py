from tests.support.waiting import until
from tests.support.world import message


async def test_a_replica_packs_history_and_the_trace_stays_the_same(world):
    await world.start("default: {topic-name: out}\ntrace-window: 5m")
    await world.send(*(message(n, delay=0, aggregation_id=n % 2) for n in range(10)))
    await world.outputs("out", 10)
    await world.stored("outbox", 0)
    before = await world.json("trace", "1")
    assert str(before).count("'sent'") == 5
    await until(lambda: not world.count("events"), 30)
    assert world.count("event_blocks")
    assert await world.json("trace", "1") == before
