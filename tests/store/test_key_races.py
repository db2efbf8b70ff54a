"""A control and an output meet on a key that has no row, in each order in which their transactions can overlap."""

import asyncio

import pytest

from jorel.core.receipts import PUBSUB_DRIFT, Origin
from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext
from jorel.store.ingest.batches import ingest
from tests.support.timeline import START, TICK, control, pipeline, published, route

TIMER = published("timer", 0, 1_000)
LEFT = {"cancel": [], "flush": [(START + TICK,)]}  # the due times in the outbox
_SLEEPING = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'"


@pytest.fixture
async def started(store):
    await store.start(pipeline(route("no")))
    await store.receive([published("gone", 0, 0, key="other")])  # the lane's row is a lock too, while it is new
    await store.run_until(None)
    return store


async def receive(store, message, before_commit=None):
    """Each from a subscription of its own, whose receipts wait for no other's."""

    async def work(tx):
        await ingest(tx, store.routes, Origin(message.message_id, PUBSUB_DRIFT), routed)
        if before_commit:
            await before_commit(tx)

    [routed] = route_batch(store.pipeline, [message], StepContext(store.now))
    await store.run_often(work)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("action", LEFT)
async def test_one_commits_while_the_other_is_between_reading_and_writing(started, action, order):
    overtaken, *overtaking = [TIMER, control(action, 1)][::order]

    async def overtake(_):
        if overtaking:
            await receive(started, overtaking.pop())

    await receive(started, overtaken, overtake)
    assert await started.rows("SELECT due FROM outbox") == LEFT[action]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("action", LEFT)
async def test_one_runs_while_the_other_has_checked_and_is_slow_to_commit(started, action, order):
    slow, quick = [TIMER, control(action, 1)][::order]

    async def dawdle(tx):
        tx.before_commit.append(lambda: tx.write("SELECT pg_sleep(0.5)"))

    committing = asyncio.create_task(receive(started, slow, dawdle))
    while not committing.done() and not await started.rows(_SLEEPING):
        await asyncio.sleep(0.01)
    await asyncio.gather(committing, receive(started, quick))
    assert await started.rows("SELECT due FROM outbox") == LEFT[action]


async def test_a_stream_of_outputs_does_not_hold_a_cancel_off(started):
    timers = []

    async def overtake(_):
        timers.append(asyncio.create_task(receive(started, published(f"timer-{len(timers)}", 0, 1_000))))
        await asyncio.wait(timers, timeout=2)  # it cannot end once the cancel has a row to lock

    await receive(started, control("cancel", 1), overtake)
    await asyncio.gather(*timers)
    assert len(timers) <= 2
    assert await started.rows("SELECT FROM outbox") == []


@pytest.mark.parametrize("action", LEFT)
async def test_a_timer_has_no_row_for_its_key_and_its_control_commits_at_the_first_try(started, action):
    tries = []

    async def count(tx):
        tries.append(tx.now)

    await started.receive([TIMER, published("later", 2, 1_000)])
    assert await started.rows("SELECT FROM keys") == []
    await receive(started, control(action, 1), count)
    assert len(tries) == 1
    assert sorted(await started.rows("SELECT due FROM outbox")) == [*LEFT[action], (START + 1_002 * TICK,)]
