"""`rate-limit-by` on real Postgres. At 10/s a value's turn comes every ten ticks, with five saved up at first."""

import psycopg
import pytest

from jorel.config import parse_config
from jorel.core.times import MINUTE, SECOND
from jorel.operations import routes
from jorel.operations.inputs import RouteName
from jorel.operations.waiting import WaitingQuery, waiting
from jorel.store.db import clock_steps
from jorel.store.ingest import watermarks
from jorel.store.outbox.claim import Request, claim
from jorel.store.outbox.settle import Failure, Result
from jorel.store.pipelines import deletion
from jorel.store.stats import LATENESS_BOUNDS_MS
from tests.store.test_plans import _ROWS_READ
from tests.support.limits import cancel, limited, of, route_status, run_to, start, timeline
from tests.support.timeline import START, TICK, control

KINDS = {"plain": {}, "keyed": {"key": "k{}"}, "ordered": {"key": "k{}", "ordering_key": "line"}}
every_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


async def backlog(store, count=5, config=None, **named):
    """The first has gone, and the others wait."""
    await start(store, config or limited())
    await store.receive(of("A", range(count), **named))
    await run_to(store, 1)


def later_than(found, ms):
    return sum(found.lateness[LATENESS_BOUNDS_MS.index(ms) + 1 :])


@every_kind
async def test_a_backlog_keeps_its_pace_delays_no_other_value_and_is_not_late(store, kind):
    await backlog(store, **kind)
    found = await route_status(store)
    assert (found.waiting, found.limited, found.overdue, found.oldest_overdue_seconds) == (4, 4, 0, 0)
    assert len((await waiting(store.database, WaitingQuery())).items) == 4
    await store.play([(2, of("B", [9], 2))])
    assert timeline(store) == [(0, "A0"), (2, "B9"), (5, "A1"), (15, "A2"), (25, "A3"), (35, "A4")]
    assert later_than(await route_status(store), 1) == 0


@every_kind
async def test_an_outage_is_late_for_the_first_and_saves_up_no_burst(store, kind):
    await backlog(store, **kind)
    await store.move(START + 1_005 * TICK)
    found = await route_status(store)
    assert (found.limited, found.overdue, found.oldest_overdue_seconds) == (3, 1, 10)
    await store.run_until(None)
    assert [at for at, _ in timeline(store)] == [0, 1_005, 1_010, 1_020, 1_030]
    assert later_than(await route_status(store), 1) == later_than(await route_status(store), 5_000) == 1


@every_kind
async def test_another_value_goes_before_a_crowd_that_fell_due_earlier_is_parked(store, kind):
    await start(store, limited())
    await store.receive([*of("A", range(2_500), **kind), *of("B", [0], 0, 1, **dict.fromkeys(kind, "b"))])
    await store.move(START + TICK)
    [lane] = await store.lanes()
    for _ in range(2):
        if lease := await store.claim(lane, 100):
            await store.deliver(lease)
    assert timeline(store) == [(1, "A0"), (1, "B0")]
    await run_to(store, 16)
    assert timeline(store)[2:] == [(6, "A1"), (16, "A2")]
    assert (await route_status(store)).limited == 2_497


async def test_a_limit_on_the_whole_route_is_not_lateness_but_a_pause_is(store):
    await backlog(store, config=limited(by=None), count=1)
    await store.receive(of("A", range(1, 5), 1))
    [lane] = await store.lanes()
    for tick in (1, 5, 15):
        await store.move(START + tick * TICK)
        await store.publish(lane)
        found = await route_status(store)
        assert (found.limited, found.overdue, found.oldest_overdue_seconds) == (found.waiting, 0, 0)
    assert (found.waiting, later_than(found, 1)) == (2, 0)
    await store.move(START + 1_025 * TICK)
    found = await route_status(store)
    assert (found.limited, found.overdue, found.oldest_overdue_seconds) == (0, 2, 10)
    await store.publish(lane)
    assert later_than(await route_status(store), 5_000) == 1


@pytest.mark.parametrize("kind", ["keyed", "ordered"])
async def test_a_cancelled_message_leaves_no_hole(store, kind):
    await backlog(store, **KINDS[kind])
    await store.play([(2, [cancel("k1", 2), cancel("k3", 2)])])
    assert timeline(store) == [(0, "A0"), (5, "A2"), (15, "A4")]
    assert (await route_status(store)).limited == 0


async def test_a_late_flush_moves_a_message_up_in_its_queue(store):
    await start(store, limited())
    await store.receive([*of("A", range(3), 0, 5, "k{}"), *of("A", [3], 0, 6, "k{}")])
    await store.play([(7, [control("flush", 1, "k3")])])
    assert timeline(store) == [(5, "A0"), (10, "A3"), (20, "A1"), (30, "A2")]
    assert (await route_status(store)).limited == 0


async def test_an_ordering_key_waits_for_its_own_messages_and_for_no_others_of_their_value(store):
    await start(store, limited())
    shared = [*of("A", [1], 0, 1, ordering_key="line"), *of("B", [1, 2], 0, 9, ordering_key="line")]
    await store.play([(0, [*of("A", [0]), *of("A", range(2, 6), 0, 2), *shared]), (3, of("B", [0], 3))])
    assert timeline(store, "B") == [(3, "B0"), (9, "B1"), (18, "B2")]


async def test_a_message_that_keeps_failing_holds_up_its_ordering_key_and_not_its_value(store):
    await start(store, limited())
    await store.receive([*of("A", [0, 1], ordering_key="bad"), *of("A", [2, 3], 0, 1, ordering_key="good")])
    [lane] = await store.lanes()
    await store.settle(await store.claim(lane), Result(failed={0: Failure("no", 10 * SECOND)}, answered=True))
    for tick in (1, 5, 15, 1_000, 1_005):
        await store.move(START + tick * TICK)
        for _ in range(2):  # a claim that only takes a blocked row out of the queue is followed by another at once
            await store.try_everything()
    assert timeline(store) == [(5, "A2"), (15, "A3"), (1_000, "A0"), (1_005, "A1")]


async def test_a_retry_that_waits_for_its_turn_keeps_its_attempts_through_a_restart(store):
    await start(store, limited("1/s"))
    await store.receive(of("A", [0]))
    [lane] = await store.lanes()
    await store.settle(await store.claim(lane), Result(failed={0: Failure("no")}, answered=True))
    await run_to(store, 50)
    await store.run(clock_steps.end_waits)
    await store.move(START + 95 * TICK)
    assert [row.attempts for row in (await store.claim(lane)).rows] == [1]
    assert (await route_status(store)).limited == 0


async def test_a_superseded_output_uses_no_allowance_and_a_series_keeps_its_order(store):
    await start(store, limited("1/s", mode="last"))
    await store.receive(of("A", [0], key="other"))
    await store.play([(n, of("A", [n], n, key="page", ordering_key=f"line-{n // 3}")) for n in range(1, 5)])
    assert timeline(store) == [(0, "A0"), (95, "A3"), (195, "A4")]


async def test_a_row_that_another_transaction_holds_stops_only_its_value(store, database_url):
    await backlog(store)
    await store.receive(of("B", [0], 1, 4))
    await store.move(START + 5 * TICK)
    with psycopg.connect(database_url) as other:
        other.execute("SELECT FROM jorel.outbox WHERE released IS NULL AND due = %s FOR UPDATE", [START])
        await store.try_everything()
    await store.run_until(None)
    assert timeline(store)[:3] == [(0, "A0"), (5, "B0"), (5, "A1")]


@every_kind
async def test_what_waits_expires_without_waiting_for_its_turn(store, kind):
    await backlog(store, 300, limited("1/h", expires_after="5s"), **kind)
    await run_to(store, 499)
    assert (await route_status(store)).limited == 299
    await run_to(store, 500)
    found = await route_status(store)
    assert (found.waiting, found.limited, found.dead_letters, len(store.outputs)) == (0, 0, 299, 1)


@every_kind
@pytest.mark.parametrize("rate, by, gap", [(None, None, 0), ("10/s", None, 10), ("10/s", "text", 10)])
async def test_what_waits_goes_out_under_a_new_config(store, kind, rate, by, gap):
    await backlog(store, config=limited("1/h"), **kind)
    await store.start(limited(rate, by))
    await store.prune()
    for tick in range(1, 50):
        await store.move(START + tick * TICK)
        await store.try_everything()
    times, names = zip(*timeline(store), strict=True)
    assert names == tuple(f"A{n}" for n in range(5)) and times[-1] - times[-2] == gap
    assert await store.rows("SELECT FROM rate_queues") == []


async def test_rows_from_before_the_setting_count_as_one_value(store):
    await store.start(limited(None, None))
    await store.receive([*of("A", [0]), *of("B", [0]), *of("C", [0])])
    await start(store, limited())
    await store.run_until(None)
    assert [at for at, _ in timeline(store)] == [0, 5, 15]


@every_kind
async def test_a_pause_and_a_reroute_reach_what_waits(store, kind):
    await backlog(store, **kind)
    await routes.set_paused(store.database, RouteName(route="default"), True)
    await run_to(store, 100)
    assert (await routes.reroute(store.database, routes.Reroute(old="out", new="other"))).moved == 4
    await routes.set_paused(store.database, RouteName(route="default"), False)
    await store.run_until(None)
    assert timeline(store)[1:] == [(100, "A1"), (105, "A2"), (115, "A3"), (125, "A4")]
    assert {output.topic for output in store.outputs[1:]} == {"other"}
    assert (await route_status(store)).limited == 0


async def test_idle_values_are_pruned_and_a_deleted_pipeline_leaves_nothing(store):
    await backlog(store, config=limited("1/h"))
    await store.prune()
    assert len(await store.rows("SELECT FROM allowances UNION ALL SELECT FROM rate_queues")) == 2
    await store.play([(1, of("B", [0], 1))], finish=False)
    await run_to(store, 62 * MINUTE // TICK)
    await store.prune()
    assert len(await store.rows("SELECT FROM allowances")) == 1
    for table in deletion.TABLES:
        await store.run(deletion.delete_some, store.pipeline.name, table)
    assert await store.rows("SELECT FROM allowances UNION ALL SELECT FROM rate_queues") == []


async def test_what_waits_does_not_hold_a_fed_pipelines_watermark(store):
    config = parse_config(
        """
        project-id: p
        ingress-subscription: ingress-subs
        default: {rate-limit: 1/h, rate-limit-by: attributes.merchant, steps: [send: {pipeline: second}]}
        pipelines: {second: {default: {topic-name: out}}}
        """
    )
    await start(store, config.pipeline, config.all["second"].pipeline)
    await store.receive(of("A", range(3)))
    await run_to(store, 1_000)
    assert (await route_status(store)).limited == 2
    assert (await store.run(watermarks.watermark, "second")).at == store.now


@every_kind
@pytest.mark.parametrize("analyzed", [False, True])
async def test_a_claim_reads_few_rows_however_many_wait_and_however_many_values_there_are(
    store, database_url, kind, analyzed, monkeypatch
):
    async def counted(tx, request):
        before, commit = await tx.value(_ROWS_READ), tx.commit

        async def count_and_commit():
            tx.commit = commit
            read.append(await tx.value(_ROWS_READ) - before)
            await commit()

        tx.commit = count_and_commit
        return (await claim(tx, [request], 3_000_000))[request.lane].lease

    monkeypatch.setattr("jorel.store.db.connections._PLANS_KEPT_SECONDS", 3_600)
    await start(store, limited("1/s"))
    if analyzed:
        with psycopg.connect(database_url, autocommit=True) as connection:
            connection.execute("VACUUM ANALYZE")
    await store.play([(0, of("first", range(3), **kind))])
    at, read = (store.now - START) // TICK, []
    await store.receive(of("A", range(3_000), at, **kind))
    for_each = [{name: f"{value}-{n}" for name, value in kind.items()} for n in range(1_500)]
    await store.receive([each for n, its in enumerate(for_each) for each in of(f"m{n}-", range(2), at, 1, **its)])
    await run_to(store, at + 94)
    await store.move(store.now + TICK)
    [lane] = await store.lanes()
    request = Request(lane, store.now, 16)
    request.obey(store.pipeline.routes_by_name["default"])
    lease = await store.run_often(counted, request)
    assert [message.data for message in lease.messages] == [b"A1"]
    assert read[0] < 200
