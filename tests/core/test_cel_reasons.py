"""A mistake in an expression is named, with what to write instead."""

import json
import os
import subprocess
import sys

import pytest

from jorel import JorelError, parse_config
from jorel.config.build.routes import rebuild_route
from jorel.config.managed import parse_stored
from tests.support.steps import HEAD, chain, default_route, reasons, through, values


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("set: {data.x: 'data.?n'}", "orValue"),
        ("filter: data.?n", "orValue"),
        ("set: {data.x: 'math.pow(2, 3)'}", "there is no function math.pow"),
        ("delay: duration('1d')", "'24h'"),
        ("delay: 2030-03-20", "2030-03-20 is a date"),
        ("delay: 20/03/2030", "20/03/2030 is a date"),
        ("set: {data.x: 2030-03-20T09:00:00Z}", "2030-03-20 is a date"),
        ("filter: data.day > 2030-3-20", "2030-3-20 is a date"),
        ("window: {type: global, key: 2030-03}", "2030-03 is a date"),
    ],
)
def test_the_config_is_refused(step, cause):
    with pytest.raises(JorelError) as refusal:
        chain(f"- {step}")
    assert cause in str(refusal.value) and ":7" in str(refusal.value)


def test_a_date_in_quotes_and_spaced_arithmetic_are_no_slips():
    assert values(through("- set: {data: \"['2030-03-20', 2030 - 3 - 20]\"}", {})) == [["2030-03-20", 2007]]


def test_what_was_stored_with_a_slip_still_loads():
    window = {"type": "global", "reducer": {"sum": "2030-03-20"}}
    route = {"topic-name": "out", "steps": [{"window": window}, {"delay": "2030-03-20"}, {"set": {"data": "data.?n"}}]}
    file = parse_config(HEAD + default_route("- filter: true"))
    definition = json.dumps({"pipeline": "default", "project": "p", "default": True, "route": route, "plugins": {}})
    assert json.loads(rebuild_route(file.pipeline, b"version1", definition.encode())[1])["route"] == route
    assert parse_stored(json.dumps({"name": "old", "default": route}), {}, file, "old")[0].pipeline.name == "old"


@pytest.mark.parametrize(
    ("cel", "cause"),
    [
        ("dyn(data.?n)", "orValue"),
        ("[1, data.?n]", "orValue"),
        ("{'a': 1, 'b': data.?n}", "orValue"),
        ("{'a': 1, 'b': [1, data.?n]}", "orValue"),
        ("toJson(data.?n)", "orValue"),
        ("toJson([1, data.?n])", "orValue"),
        ("{'all': data.list.map(each, each.?n), 'at': publish_time}", "orValue"),
        ("publish_time + duration('1d')", "'24h'"),
        ("data.?none.?city.orValue('')", "data.none is null"),
        ("has(data.none.city)", "data.none is null"),
        ("has(data.list[0].n) && data.list[0].n > 1", "data.list[0].n is null"),
        ("data['none'].map(x, x)", "data['none'] is null"),
        ("data.list.map(each, each.n.x)", "null"),
        ("data.huge > 1", "does not fit in 64 bits"),
    ],
)
def test_the_message_is_a_dead_letter(cel, cause):
    body = {"n": 1, "none": None, "list": [{"n": None}], "huge": 10**20}
    run = through(f'- set: {{data: "{cel}"}}', *[body] * 50)  # Python checks less in code that has run often
    assert [cause in reason for reason in reasons(run)] == [True] * 50


def test_a_sum_of_text_says_how_to_convert_it():
    [reason] = reasons(through("- window: {type: global, reducer: {sum: data.size}}", {"size": "2048"}))
    assert "text" in reason and "int(data.size)" in reason


@pytest.mark.parametrize(
    ("cel", "given"),
    [
        ("data.?n.orValue(null) != null && data.n > 1", [False, False, True]),
        ("data.?n.orValue(null) != null ? data.n : 0", [0, 0, 2]),
        ("data.?a.orValue(null) != null ? data.a.?b.orValue('none') : 'none'", ["none", "none", "b"]),
    ],
)
def test_the_recipes_for_a_field_that_is_missing_or_null(cel, given):
    bodies = [{}, {"n": None, "a": None}, {"n": 2, "a": {"b": "b"}}]
    assert values(through(f'- set: {{data: "{cel}"}}', *bodies)) == given


def test_time_zones_are_found_on_a_system_that_has_none(tmp_path):
    steps = "- set: {data: \"publish_time.getHours('Asia/Tokyo')\"}"
    program = f"from tests.support.steps import through, values; print(values(through({steps!r}, 0)))"
    environment = os.environ | {"TZDIR": str(tmp_path)}
    printed = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, timeout=60)
    assert printed.stdout.strip() == b"[9]"
