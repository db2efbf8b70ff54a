"""General windows on real Postgres, with a virtual clock."""

import asyncio
import gzip
import time

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from jorel.core.key_state import INLINE_QUEUES, PAGE_MEMBERS
from jorel.core.steps.edit import Filter
from jorel.core.times import SECOND
from jorel.store.db.connections import STALL_SECONDS
from jorel.store.keys import firing
from tests.support.flow import LAST_THREE
from tests.support.stepped_store import SteppedStore
from tests.support.steps import chain, event
from tests.support.timeline import START, actions, control, simulate

SUM = "reducer: {sum: data}"
ROUTES = {
    "global": f"- window: {{type: global, trigger-every: 7, trigger-periodically: 150ms, {SUM}, on-trigger: keep}}",
    "count": "- window: {type: count, size: 6, format: json}",
    "periodic": f"- window: {{type: periodic, size: 200ms, key: data % 2, {SUM}}}",
    "fixed": f"- window: {{type: fixed, size: 100ms, allowed-lateness: 50ms, {SUM}}}",
    "session": "- window: {type: session, size: 20ms, trigger-every: 5, reducer: last}",
    "plugin": f"- window: {LAST_THREE}",
    "chained": f"""
        - window: {{type: count, size: 2, {SUM}}}
        - switch: [{{when: data % 5 == 0, steps: [fail: refused]}}]
        - window: {{type: session, size: 1s, key: "'all'", {SUM}}}
    """,
}


@st.composite
def deliveries(draw):
    """Numbers on two keys, each read once or twice and up to 12 ticks late."""
    batches, at = {}, 0
    for n in range(draw(st.integers(15, 30))):
        at += draw(st.integers(0, 3))
        message = event(n, at, draw(st.sampled_from("kkkj")), name=n, jorel_control=draw(actions))
        for lag in draw(st.lists(st.integers(0, 12), min_size=1, max_size=2)):
            batches.setdefault(at + lag + -(at + lag) % 3, []).append(message)
    return sorted(batches.items())


@pytest.mark.parametrize("kind", ROUTES)
def test_the_simulator_and_postgres_give_the_same_outputs(database_url, kind):
    async def compare(history):
        expected = simulate(chain(ROUTES[kind]), history)
        await store.wipe()
        await store.start(chain(ROUTES[kind]))
        assert sorted(await store.play(history)) == sorted(expected.outputs)
        dead = sorted(await store.rows("SELECT position, reason, stage FROM dead_letters"))
        assert dead == sorted((each.envelope.position, each.reason, each.stage) for each in expected.dead)

    @settings(max_examples=5, phases=[Phase.generate])  # shrinking on Postgres would take minutes
    @given(deliveries())
    def check(history):
        runner.run(compare(history))

    with asyncio.Runner() as runner:
        store = SteppedStore(database_url)
        try:
            runner.run(store.start(chain(ROUTES[kind])))
            check()
        finally:
            runner.run(store.database.aclose())


async def test_a_sum_past_a_page_is_exact_and_its_members_do_not_pile_up(database_url):
    store, messages = SteppedStore(database_url), [event(b"0.01", name=n) for n in range(27_000)]
    try:
        await store.start(chain(f"- window: {{type: global, {SUM}}}"))
        await store.play([(n, messages[n::3]) for n in range(3)])
        assert (await store.rows("SELECT count(*) FROM members"))[0][0] < 3_000
        assert [output.data for output in await store.play([(9, [control("flush", 9)])])] == [b"270.00"]
    finally:
        await store.database.aclose()


@pytest.mark.parametrize("keys", [1, 20])
async def test_what_unzips_to_much_after_a_window_is_fired_over_several_turns(database_url, keys):
    store, body = SteppedStore(database_url), gzip.compress(bytes(9_000_000))
    try:
        steps = "- window: {type: count, size: 1, reducer: last}\n- decode: gzip\n- delete: text"
        await store.start(chain(steps))
        await store.receive([event(body, key=n % keys, name=n, n=n) for n in range(20)])
        await store.try_everything()
        assert 0 < len(store.outputs) <= 6
        assert sorted(int(output.attributes["n"]) for output in await store.play([])) == list(range(20))
    finally:
        await store.database.aclose()


async def test_a_turn_reads_one_page_of_a_key_with_a_backlog_of_windows(store):
    slots, each = 40, PAGE_MEMBERS // 25
    await store.start(chain(f"- window: {{type: fixed, size: 10ms, {SUM}}}"))
    for at in reversed(range(slots)):
        await store.receive([event(at, at, name=f"{at}-{n}") for n in range(each)])
    store.now = START + SECOND

    await store.run(firing.fire_due, store.routes, 1000)
    assert await store.rows("SELECT count(*) FROM members") == [(slots * each - PAGE_MEMBERS,)]
    assert [int(output.data) for output in await store.play([])] == [at * each for at in range(slots)]


async def test_lone_members_are_joined_and_cancelled_on_a_key_with_many_windows(store):
    slots = 2 * INLINE_QUEUES
    await store.start(chain(f"- window: {{type: fixed, size: 10ms, {SUM}}}"))
    for batch in [*([event(at, at)] for at in range(slots)), [event(100, 5, name="second")], [control("cancel", 2)]]:
        await store.receive(batch)
    assert [int(output.data) for output in await store.play([])] == [at + 100 * (at == 5) for at in range(3, slots)]


async def test_steps_after_a_window_may_take_longer_than_a_transaction_may_stall(store, monkeypatch):
    monkeypatch.setattr(Filter, "run", lambda _, batch, plan: time.sleep(STALL_SECONDS + 0.5) or batch)
    await store.start(chain(f"- window: {{type: count, size: 1, {SUM}}}\n- filter: data > 0"))
    assert [output.data for output in await store.play([(0, [event(7)])])] == [b"7"]
