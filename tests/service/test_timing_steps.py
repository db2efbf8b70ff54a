from datetime import UTC, datetime, timedelta

from tests.support.world import message


async def test_trace_shows_the_due_time_that_the_steps_gave(world):
    opens = (datetime.now(UTC) + timedelta(hours=5)).replace(second=0, microsecond=0)
    hours = f"{{from: '{opens:%H:%M}', to: '{opens + timedelta(hours=1):%H:%M}'}}"
    steps = f"[backoff: {{first: 1m, max: 1h, attempts: 2}}, deliver-between: {hours}, spread: 30m]"
    await world.start(f"default: {{topic-name: out, steps: {steps}}}")
    await world.send(message(aggregation_id="k"))
    await world.stored("outbox", 1)
    received, waiting = await world.json("trace", "k")
    assert received["due"] == waiting["due"]
    assert opens <= datetime.fromisoformat(waiting["due"]) < opens + timedelta(minutes=30)
