from tests.support.pgbouncer import pgbouncer
from tests.support.world import bodies, message, numbered, numbers

CONFIG = """
default: {topic-name: out}
routing: [{message-type: edit, topic-name: latest, aggregation: last}]
"""


async def test_replicas_migrate_and_work_through_pgbouncer_in_transaction_mode(world):
    with pgbouncer(world.database_url) as pooled:
        await world.start(CONFIG, replicas=2, JOR_EL_POSTGRES_URL=pooled)
        await world.send(*numbered(range(300), ordering_key="line", delay=1))
        await world.send(*(message(n, delay=2, message_type="edit", aggregation_id="page") for n in range(5)))
        await world.outputs("latest", 1)
        outputs = await world.settled()
    assert numbers(outputs["out"]) == list(range(300))
    assert bodies(outputs["latest"]) == ["4"]
