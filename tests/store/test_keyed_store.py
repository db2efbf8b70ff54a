"""Keys and windows on real Postgres, with a virtual clock."""

import asyncio
import gc
import random

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from jorel.core.key_state import PAGE_MEMBERS
from jorel.core.times import SECOND
from jorel.store.db.codec import decode_state
from jorel.store.ingest import watermarks
from tests.support.stepped_store import READING, SteppedStore
from tests.support.timeline import (
    MODES,
    START,
    TICK,
    actions,
    control,
    counts,
    on_time,
    pipeline,
    published,
    route,
    simulate,
    waits,
)


def timeline(outputs):
    return [(output.at, output.topic, output.content) for output in outputs]


@st.composite
def deliveries(draw):
    """Messages on a few keys, each read once or twice and up to 12 ticks late."""
    batches, at = {}, 0
    for name in range(draw(st.integers(10, 30))):
        at += draw(st.integers(0, 3))
        message = published(
            name,
            at,
            draw(st.sampled_from([20, 20, 20, 0, 5, 40, None])),
            draw(st.sampled_from(["k"] * 6 + ["j", None])),
            data=str(name).ljust(draw(st.sampled_from([0, 0, 0, 5_000]))).encode(),
            ordering_key=draw(st.sampled_from(["", "", "line"])),
            jorel_control=draw(actions),
            jorel_dedup_id=draw(st.sampled_from([None] * 6 + [1, 2])),
        )
        for lag in draw(st.lists(st.integers(0, 12), min_size=1, max_size=2)):
            batches.setdefault(at + lag + -(at + lag) % 3, []).append(message)
    return sorted(batches.items())


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@pytest.mark.parametrize("mode", MODES)
def test_the_simulator_and_postgres_give_the_same_outputs(database_url, mode):
    async def compare(config, history):
        expected = simulate(config, history)
        await store.wipe()
        await store.start(pipeline(config))
        assert sorted(await store.play(history)) == sorted(expected.outputs)
        dead = sorted(await store.rows("SELECT position, reason, cancelled FROM dead_letters"))
        assert dead == sorted((each.envelope.position, each.reason, each.cancelled) for each in expected.dead)
        assert await store.rows("SELECT FROM members UNION ALL SELECT FROM keys WHERE idle_since IS NULL") == []

    @settings(max_examples=10, phases=[Phase.generate])  # shrinking on Postgres would take minutes
    @given(waits, counts, st.sampled_from([None, None, 12_000]), deliveries())
    def check(max_wait, max_count, max_bytes, history):
        config = route(mode) if mode == "no" else route(mode, max_wait, max_count=max_count, max_bytes=max_bytes)
        runner.run(compare(config, history))

    with asyncio.Runner() as runner:
        store = SteppedStore(database_url)
        try:
            runner.run(store.start(pipeline(route(mode))))
            check()
        finally:
            runner.run(store.database.aclose())


async def test_an_aggregate_past_a_page_holds_every_member_in_order(store):
    names = [str(n) for n in range(PAGE_MEMBERS + 4_000)]
    messages = [published(name, 0, 100) for name in names]
    random.Random(0).shuffle(messages)
    await store.start(pipeline(route("all", format="json")))
    outputs = await store.play([(n, messages[n::10]) for n in range(10)])
    assert timeline(outputs) == [(100, "out", names)]
    assert await store.rows("SELECT FROM members") == []


async def test_large_members_are_cut_into_aggregates_that_pubsub_takes(store):
    bodies = [str(n).ljust(3_000_000) for n in range(7)]
    await store.start(pipeline(route("all")))
    outputs = await store.play([(0, [published(n, 0, data=body.encode()) for n, body in enumerate(bodies)])])
    assert sorted(list(map(int, output.content)) for output in outputs) == [[0, 1], [2, 3], [4, 5], [6]]


async def test_a_window_finishes_under_the_config_that_opened_it(store):
    await store.start(pipeline(route("all", max_wait=15, topic_name="old")))
    await store.play(on_time(published("a", 0)), finish=False)
    await store.start(pipeline(route("all", max_count=2, topic_name="new")))
    outputs = await store.play(on_time(*map(published, "bcde", [5, 9, 16, 17], strict=True)))
    assert timeline(outputs) == [(15, "old", ["a", "b", "c"]), (17, "new", ["d", "e"])]


@pytest.mark.parametrize("mode", ["no", "last"])
async def test_a_window_outlives_its_mode_and_still_obeys_a_cancel(store, mode):
    await store.start(pipeline(route("all", topic_name="old")))
    await store.play(on_time(published("a", 0), published("x", 0, key="j")), finish=False)
    await store.start(pipeline(route(mode, topic_name="new")))
    outputs = await store.play(on_time(published("b", 1), control("cancel", 2, "j")))
    assert timeline(outputs) == [(10, "old", ["a"]), (11, "new", "b")]


@pytest.mark.parametrize("mode", MODES)
async def test_storage_stays_flat_under_a_stream_of_new_keys(store, mode):
    await store.start(pipeline(route(mode), dedup_window="1s"))
    await store.play(on_time(published("patient", 0, 5_000)), finish=False)
    sizes = []
    for at in range(50, 650, 50):
        batch = [published(n, at, key=f"{at}-{n % 2}", jorel_dedup_id=f"{at}-{n}") for n in range(12)]
        await store.play([(at, [*batch, control("cancel", at, f"nobody-{at}")])], finish=False)
        await store.prune()
        tables = ["keys", "receipts", "dedup_ids", "members", "outbox"]
        sizes.append(await store.rows("SELECT " + ", ".join(f"(SELECT count(*) FROM {each})" for each in tables)))
    assert sizes[5:] == [sizes[4]] * 7
    assert (await store.play([]))[-1].content in ("patient", ["patient"])


@pytest.mark.parametrize("mode", MODES)
async def test_a_batch_is_freed_without_the_cycle_collector(store, mode):
    await store.start(pipeline(route(mode)))
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        await store.play(on_time(published("a", 0), published("b", 1), control("flush", 2), published("dead", 3, None)))
        gc.collect()
        assert [each for each in gc.garbage if type(each).__module__.startswith("jorel.")] == []
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


async def test_a_cancel_and_its_message_in_transactions_that_overlap_never_let_it_out(store):
    kinds = [route(mode, message_type=mode) for mode in MODES]
    await store.start(pipeline(route("no"), *kinds))
    # Half of the keys have a row already, and for the rest the two race to make one.
    await store.receive(
        [published(f"flush-{n}", -1, key=n, message_type=MODES[n % 5], jorel_control="flush") for n in range(500)]
    )
    for start in range(0, 1000, 5):
        keys = list(zip(range(start, start + 5), MODES, strict=True))
        messages = [published(n, 0, key=n, message_type=mode) for n, mode in keys]
        cancels = [published(f"c{n}", 1, key=n, message_type=mode, jorel_control="cancel") for n, mode in keys]
        await asyncio.gather(*map(store.receive, [messages, cancels] if start % 2 else [cancels, messages]))
    assert timeline(await store.play([(2, [published("kept", 0, key=0)])])) == [(10, "out", "kept")]


@pytest.mark.parametrize(("limit", "released"), [("15m", range(34, 36)), ("8s", range(8, 10))])
@pytest.mark.parametrize(("mode", "ordering_key"), [("no", ""), ("no", "line"), ("last", "")])
async def test_keyed_messages_wait_for_a_backlog_up_to_the_limit(store, mode, ordering_key, limit, released):
    await store.start(pipeline(route(mode), catch_up_limit=limit))
    await store.receive([published("keyed", 0, ordering_key=ordering_key), published("keyless", 0, key=None)])
    for second in range(40):  # 20 s of backlog, and then 15 s of silence
        store.now = START + (3600 + second) * SECOND  # an hour with no replica does not use up the limit
        if second < 20:
            await store.receive([published(f"old-{second}", 0, 10**7, key=None)])
        await store.run(watermarks.report, {store.pipeline.name: READING})
        await store.try_everything()
    waited = {output.content: output.at // 100 - 3600 for output in store.outputs}
    assert waited["keyless"] == 0 and waited["keyed"] in released


async def test_a_long_stop_does_not_use_up_a_cancels_memory(store):
    await store.start(pipeline(route("no"), dedup_window="1m"))
    await store.receive([control("cancel", 1)])
    store.now += 3600 * SECOND
    await store.run(watermarks.report, {store.pipeline.name: READING})
    await store.prune()
    await store.receive([published("a", 0)])
    assert await store.rows("SELECT FROM outbox") == []


@pytest.mark.parametrize(("mode", "due"), [("last", 6), ("first", 10), ("all", 10)])
async def test_a_lone_member_is_stored_without_its_window_and_a_second_still_sets_the_wake(store, mode, due):
    async def stored():
        [(state,)] = await store.rows("SELECT state FROM keys")
        return decode_state(state).queues[0]

    await store.start(pipeline(route(mode)))
    await store.receive([published("a", 0, 10)])
    assert ((await stored()).window, (await stored()).wake) == (None, START + 10 * TICK)
    await store.receive([published("b", 1, 5)])
    assert (await stored()).wake == START + due * TICK


async def test_members_that_supersede_on_arrival_keep_their_count_and_max_wait(store):
    await store.start(pipeline(route("last", max_wait=7)))
    await store.play([(at, [published(at, at, 5)]) for at in range(4)], finish=False)
    [(state,)] = await store.rows("SELECT state FROM keys")
    assert [member.weight for queue in decode_state(state).queues for member in queue.members] == [4]
    outputs = await store.play([(at, [published(at, at, 5)]) for at in range(4, 10)])
    assert timeline(outputs) == timeline(
        simulate(store.pipeline, [(at, [published(at, at, 5)]) for at in range(10)]).outputs
    )
    assert [output.attributes["jorel-count"] for output in outputs] == ["8", "2"]
