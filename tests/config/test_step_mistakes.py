"""A mistake in a step is reported at its line, with its likely cause."""

import jsonschema
import pytest
import yaml

from jorel.config import parse_config
from jorel.config.schema.file import ConfigFile
from jorel.errors import JorelError
from tests.support.steps import HEAD, default_route

PLUGINS = "tests.support.plugins"


def problems(route):
    with pytest.raises(JorelError) as raised:
        parse_config(HEAD + route, "my.yaml")
    return str(raised.value).split("\n")


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("filtre: data.ok", "'filter'"),
        ("{filter: data.ok, send: a-topic}", "one"),
        ("filter:", "filter"),
        ("filter: data.n >", "not valid CEL"),
        ("filter: dta.n > 1", "undeclared reference to 'dta"),
        ("filter: attributes.a", "needs bool"),
        ("filter: attributes.message-type == 'a'", "attributes['message-type']"),
        ("set: {data.a: hello}", "text needs quotes"),
        ("set: {data.a: [1]}", "put quotes around"),
        ("set: {data.a: 1 / 0}", "divide by zero"),
        ("set: {body.a: 1}", "not a path"),
        ("set: {attributes.jorel-id: 1}", "Jor-El's to set"),
        ("set: {attributes.google: 1}", "Pub/Sub reserves"),
        ("delete: attributes", "must name one attribute"),
        ("split: text", "needs list"),
        ("decode: zip", "'gzip'"),
        ("delay: is_json", "needs duration"),
        ("switch: [steps: [], {when: is_json, steps: []}]", "only the last case"),
        ("for-each: {in: data, steps: [window: {type: global}]}", "cannot stand inside for-each"),
        ("window: {type: sesion, size: 1m}", "'session'"),
        ("window: {type: fixed}", "needs a size"),
        ("window: {type: count, size: 1m}", "whole number"),
        ("window: {type: global, size: 1m}", "no effect"),
        ("window: {type: fixed, size: 1m, time: data.at}", "allowed-lateness is required"),
        ("window: {type: global, reducer: sum}", "needs a value"),
        ("window: {type: global, reducer: {sum: text}}", "needs int"),
        ("plugin: absent", "no entry point 'absent'"),
        ("plugin: absent:Step", "cannot load"),
        (f"plugin: {PLUGINS}:Product", "not a subclass of jorel.StepPlugin"),
        (f"plugin: {PLUGINS}:Gate", "'folder' is missing"),
        (f"plugin: {{name: '{PLUGINS}:Divide', settings: {{whole-number: x}}}}", "whole number"),
        (f"plugin: {{name: '{PLUGINS}:Divide', settings: {{whole-numbr: 1}}}}", "unknown key"),
        (f"window: {{type: global, reducer: {{plugin: '{PLUGINS}:Idle'}}}}", "either reduce or emit_and_reduce"),
    ],
)
def test_a_mistake_is_named_at_its_line(step, cause):
    [problem] = problems(default_route(f"- send: first\n- {step}"))
    assert problem.startswith("my.yaml:8: ") and cause in problem


def test_mistakes_deep_in_steps_are_all_reported_each_at_its_own_line():
    steps = """
    - switch:
        - when: data.n >
          steps:
            - try:
                - set:
                    data.a: 1
                    data.b: 1 +
                    dta.c: 1
    - plugin:
        name: tests.support.plugins:Divide
        settings:
          whole-number: x
    """
    assert [int(problem.split(":")[1]) for problem in problems(default_route(steps))] == [8, 13, 14, 18]


def test_a_window_that_nothing_sends_is_a_mistake():
    [problem] = problems("default: {steps: [send: first, window: {type: global}]}")
    assert "nothing sends the last window's output" in problem


def test_editors_take_the_short_forms_and_still_flag_a_mistake():
    editor = jsonschema.Draft202012Validator(ConfigFile.model_json_schema())
    short = "- try: [send: one, send: [two], plugin: a]\n- window: {type: global, reducer: {plugin: b}}"
    assert editor.is_valid(yaml.safe_load(HEAD + default_route(short)))
    assert not editor.is_valid(yaml.safe_load(HEAD + default_route("- send: {topik: one}")))


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("spread: 1m, delay: 1h, send: out", "spread has no effect, since the delay after it"),
        ("deliver-between: {days: mon}, filter: data.ok, delay: 1h, send: out", "put that first"),
        ("try: [backoff: {first: 1s, max: 1m, attempts: 3}, delay: 1h], send: out", "backoff has no effect"),
        ("switch: [steps: [spread: 1m, delay: 1h]], send: out", "spread has no effect"),
        ("for-each: {in: data.lines, steps: [spread: 1m]}, send: out", "put it before the send"),
        ("send: out, spread: 1m", "put it before the send"),
    ],
)
def test_a_time_that_nothing_uses_is_a_mistake(steps, cause):
    [problem] = problems(f"default: {{steps: [{steps}]}}")
    assert cause in problem


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ("key: order.id", "a field of the body is data.order.id"),
        ("key: id", "a field of the body is data.id"),
        ("aggregation: all, until: data.paid", "'data.paid'; until sees only members"),
        ("aggregation: all, until: paid", "'paid'; until sees only members"),
        ("key: data.id, cancel-on: order-paid", "{subscription: NAME}"),
        ("key: data.id, flush-on: [order-paid]", "{subscription: NAME}"),
        ("spread: 30m", "list it under 'steps'"),
        ("repeat: 1h", "the attribute jorel-repeat"),
    ],
)
def test_a_first_guess_at_a_route_is_told_what_to_write(setting, advice):
    [problem] = problems(f"default: {{topic-name: out, {setting}}}")
    assert advice in problem
