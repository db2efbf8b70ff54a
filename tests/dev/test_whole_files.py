"""`jorel test` on a file's pipelines together, with their limits."""

import pytest

from jorel.config import parse_config
from jorel.simulator.config_tests import run_test

CHAIN = """
project-id: p
ingress-subscription: ingress-subs
default: {delay: 1m, steps: [send: {pipeline: middle}]}
pipelines:
  middle: {default: {delay: 1m, topic-name: ingress-topic-last}}
  last:
    ingress-subscription: last-subs
    default: {delay: 1m, topic-name: out}
    schedules: [{name: noise, cron: "* * * * *"}]
"""
LIMITED = (
    "project-id: p\ningress-subscription: ingress-subs\ndefault: {topic-name: out, delay: 0s, rate-limit: 1/m, %s}"
)


def diff(config, send, expect, more=""):
    return run_test(parse_config(f"{config}\ntests: [{{name: t, send: [{send}], expect: [{expect}], {more}}}]"), 0)


@pytest.mark.parametrize(
    ("expect", "passes"),
    [
        ("{at: 3m, topic: out}", True),
        ("{at: 1m, pipeline: middle}", True),
        ("{at: 2m, topic: ingress-topic-last}", True),
        ("{at: 1m, pipeline: middle}, {at: 3m, topic: out}", True),
        ("{at: 1m, pipeline: middle}, {at: 2m, topic: out}", False),
        ("", False),
    ],
)
def test_a_message_is_followed_through_feeds_and_topics_as_far_as_the_test_asks(expect, passes):
    assert (diff(CHAIN, "{data: a}", expect) == []) is passes


def test_a_test_can_send_to_another_pipelines_subscription():
    cancel = "{at: 150s, subscription: last-subs, attributes: {aggregation-id: k, jorel-control: cancel}}"
    assert diff(CHAIN, "{attributes: {aggregation-id: k}}, " + cancel, "") == []


def test_topics_that_would_make_a_loop_are_not_read_again():
    looping = CHAIN.replace("topic-name: out", "topic-name: ingress-topic")
    assert diff(looping, "{data: a}", "{at: 2m, topic: ingress-topic-last}") == []


def test_a_rate_limit_spaces_outputs_and_a_cancel_frees_its_turn():
    send = "{data: a}, {data: b, attributes: {aggregation-id: b}}, {data: c}, "
    send += "{at: 30s, attributes: {aggregation-id: b, jorel-control: cancel}}"
    assert diff(LIMITED % "", send, "{at: 0s, data: a}, {at: 1m, data: c}") == []


def test_what_waits_too_long_for_its_limit_expires_and_uses_no_turn():
    expect = "{at: 0s, data: a}, {at: 1m, data: b}, {dead-letter: expired, data: c}, {at: 2m, data: d}"
    assert diff(LIMITED % "expires-after: 90s", "{data: a}, {data: b}, {data: c}, {at: 1m, data: d}", expect) == []


def test_each_value_has_its_own_limit():
    expect = "{at: 0s, data: 7}, {at: 1m, data: '7.0'}, {at: 0s, data: 8}, {dead-letter: rate-limit-by}"
    assert diff(LIMITED % "rate-limit-by: data", "{data: 7}, {data: 7.0}, {data: 8}, {data: []}", expect) == []


def test_a_repeat_ticks_for_as_long_as_the_test_says():
    config, send = LIMITED % "", "{attributes: {aggregation-id: k, jorel-repeat: 1h}}"
    assert diff(config, send, "{at: 1h}, {at: 2h}") == []
    assert diff(config, send, "{at: 1h}, {at: 2h}", "run-for: 3h")[0].startswith("not expected: an output at 3h")
