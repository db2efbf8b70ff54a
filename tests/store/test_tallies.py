from collections import Counter

from jorel.store import stats, tallies
from tests.support.timeline import control, pipeline, published, route

MINUTE_IN_TICKS = 6_000


async def test_one_fold_takes_a_bounded_part_of_a_large_backlog(store):
    async def record(tx):
        stats.write_changes(tx, Counter({stats.Tally("p", "r", "due", minute): 1 for minute in range(1, 60_001)}))

    await store.start(pipeline(route("no")))
    await store.run(record)
    counts, more = [0], True
    while more:
        _, more = await store.run(tallies.fold, 0)
        counts += (await store.rows("SELECT count(*) FROM tallies"))[0]
        assert counts[-1] - counts[-2] <= 45_000
    assert counts[-1] == 60_000


async def test_cancelled_timers_leave_no_tallies_behind(store):
    await store.start(pipeline(route("no")))
    await store.receive([published(n, 0, n * MINUTE_IN_TICKS) for n in range(1, 201)])
    await store.run(tallies.fold, 0)
    assert await store.rows("SELECT count(*) FROM tallies WHERE name = 'due'") == [(200,)]
    await store.receive([control("cancel", 1)])
    await store.run(tallies.fold, 0)
    assert await store.rows("SELECT count(*) FROM tallies WHERE name = 'due'") == [(0,)]
