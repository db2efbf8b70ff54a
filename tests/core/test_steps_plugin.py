import json

import pytest

from jorel.config import parse_config
from jorel.core.effects import Stage
from jorel.core.plugin_versions import NeedsAttention, migrates_state
from jorel.simulator.simulator import Simulator
from tests.support.plugins import Product
from tests.support.steps import HEAD, chain, event, played, reasons, through, values
from tests.support.timeline import START, control, on_time, simulate

PLUGINS = "tests.support.plugins"


def reduced_by(name, window):
    return f"- window: {{{window}, reducer: {{plugin: '{PLUGINS}:{name}'}}}}"


def test_a_step_gets_typed_settings_and_one_that_raises_costs_only_its_own_messages():
    run = through(f"- plugin: {{name: '{PLUGINS}:Divide', settings: {{whole-number: 60}}}}", *[1, 0, 2] * 20)
    assert values(run) == [60, 30] * 20
    assert [letter.message.data for letter in run.dead] == [b"0"] * 20
    assert reasons(run)[0].startswith("step 1 (plugin): Divide raised ZeroDivisionError")


def test_plugins_are_found_by_entry_point(tmp_path, monkeypatch):
    (package := tmp_path / "mine-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (package / "entry_points.txt").write_text(
        f"[jorel.steps]\ndivide = {PLUGINS}:Divide\n[jorel.reducers]\nproduct = {PLUGINS}:Product\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert values(through("- plugin: divide\n- window: {type: count, size: 2, reducer: {plugin: product}}", 2, 3)) == [
        24
    ]


@pytest.mark.parametrize("fault", ["exit", "text", "number", "stranger"])
def test_what_a_step_returns_is_checked(fault):
    run = through(f"- plugin: {PLUGINS}:Unruly", 1, fault, 2)
    assert (values(run), [letter.message.json() for letter in run.dead]) == ([1, 2], [fault])


def test_a_step_cannot_change_what_another_route_sees():
    config = f"""{HEAD}default: {{topic-name: rest}}
routing:
- {{name: a, message-type: t, continue: true, delay: 0s, steps: [plugin: '{PLUGINS}:Unruly']}}
- {{name: b, message-type: t, delay: 0s, topic-name: out}}"""
    assert simulate(parse_config(config).pipeline, on_time(event("meddle", message_type="t"))).each("meddled") == [None]


def test_a_member_that_a_reducer_raises_on_is_a_dead_letter_alone():
    run = through(reduced_by("Product", "type: count, size: 4"), 2, b"x", 3, 5)
    assert (values(run), run.each("jorel-count")) == ([30], ["3"])
    assert [(letter.message.data, letter.stage) for letter in run.dead] == [(b"x", Stage.MEMBER)]


def test_on_trigger_says_what_is_emitted_and_what_is_kept():
    steps = reduced_by("Halving", "type: global, trigger-every: 2")
    run = played(steps, *(event(n, n) for n in [2, 4, 5, 6]), control("flush", 9), event(3, 10), control("flush", 11))
    assert values(run) == [{"every": 8}, {"every": 120}, {"flush": 60}, {"flush": 3}]


def test_a_trigger_that_raises_makes_dead_letters_of_its_members():
    run = through(reduced_by("Halving", "type: count, size: 2"), 1, 13, 2, 3)
    assert (values(run), [letter.message.data for letter in run.dead]) == ([{"count": 6}], [b"1", b"13"])


@pytest.fixture
def holding_two():
    """A simulator whose window has stored the state 2, at the plugin's present version."""

    def start():
        simulator = Simulator(chain(reduced_by("Product", "type: global, trigger-every: 1, on-trigger: keep")), START)
        simulator.receive([event(2)])
        simulator.run_until()
        simulator.receive([event(3, 1)])
        return simulator

    return start


def test_state_of_an_earlier_version_is_migrated(holding_two, monkeypatch):
    simulator = holding_two()
    monkeypatch.setattr(Product, "version", 1)
    monkeypatch.setattr(Product, "scale", migrates_state(to=1)(lambda state: state * 100), raising=False)
    assert [json.loads(each.message.data) for each in simulator.run_until()] == [600]


def test_state_is_never_read_as_another_versions(holding_two, monkeypatch):
    earlier = holding_two()
    monkeypatch.setattr(Product, "version", 1)
    with pytest.raises(NeedsAttention, match="no migrator to version 1"):
        earlier.run_until()
    assert earlier.dead == []

    later = holding_two()
    monkeypatch.setattr(Product, "version", 0)
    with pytest.raises(NeedsAttention, match="finds state of version 1"):
        later.run_until()
