"""Bodies that would take much time or memory are dead letters, and the rest of their batch goes on."""

import gzip
import tracemalloc
from contextlib import contextmanager

import pytest

from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext
from tests.support.steps import chain, event, reasons, through
from tests.support.timeline import START

READERS = [
    "filter: data.a != 0",
    "set: {data.b: 1}",
    "set: {data.b.c: size(data)}",
    "delete: data.b",
    "split: data.a",
    "for-each: {in: data.a, steps: [delete: data.b]}",
    "window: {type: count, size: 1, format: json}",
]
MEGABYTE_OF_ZEROS = gzip.compress(bytes(1_000_000))


@contextmanager
def memory_under(megabytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1_000_000
    finally:
        tracemalloc.stop()


def nested(depth):
    return b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


@pytest.mark.parametrize("step", READERS)
def test_a_body_that_is_not_json_or_is_nested_too_deep_is_a_dead_letter(step):
    not_json = [b"", b"<p>", b'{"a":[1]} x', b'{"a":["\xff"]}', b'{"a":[NaN]}']
    brackets_in_text = b'{"a":["%b"]}' % (b"[" * 999)
    run = through(f"- {step}", *not_json, nested(401), b"[" * 200_000, nested(400), brackets_in_text)
    assert ["not JSON" in reason for reason in reasons(run)[:5]] == [True] * 5
    assert ["over 400 levels" in reason for reason in reasons(run)[5:]] == [True] * 2
    assert len(run.outputs) == 2


def test_a_body_of_millions_of_values_is_refused_unparsed():
    body = b"[" + b"0," * 4_000_000 + b"0]"
    with memory_under(40):
        assert "over 500,000 values" in reasons(through("- filter: size(data) > 0", body))[0]


@pytest.mark.parametrize("step", ["split: data", "for-each: {in: data, steps: [send: each]}"])
def test_an_array_may_have_ten_thousand_elements(step):
    run = through(f"- {step}", [0] * 10_001, [0] * 10_000)
    assert len(run.outputs) >= 10_000
    assert [reason.partition(": ")[2] for reason in reasons(run)] == [
        "data has 10,001 elements, and the limit is 10,000"
    ]


def test_splits_within_splits_are_limited_together():
    with memory_under(100):
        run = through("- split: data\n- split: data", [[0] * 1_000] * 400)
    assert not run.outputs and "over 40,000,000 bytes" in reasons(run)[0]


def test_a_constant_set_on_each_element_counts_towards_the_limit():
    run = through(f"- split: data\n- set: {{data.note: \"'{'x' * 5_000}'\"}}", [{"n": 1}] * 10_000)
    assert not run.outputs and "over 40,000,000 bytes" in reasons(run)[0]


def test_a_zip_bomb_that_understates_its_size_is_not_unzipped_whole():
    with memory_under(70):
        run = through("- decode: gzip", MEGABYTE_OF_ZEROS * 2_000, gzip.compress(b"good"))
    assert [output.data for output in run.outputs] == [b"good"]
    assert "unzips to over 20,000,000 bytes" in reasons(run)[0]


def test_a_batch_of_zip_bombs_that_state_their_size_is_not_unzipped_at_all():
    bomb = gzip.compress(bytes(20_000_001))
    with memory_under(10):
        run = through("- decode: gzip", *[bomb] * 500)
    assert ["unzips to over" in reason for reason in reasons(run)] == [True] * 500


def test_a_batch_that_unzips_to_much_is_routed_in_parts():
    batch = [event(MEGABYTE_OF_ZEROS * 9, name=name) for name in range(24)]
    with memory_under(130):
        parts = route_batch(chain("- decode: gzip"), batch, StepContext(START))
        assert sum(len(sent) for routed in parts for sent in routed.effects.sends.values()) == 24
