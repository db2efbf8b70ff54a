"""Messages that go out at every tick."""

from datetime import UTC, datetime, timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

import jorel
from jorel.core.replay import replay_effects
from jorel.core.times import parse_instant
from jorel.simulator.simulator import Simulator
from tests.support.timeline import START, TICK, Output, control, on_time, pipeline, published, route

PLAIN = pipeline(route("no"))


def repeat(name, at, every="1s", delay=None, key="k", **attributes):
    return published(name, at, delay, key, jorel_repeat=every, **attributes)


def play(deliveries, until, config=PLAIN):
    simulator, sent = Simulator(config, START), []
    for at, batch in deliveries:
        sent += simulator.run_until(START + at * TICK - 1)
        simulator.now = START + at * TICK
        simulator.receive(batch)
    sent += simulator.run_until(START + until * TICK)
    return [Output.of(each.at, each.topic, each.message) for each in sent], simulator


def timeline(*inputs, until=450, config=PLAIN):
    return [(output.at, output.content) for output in play(on_time(*inputs), until, config)[0]]


def test_each_tick_has_its_time_and_none_of_the_repeats_own_attributes():
    outputs, _ = play(on_time(repeat("a", 10, colour="red", jorel_timezone="UTC")), 250)
    assert [(output.at, output.attributes) for output in outputs] == [
        (at, {"aggregation-id": "k", "colour": "red", "jorel-tick": f"2030-01-01T00:00:0{at // 100}.100Z"})
        for at in (110, 210)
    ]


def test_ticks_start_after_the_delay_of_the_message_or_its_route():
    assert timeline(repeat("a", 0, delay=250)) == [(350, "a"), (450, "a")]
    assert timeline(repeat("a", 0), config=pipeline(route("no", delay="2s"))) == [(300, "a"), (400, "a")]


def test_a_second_repeat_replaces_the_first_and_leaves_other_messages_of_the_key():
    inputs = repeat("a", 0), published("once", 1, 300), repeat("b", 150, "2s")
    assert timeline(*inputs) == [(100, "a"), (301, "once"), (350, "b")]


def test_a_cancel_or_a_replace_ends_it():
    assert timeline(repeat("a", 0), control("cancel", 250)) == [(100, "a"), (200, "a")]
    assert timeline(repeat("a", 0), published("b", 150, 10, jorel_control="replace")) == [(100, "a"), (160, "b")]


def test_a_flush_gives_one_tick_more_and_a_flush_of_the_route_gives_none():
    assert [at for at, _ in timeline(repeat("a", 0), control("flush", 130))] == [100, 130, 200, 300, 400]
    _, simulator = play(on_time(repeat("a", 0)), 50)
    assert simulator.flush_windows(b"\xff") == []


@given(st.lists(st.tuples(st.sampled_from(["a", "b", "cancel", "flush"]), st.integers(0, 400)), max_size=6), st.data())
def test_once_all_has_arrived_only_the_last_repeat_ticks_unless_it_was_cancelled(story, data):
    inputs = [
        control(kind, 70 * n + 1) if kind in ("cancel", "flush") else repeat(f"{kind}{n}", 70 * n + 1)
        for n, (kind, _) in enumerate(story)
    ]
    arrivals = [(70 * n + 1 + late, [each]) for n, (each, (_, late)) in enumerate(zip(inputs, story, strict=True))]
    again = [(900, [each]) for each in data.draw(st.permutations(inputs))[:2]]
    outputs, _ = play(sorted(arrivals, key=lambda each: each[0]) + again, 1300)
    last = [(n, kind) for n, (kind, _) in enumerate(story) if kind != "flush"][-1:]
    expected = [(at, f"{kind}{n}") for n, kind in last if kind != "cancel" for at in range(70 * n + 1, 1301, 100)]
    assert [(each.at, each.content) for each in outputs if each.at > 1000] == [
        each for each in expected if each[0] > 1000
    ]


def test_each_tick_runs_the_steps_windows_and_fan_out_of_its_routes():
    counting = {"message-type": "t", "steps": [{"window": {"type": "count", "size": 2, "reducer": "count"}}]}
    config = pipeline(
        route("no"),
        counting | {"topic-name": "sums", "continue": True},
        {"name": "late", "message-type": "t", "steps": [{"delay": "0.2s"}], "topic-name": ["one", "two"]},
    )
    outputs, _ = play(on_time(repeat("a", 0, message_type="t"), control("cancel", 310, message_type="t")), 600, config)
    assert sorted((each.at, each.topic, each.content) for each in outputs) == [
        (120, "one", "a"),
        (120, "two", "a"),
        (200, "sums", "2"),
        (220, "one", "a"),
        (220, "two", "a"),
    ]


def test_a_tick_that_fails_is_a_dead_letter_that_replays_as_one_tick():
    failing = {"switch": [{"when": 'attributes["jorel-tick"].contains("01Z")', "steps": [{"fail": "not now"}]}]}
    outputs, simulator = play(on_time(repeat("a", 0)), 250, pipeline(route("no", steps=[failing])))
    assert ([each.at for each in outputs], len(simulator.dead)) == ([200], 1)
    effects = replay_effects(simulator.dead, lambda: PLAIN, simulator.now)
    [[tick]] = effects.sends.values()
    assert (tick.attributes["jorel-tick"], effects.arrivals) == ("2030-01-01T00:00:01Z", [])


def test_a_cron_line_follows_its_zone_through_daylight_saving_and_a_drain_ends():
    config = jorel.parse_config("project-id: p\ningress-subscription: subs\ndefault: {topic-name: out}")
    engine = jorel.Engine(config, start=datetime(2030, 3, 30, tzinfo=UTC))
    timing = {"aggregation-id": "k", "jorel-repeat": "0 9 * * *", "jorel-timezone": "Europe/Berlin"}
    engine.push([jorel.Message(b"x" * 20_000, timing), jorel.Message(b"once", {"delay": "5d"})])
    assert [each.time.hour for each in engine.advance(timedelta(days=2)).outputs] == [8, 7]
    assert [each.message.data for each in engine.drain().outputs] == [b"once"]
    ticks = [each.message.attributes["jorel-tick"] for each in engine.advance(timedelta(days=1)).outputs]
    assert list(map(parse_instant, ticks)) == [parse_instant(f"2030-04-0{day}T07:00:00Z") for day in (1, 4)]


@pytest.mark.parametrize(
    ("message", "reason"),
    [
        (repeat("a", 0, key=None), "jorel-repeat needs an aggregation-id"),
        (repeat("a", 0, "500ms"), "jorel-repeat '500ms' must be between a second and 10 years"),
        (repeat("a", 0, "weekly"), "jorel-repeat 'weekly' is no cron line, and "),
        (repeat("a", 0, ""), "jorel-repeat '' is no cron line, and "),
        (repeat("a", 0, "0 9 * *"), "must be five fields"),
        (repeat("a", 0, "0 0 30 feb *"), "never ticks"),
        (repeat("a", 0, "@daily", jorel_timezone="Berlin"), "jorel-timezone 'Berlin' is not a time zone: did you mean"),
        (published("a", 0, None, jorel_repaet="1s"), "did you mean 'jorel-repeat'?"),
    ],
)
def test_a_repeat_that_cannot_tick_is_a_dead_letter_and_replaces_nothing(message, reason):
    outputs, simulator = play(on_time(repeat("good", -1), message), 100)
    assert [each.content for each in outputs] == ["good"]
    assert [reason in letter.reason for letter in simulator.dead] == [True]
