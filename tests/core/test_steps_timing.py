"""The steps `spread` and `backoff`, and how all the steps that set a time work with the rest."""

from collections import Counter
from datetime import UTC, datetime, timedelta

import pytest

from jorel import Engine, JorelError, parse_config
from jorel.core.times import HOUR, SECOND
from tests.support.connectors import StepServer, shouted
from tests.support.steps import HEAD, default_route, event, played, reasons, replayed, through
from tests.support.timeline import TICK, control, simulate

AN_HOUR, A_SECOND = HOUR // TICK, SECOND // TICK
DAYTIME = "deliver-between: {from: 08:00, to: 21:00}"
BACKOFF = "- backoff: {first: 10s, max: 1m, attempts: 5}"
each_step = pytest.mark.parametrize("step", [DAYTIME, "spread: 8h", "backoff: {first: 8h, max: 1d, attempts: 3}"])


def times(run, unit=1):
    return [output.at / unit for output in run.outputs]


@pytest.mark.parametrize(
    ("before", "bodies"), [("", [0] * 5_000), ("- split: data\n", [list(range(5_000))])], ids=["messages", "elements"]
)
def test_spread_is_even(before, bodies):
    seconds = Counter(
        map(int, times(through(before + "- spread: 10s", *bodies, deliver_at="2030-01-01T00:01:00Z"), A_SECOND))
    )
    assert sorted(seconds) == list(range(60, 70))
    assert all(420 < each < 580 for each in seconds.values())


def test_a_share_does_not_depend_on_the_publish_time_or_the_batch():
    alone = played("- spread: 1h", event("a", 0, name="m", deliver_at="2030-01-02T00:00:00Z"))
    drifted = played("- spread: 1h", event("b", 7), event("a", 7, name="m", deliver_at="2030-01-02T00:00:00Z"))
    assert alone.timeline == drifted.timeline[1:]


def test_the_ticks_of_a_schedule_keep_their_interval():
    config = parse_config(HEAD + default_route("- spread: 1h") + "schedules: [{name: daily, cron: '@daily'}]")
    outputs = Engine(config, start=datetime(2030, 1, 1, 12, tzinfo=UTC)).advance(timedelta(days=2)).outputs
    first, second = (each.time for each in outputs)
    assert first > datetime(2030, 1, 2, tzinfo=UTC) and second - first == timedelta(days=1)


def test_backoff_doubles_up_to_its_max_through_round_trips_and_then_gives_up():
    attributes = {"CloudPubSubDeadLetterSourceDeliveryCount": "5"}
    for attempt, ceiling in enumerate([10, 20, 40, 60, 60], 1):
        run = through(BACKOFF, *[0] * 200, googclient_deliveryattempt=1, **attributes)
        waits = times(run, A_SECOND)
        assert 0.5 * ceiling <= min(waits) < 0.55 * ceiling and 0.95 * ceiling < max(waits) <= ceiling
        assert set(run.each("retry-attempt")) == {str(attempt)}
        attributes = run.outputs[0].attributes
    run = through(BACKOFF, 0, **attributes)
    assert (run.outputs, reasons(run)) == ([], ["step 1 (backoff): gave up after 5 attempts"])


def test_backoff_respects_a_longer_wait_and_any_number_of_attempts():
    assert (
        times(through(BACKOFF, 0, deliver_at="2030-01-01T01:00:00Z"), AN_HOUR)
        == times(through("- delay: 1h\n" + BACKOFF, 0), AN_HOUR)
        == [1]
    )
    [wait] = times(through(BACKOFF.replace("5", str(10**18)), 0, retry_attempt=10**17), A_SECOND)
    assert 30 <= wait <= 60


@pytest.mark.parametrize("count", ["", "two", "-1", "1.5", "²", "9" * 1_000], ids=lambda count: count[:5])
def test_a_garbage_count_is_one_dead_letter(count):
    run = played(BACKOFF, event(1, name=1, retry_attempt=count), event(2, name=2))
    [reason] = reasons(run)
    assert "is not a count" in reason and [each.content for each in run.outputs] == ["2"]


@pytest.mark.parametrize(("count", "after"), [("5", "1"), ("junk", "1"), ("2", "3")])
def test_a_replay_starts_the_count_again_only_if_that_was_the_fault(count, after):
    dead = through(BACKOFF + "\n- fail: broken", 0, retry_attempt=count).dead
    run = replayed(BACKOFF, dead)
    assert (times(run, AN_HOUR), run.each("retry-attempt"), run.dead) == ([1], [after], [])


def test_try_catches_the_end_of_a_backoff():
    run = through(f"- try: {{steps: [{BACKOFF[2:]}], catch: [send: parked, filter: false]}}", 0, retry_attempt=5)
    assert [(each.at, each.topic) for each in run.outputs] == [(0, "parked")]


def test_a_spread_adds_to_the_hours_and_they_hold_if_they_come_last():
    evening = f"- delay: 20h30m\n- {DAYTIME}\n- spread: 1h"
    hours = times(through(evening, *range(100)), AN_HOUR)
    assert 20.5 <= min(hours) < 21 < max(hours) < 21.5
    hours = times(through(f"{evening}\n- {DAYTIME}", *range(100)), AN_HOUR)
    assert min(hours) < 21 and {each for each in hours if each >= 21} == {32}


@each_step
def test_a_later_delay_starts_again(step):
    first, second = through(f"- {step}\n- send: earlier\n- delay: 1s", 0).outputs
    assert (first.at, first.topic, second.topic) == (A_SECOND, "out", "earlier")


@each_step
def test_the_route_takes_a_message_with_no_time(step):
    pipeline = parse_config(f"{HEAD}default: {{topic-name: out, steps: [{step}]}}").pipeline
    [at] = times(simulate(pipeline, [(0, [event(0)])]), AN_HOUR)
    assert 0 < at <= 8


@each_step
def test_controls_reach_what_waits(step):
    assert played(f"- {step}", event(0), control("cancel", 5)).outputs == []
    assert times(played(f"- {step}", event(0), control("flush", 5))) == [5]


@each_step
def test_after_a_window_it_counts_from_the_firing(step):
    steps = f"- window: {{type: periodic, size: 1d, reducer: last}}\n- {step}"
    [at] = times(played(steps, event(0)), AN_HOUR)
    assert at == pytest.approx(24 + times(played(f"- {step}", event(0)), AN_HOUR)[0])
    assert played(steps, event(0), control("cancel", 24 * AN_HOUR + 1)).outputs == []


@each_step
def test_it_works_inside_other_steps_and_around_a_remote_one(step):
    expected = times(through(f"- {step}", 0))
    with StepServer(shouted) as server:
        remote = f"- remote: '{server.address}'"
        for steps in (f"- switch: [steps: [{step}]]", f"- try: [{step}]", f"- {step}\n{remote}", f"{remote}\n- {step}"):
            assert times(through(steps, 0)) == expected, steps
    assert times(through(f"- for-each: {{in: data, steps: [{step}, send: each]}}", [0])) == [0, *expected]


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ("deliver-between: {from: 8am, to: 21:00}", "from: '8am' is not a time of day"),
        ("deliver-between: {from: 08:00, to: 24:30}", "to: '24:30' is not a time of day"),
        ("deliver-between: {from: 24:00, to: 06:00}", "write 00:00"),
        ("deliver-between: {from: 08:00, to: 8:00}", "the same time"),
        ("deliver-between: {from: 08:00, to: }", "to: has no value"),
        ("deliver-between: {timezone: UTC}", "needs from and to, or days"),
        ("deliver-between: {days: weekdays}", "such as mon-fri"),
        ("deliver-between: {days: 1-5}", "'1' is not a weekday"),
        ("deliver-between: {days: []}", "must not be empty"),
        ("deliver-between: {days: mon, timezone: Berlin}", "did you mean 'Europe/Berlin'"),
        ("deliver-between: {days: mon, timezone: UTC, timezone-from: data.zone}", "not both"),
        ("deliver-between: {days: mon, timezone-from: data.}", "not valid CEL"),
        ("deliver-between: {days: mon, timezone-from: \"'Mars'\"}", "not a time zone"),
        ("spread: 0s", "longer than zero"),
        ("backoff: {first: 1h, max: 1m, attempts: 3}", "max (1m) is shorter than first (1h)"),
        ("backoff: {first: 1s, max: 1m, attempts: 0}", "greater than 0"),
        ("backoff: {first: 1s, max: 1m}", "'attempts' is missing"),
        ("window: {type: session, size: 1h, timezone: UTC}", "no effect"),
        ("window: {type: fixed, size: 1d, timezone: PST}", "not a time zone"),
    ],
)
def test_a_mistake_has_its_line_and_cause(step, cause):
    with pytest.raises(JorelError) as raised:
        parse_config(HEAD + default_route(f"- send: archive\n- {step}"), "my.yaml")
    [problem] = str(raised.value).split("\n")
    assert problem.startswith("my.yaml:8") and cause in problem
