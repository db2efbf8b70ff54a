from datetime import UTC, datetime, timedelta

from tests.support.world import bodies


async def test_ticks_missed_during_a_stop_go_out_as_one_from_two_replicas(world):
    hour = (datetime.now(UTC) + timedelta(hours=12)).hour  # no tick of its own comes during the test
    first = await world.start(f"""
        default: {{topic-name: out}}
        schedules: [{{name: report, cron: 0 {hour} * * *, data: tick}}]
    """)
    await world.stored("schedules", 1)
    first.kill()
    assert not world.count("outbox")
    world.sql("UPDATE schedules SET ticked = ticked - 5 * 86400e6")
    await world.start(replicas=2)
    await world.outputs("out", 1)
    assert bodies((await world.settled())["out"]) == ["tick"]
