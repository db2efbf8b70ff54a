"""send and delay, and the route keys when and continue."""

from jorel.config import parse_config
from tests.support.steps import HEAD, event, played, reasons, through
from tests.support.timeline import control, on_time, published, simulate

REMINDERS = """
- delay: timestamp(data.starts) - duration('5s')
- send: soon
- delay: timestamp(data.starts)
"""
VISIT = {"starts": "2030-01-01T00:00:20Z"}
ROUTES = parse_config(f"""{HEAD}
default: {{topic-name: rest, delay: 0s}}
routing:
  - {{name: audit, when: has(attributes.audit), continue: true, delay: 0s, steps: [delete: text, send: audit]}}
  - {{name: big, message-type: order, when: data.n > 9, topic-name: big, delay: 0s}}
  - {{message-type: order, delay: 0s, steps: [set: {{data.n: 6 / data.n}}, send: small]}}
""").pipeline


def times(run):
    return [(output.at, output.topic) for output in run.outputs]


def routed(body, **attributes):
    run = simulate(ROUTES, on_time(event(body, **attributes)))
    return sorted((output.topic, output.data) for output in run.outputs), reasons(run)


def test_each_send_holds_the_message_as_it_was_there():
    run = through("- send: [one, two]\n- set: {data: data + 1}", 1)
    assert sorted((each.topic, each.data) for each in run.outputs) == [("one", b"1"), ("out", b"2"), ("two", b"1")]


def test_an_output_that_pubsub_would_refuse_is_a_dead_letter():
    run = through("- send: first\n- encode: base64", b"x" * 8_000_000, b"x")
    assert len(run.outputs) == 2 and "Pub/Sub would refuse" in reasons(run)[0]


def test_one_event_schedules_several_reminders_and_a_cancel_drops_those_left():
    assert times(played(REMINDERS, event(VISIT))) == [(1500, "soon"), (2000, "out")]
    assert times(played(REMINDERS, event(VISIT), control("cancel", 1600))) == [(1500, "soon")]


def test_a_delay_step_never_sends_before_the_messages_own_time():
    assert times(played("- delay: 1s\n- send: one\n- delay: 3s", published("a", 0, 200))) == [
        (200, "one"),
        (300, "out"),
    ]


def test_a_delay_reads_seconds_durations_and_times_and_refuses_the_rest():
    run = through("- delay: data", 1.5, "2s", "2030-01-01T00:00:03Z", -5, "soon", 1e12, None, "2030-01-01T00:00:03")
    assert ([output.at for output in run.outputs], len(run.dead)) == ([0, 150, 200, 300], 4)


def test_a_delay_after_a_window_counts_from_its_firing():
    assert times(played("- window: {type: session, size: 1s}\n- delay: 2s", event(1))) == [(300, "out")]


def test_the_first_route_that_matches_wins_and_the_default_takes_only_what_matched_none():
    assert routed(b'{"n":10}', message_type="order") == ([("big", b'{"n":10}')], [])
    assert routed(b'{"n":2}', message_type="order", audit=1) == ([("audit", b""), ("small", b'{"n":3}')], [])
    assert routed(b"x", audit=1) == ([("audit", b"")], [])
    assert routed(b"x") == ([("rest", b"x")], [])


def test_a_failure_on_one_route_undoes_the_others():
    for body, cause in [({"n": 0}, "step 1 (set)"), (b"<p>", "when of route 'big': the body is not JSON")]:
        outputs, [reason] = routed(body, message_type="order", audit=1)
        assert not outputs and cause in reason
