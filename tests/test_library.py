"""The library, as a program that imports jorel uses it."""

import json
import subprocess
import sys
import tracemalloc
from datetime import UTC, datetime, timedelta

import pytest

import jorel
from jorel import Message

START = datetime(2030, 1, 1, tzinfo=UTC)
SUM = {"reducer": {"sum": "data"}}


def engine(*steps, schedules=(), **route):
    default = {"topic-name": "out", "steps": steps} | route
    file = {"project-id": "p", "ingress-subscription": "ingress-subs", "default": default, "schedules": schedules}
    return jorel.Engine(jorel.parse_config(json.dumps(file)), start=START)


def message(data="", **attributes):
    return Message(str(data).encode(), {name.replace("_", "-"): value for name, value in attributes.items()})


def bodies(result):
    return [sent.message.data.decode() for sent in result.outputs]


def test_a_message_waits_for_the_clock():
    pipeline = engine()
    assert bodies(pipeline.push([message("later", delay="1m"), message("now", delay="0")])) == ["now"]
    assert pipeline.next_time == START + timedelta(minutes=1)
    assert not pipeline.advance(timedelta(seconds=59)).outputs
    [sent] = pipeline.advance(START + timedelta(hours=1)).outputs
    assert (sent.topic, sent.route, sent.time) == ("projects/p/topics/out", "default", START + timedelta(minutes=1))
    assert (pipeline.now, pipeline.next_time) == (START + timedelta(hours=1), None)


def test_pushes_keep_their_order_and_each_message_has_its_own_id():
    pipeline = engine(delay="1s")
    for start in (0, 2500):
        pipeline.push(message(number) for number in range(start, start + 2500))
    result = pipeline.drain()
    assert bodies(result) == list(map(str, range(5000)))
    assert len({sent.message.message_id for sent in result.outputs}) == 5000


def test_a_dead_letter_is_returned_once_and_costs_no_other_message():
    pipeline = engine()
    for _ in range(2):
        result = pipeline.push([message("timeless", a="b"), message("fine", delay="0", a="b")])
        assert bodies(result) == ["fine"]
        assert [(each.message.data, each.reason[:8]) for each in result.dead_letters] == [(b"timeless", "no delay")]


def test_controls_and_dedup_ids_work_across_pushes():
    pipeline = engine(delay="1h")
    pipeline.push([message(name, aggregation_id=name, jorel_dedup_id=name) for name in "abc"])
    pipeline.push([message("again", jorel_dedup_id="c"), message(aggregation_id="a", jorel_control="cancel")])
    assert bodies(pipeline.push([message(aggregation_id="b", jorel_control="flush")])) == ["b"]
    assert bodies(pipeline.drain()) == ["c"]


@pytest.mark.parametrize("batch", [1, 7, 100])
def test_a_running_sum_is_the_same_however_it_is_pushed(batch):
    pipeline = engine({"window": {"type": "global", "trigger-every": 10, "on-trigger": "keep", **SUM}})
    inputs = [message(number, aggregation_id="k") for number in range(1, 101)]
    results = [*(pipeline.push(inputs[start : start + batch]) for start in range(0, 100, batch)), pipeline.flush()]
    sums = [int(body) for result in results for body in bodies(result)]
    assert sums == [55, 210, 465, 820, 1275, 1830, 2485, 3240, 4095, 5050, 5050]


def test_a_flush_passes_through_a_chain_of_windows():
    pipeline = engine(
        {"window": {"type": "session", "size": "1h", **SUM}}, {"window": {"type": "global", "key": "1", **SUM}}
    )
    pipeline.push(message(number, aggregation_id=str(number % 2)) for number in range(5))
    assert bodies(pipeline.flush("default")) == ["10"]
    assert not pipeline.flush().outputs


def test_schedules_tick_as_the_clock_moves_and_do_not_keep_a_drain_going():
    pipeline = engine(schedules=[{"name": "hourly", "cron": "@hourly"}])
    assert pipeline.next_time == START + timedelta(hours=1)
    assert [sent.time.hour for sent in pipeline.advance(timedelta(hours=3)).outputs] == [1, 2, 3]
    assert not pipeline.drain().outputs


def test_misuse_is_named():
    with pytest.raises(jorel.JorelError, match="no time zone"):
        engine().advance(datetime(2031, 1, 1))
    with pytest.raises(jorel.JorelError, match="no route is named 'other'"):
        engine().flush("other")


@pytest.mark.parametrize(
    ("steps", "attributes"),
    [
        ([], lambda number: {"aggregation_id": str(number)}),
        ([{"fail": "no"}], lambda number: {}),
        ([], lambda number: {"aggregation_id": str(number % 9), "jorel_control": "replace", "delay": "1d"}),
        ([{"window": {"type": "count", "size": 2, **SUM}}], lambda number: {"aggregation_id": str(number // 2)}),
    ],
    ids=["sent", "dead", "replaced", "windows"],
)
def test_memory_stays_flat_though_the_clock_stands_still(steps, attributes):
    pipeline = engine(*steps, delay="0s")

    def peak_during(first):
        tracemalloc.reset_peak()
        for start in range(first, first + 2400, 8):
            pipeline.push(message(number, **attributes(number)) for number in range(start, start + 8))
        return tracemalloc.get_traced_memory()[1]

    tracemalloc.start()
    try:
        early, late = peak_during(0), peak_during(2400)
    finally:
        tracemalloc.stop()
    assert late - early < 2400 * 20


def test_it_brings_in_no_client_and_starts_no_thread():
    program = """
import sys, threading, jorel
assert "pydantic" not in sys.modules
config = jorel.parse_config("{project-id: p, ingress-subscription: subs, default: {topic-name: out, delay: 0s}}")
assert jorel.Engine(config).push([jorel.Message(b"a")]).outputs
assert all(getattr(jorel, name) for name in jorel.__all__)
print(sorted({"grpc", "psycopg", "apscheduler"} & set(sys.modules)), threading.active_count())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[] 1\n"
