"""Keys and controls that come from events, and the mistakes that a config can make with them."""

from itertools import permutations

import pytest

from jorel.config import parse_config
from jorel.core.replay import replay_effects
from jorel.core.shares import shares_of
from jorel.errors import JorelError
from tests.support.events import EXPIRY, HEAD, created, event, payment, routes
from tests.support.timeline import START, control, on_time, one_by_one, simulate


def play(config, *inputs):
    return simulate(routes(config), on_time(*inputs))


def expiries(run):
    return [(output.at, output.attributes.get("aggregation-id")) for output in run.outputs]


@pytest.mark.parametrize("paid", [7, "7", 7.0])
def test_a_payment_cancels_the_order_that_it_names_however_it_writes_the_id(paid):
    run = play(EXPIRY, created(0, 7), created(1, 8), payment(5, paid), payment(6, 8, "pending"))
    assert expiries(run) == [(101, "8")]
    assert (run.outcomes["cancelled"], run.outcomes["control"], run.outcomes["filtered"], run.dead) == (1, 1, 1, [])


def test_ids_past_the_precision_of_a_double_stay_apart():
    run = play(EXPIRY, created(0, 2**63 + 1), created(0, 2**63 + 2), payment(5, str(2**63 + 1)))
    assert expiries(run) == [(100, str(2**63 + 2))]


def test_an_event_acts_on_what_was_published_before_it_in_any_order_of_arrival():
    inputs = [created(0, 1), payment(1, 1), created(2, 1), created(0, 2), payment(20, 2, "refused")]
    for arrived in permutations(inputs):
        assert expiries(simulate(routes(EXPIRY), one_by_one(20, arrived))) == [(20, "2"), (102, "1")]


def test_the_name_of_the_route_is_the_type_of_its_keys():
    typed = created(0, 1, message_type="web"), created(0, 2, message_type="app"), created(0, 3)
    run = play(EXPIRY, *typed, control("cancel", 5, "1", message_type="expire"), payment(6, 2))
    assert expiries(run) == [(100, "3")]


def test_another_route_can_take_a_control_event_and_the_default_does_not():
    config = EXPIRY.replace("default: drop", "default: {topic-name: rest, delay: 0s}")
    config += "  - {name: large, when: has(data.order_id) && data.order_id > 100, delay: 0s, topic-name: review}"
    run = play(config, created(0, 1), created(0, 101), payment(5, 1), payment(6, 101), payment(7, 5, "pending"))
    assert [(output.at, output.topic) for output in run.outputs] == [(6, "review"), (7, "rest")]


def test_an_event_that_its_own_route_takes_too_cancels_only_the_earlier_ones():
    config = EXPIRY.partition("    cancel-on")[0] + "    cancel-on: {subscription: created}"
    assert expiries(play(config, created(0, 1), created(50, 1))) == [(150, "1")]


def test_control_events_reach_each_type_of_a_route_that_has_no_key():
    config = """
default: drop
routing: [{name: both, message-type: [a, b], delay: 1s, topic-name: out, cancel-on: [message-type: stop]}]
"""
    kept = [event("created", 0, each, message_type=each, aggregation_id="k") for each in "ab"]
    assert len(play(config, *kept).outputs) == 2
    run = play(config, *kept, event("paid", 5, 1, message_type="stop", aggregation_id="k"))
    assert run.outputs == []
    [letter] = play(config, event("paid", 5, 1, message_type="stop")).dead
    assert letter.reason == "cancel-on of route 'both' needs an aggregation-id"


def test_control_events_reach_windows_and_every_copy_of_a_fan_out():
    config = EXPIRY.replace("topic-name: expired", "topic-name: [one, two]\n    aggregation: all")
    run = play(config, created(0, 1), created(1, 1), created(0, 2), payment(5, 1), payment(6, 2, "refused"))
    assert (expiries(run), run.each("jorel-trigger")) == ([(6, "2")] * 2, ["flush"] * 2)


@pytest.mark.parametrize("attributes", [{}, {"jorel_control": "replace"}])
def test_a_message_replaces_by_the_key_that_its_route_gives_it(attributes):
    config = f"default: {{key: data.order.id, delay: 1s, topic-name: out, replace: {not attributes}}}"
    run = play(config, created(0, 1), created(10, 2), created(50, 1, **attributes))
    assert expiries(run) == [(110, "2"), (150, "1")]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (event("created", 1, {"order": {}}), "route 'expire': key: "),
        (created(1, None), "route 'expire': key 'data.order.id' is empty, or is not a single value"),
        (created(1, "x" * 1025), "is too long"),
        (event("paid", 1, {"order_id": 1}), "when of cancel-on of route 'expire': "),
        (event("paid", 1, {"state": "paid"}), "cancel-on of route 'expire': key: "),
    ],
)
def test_a_message_that_an_expression_fails_on_is_one_dead_letter_and_nothing_else(bad, reason):
    run = play(EXPIRY, created(0, 1), bad, created(1, 2))
    assert expiries(run) == [(100, "1"), (101, "2")]
    assert [reason in letter.reason for letter in run.dead] == [True]


def test_a_dead_letter_keeps_its_subscription_and_obeys_the_cancel_of_its_key():
    failing = EXPIRY + "    steps: [fail: not yet]"
    unpaid, paid = play(failing, created(0, 1), created(0, 2), payment(5, 2)).dead
    assert (unpaid.cancelled, paid.cancelled) == (False, True)
    [[output]] = replay_effects([unpaid], lambda: routes(EXPIRY), START).sends.values()
    assert output.attributes == {"aggregation-id": "1"}


def test_what_is_dropped_needs_no_readable_time():
    run = play(EXPIRY, payment(0, 1, "pending", deliver_at="tomorrow"), payment(1, 1, "pending", jorel_repeat="often"))
    assert (run.dead, run.outcomes["filtered"]) == ([], 2)


def test_a_dedup_id_counts_within_its_subscription():
    inputs = created(0, 1, jorel_dedup_id="1"), created(1, 1, jorel_dedup_id="1"), payment(5, 1, jorel_dedup_id="1")
    run = play(EXPIRY, *inputs)
    assert (run.outputs, run.outcomes["duplicate"]) == ([], 1)


def test_a_control_event_does_not_wait_for_the_steps_of_its_route():
    config = "default: drop\nrouting: [{subscription: created, key: data.id, delay: 1s, topic-name: out, "
    pipeline = routes(config + "cancel-on: [subscription: paid]}]")
    one, other = shares_of(pipeline, [created(0, 1), payment(1, 1)])
    assert one.slow_routes.isdisjoint(other.slow_routes)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (
            EXPIRY.replace('subscription: paid, when: data.state == "paid"', "subscription: payd"),
            ":11: 'payd' is not an ingress-subscription of this pipeline: did you mean 'paid'?",
        ),
        (EXPIRY.replace("data.order.id", "data.order."), ":8: key: 'data.order.' is not valid CEL"),
        (
            EXPIRY.replace("    key: data.order.id\n", ""),
            ":6: routing: cancel-on and flush-on need the route to have a key",
        ),
        (
            EXPIRY + "  - {name: late, subscription: created, message-type: a, topic-name: out}",
            ":13: this route can never match: route 'expire' takes",
        ),
        ("default: dorp", ":3: default: 'dorp' is not a route: write drop"),
        (
            "default: {topic-name: out, key: data.id, cancel-on: [key: data.id]}",
            ":3: cancel-on: 'message-type' is missing",
        ),
        (
            "default: drop\nrouting: [{subscription: [created, paid], topic-name: out}]",
            ":4: a route with a list of subscriptions must have a name",
        ),
        ("default: drop\ningress-topic: [one, two, three]", ":4: ingress-topic: must be one topic, or one for each"),
        ("default: drop\ndead-letter-topic: paid", ":4: dead-letter-topic is this pipeline's ingress topic"),
        ("default: drop\npipelines: {other: {ingress-subscription: paid, default: drop}}", "reads this too"),
        (
            "default: drop\ntests: [{name: t, send: [{subscription: payd, data: x}]}]",
            ":4: pipeline 'default' reads no subscription 'payd': did you mean 'paid'?",
        ),
        (
            "default: {topic-name: out, rate-limit-by: data.shop}",
            ":3: rate-limit-by: has no effect without a rate-limit",
        ),
    ],
)
def test_a_mistake_gets_its_line_and_cause(text, problem):
    with pytest.raises(JorelError) as refusal:
        parse_config(HEAD + text)
    assert problem in str(refusal.value)


@pytest.mark.parametrize(
    ("text", "topics"),
    [("", ["created", "paid"]), ("ingress-topic: all", ["all"] * 2), ("ingress-topic: [one, two]", ["one", "two"])],
)
def test_each_subscription_has_a_topic(text, topics):
    inputs = parse_config(f"{HEAD}default: drop\n{text}").inputs
    assert [topic.rpartition("/")[2] for topic in inputs.values()] == topics
