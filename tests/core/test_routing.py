"""From inputs to their effects: which topics, when, with which attributes, or else why not."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jorel.config import parse_config
from jorel.core.envelope import Envelope, key_of, position
from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext
from jorel.core.times import SECOND

NOW = 1_800_000_000 * SECOND
CONFIG = """
    project-id: p
    ingress-subscription: subs
    default: {topic-name: rest}
    routing:
      - {message-type: 007, topic-name: [left, projects/q/topics/right]}
      - {name: slow, message-type: [a, b], topic-name: slow, delay: 1m}
      - {name: shadowed, message-type: [b, c], topic-name: third}
"""


def inputs(*attribute_sets):
    return [
        Envelope(b"%d" % index, attributes, "", NOW, position(NOW, str(index)))
        for index, attributes in enumerate(attribute_sets)
    ]


def route(messages, now=NOW + 5 * SECOND):
    [routed] = route_batch(parse_config(CONFIG).pipeline, messages, StepContext(now))
    return routed


def routed_with(*attribute_sets):
    return route(inputs(*attribute_sets))


def sends(routed):
    return [(str(to), message) for (_, to), messages in routed.effects.sends.items() for message in messages]


@pytest.mark.parametrize(
    ("message_type", "topics"),
    [
        ("007", ["projects/p/topics/left", "projects/q/topics/right"]),
        ("b", ["projects/p/topics/slow"]),
        ("c", ["projects/p/topics/third"]),
        *((unnamed, ["projects/p/topics/rest"]) for unnamed in ["7", "A", "a ", "", "slow"]),
    ],
)
def test_the_first_route_with_exactly_that_type_wins(message_type, topics):
    assert [topic for topic, _ in sends(routed_with({"delay": "0", "message-type": message_type}))] == topics


def test_a_condition_judges_each_message_of_a_batch_though_they_share_a_type():
    big = """      - {name: big, message-type: d, when: 'attributes.size == "big"', topic-name: big}"""
    batch = inputs(*({"delay": "0", "message-type": "d", "size": size} for size in ["small", "big", "small", "big"]))
    [routed] = route_batch(parse_config(CONFIG + big).pipeline, batch, StepContext(NOW))
    topics = {message.data: topic.rpartition("/")[2] for topic, message in sends(routed)}
    assert topics == {b"0": "rest", b"1": "big", b"2": "rest", b"3": "big"}


@pytest.mark.parametrize(
    ("attributes", "seconds"),
    [
        ({"delay": "10"}, 10),
        ({"delay": "10", "deliver-at": "1800000020"}, 20),
        ({"delay": "30", "deliver-at": "1800000020"}, 30),
        ({"message-type": "a"}, 60),
        ({"message-type": "a", "delay": "-10"}, 60),
        ({"message-type": "a", "deliver-at": "1800000090"}, 90),
    ],
)
def test_the_latest_time_wins_and_counts_from_the_publish_time(attributes, seconds):
    [(_, output)] = sends(routed_with(attributes))
    assert output.due == NOW + seconds * SECOND


@pytest.mark.parametrize("attributes", [{"delay": "-1"}, {"delay": "-1e999"}, {"deliver-at": "0001-01-01T00:00:00Z"}])
def test_any_past_time_is_due_already_and_can_be_stored(attributes):
    [(_, output)] = sends(routed_with(attributes))
    assert 0 <= output.due <= NOW


def test_only_reserved_attributes_are_removed():
    kept = {"message-type": "t", "aggregation-id": "1", "googclient_traceparent": "00", "Delay": "1", "jorel": ""}
    removed = {
        "delay": "0",
        "deliver-at": "0",
        "jorel-id": "1",
        "jorel-x": "",
        "googclient_schemaname": "s",
        "GOOG": "",
    }
    assert [output.attributes for _, output in sends(routed_with(kept | removed, kept | removed))] == [kept, kept]


@pytest.mark.parametrize(
    ("attributes", "cause"),
    [
        ({}, "no delay or deliver-at"),
        ({"Delay": "5"}, "did you mean 'delay'"),
        ({"deliver_at": "5"}, "did you mean 'deliver-at'"),
        ({"delay": ""}, "is empty"),
        ({"delay": "soon", "message-type": "a"}, "is not a duration"),
        ({"delay": "1800000060"}, "belongs in deliver-at"),
        ({"delay": "604800000"}, "looks like milliseconds"),
        ({"deliver-at": "1800000060000"}, "looks like milliseconds"),
        ({"deliver-at": "9999-12-31T23:59:59-23:00"}, "over 10 years"),
        ({"delay": "0", "jorel-control": "Cancel", "aggregation-id": "1"}, "did you mean 'cancel'"),
        ({"delay": "0"} | {str(number): "" for number in range(100)}, "no room for jorel-id"),
    ],
)
def test_a_bad_input_is_dead_alone_and_whole_and_claims_nothing(attributes, cause):
    attributes = attributes | {"jorel-dedup-id": "1"}
    routed = routed_with({"delay": "0"}, attributes, {"delay": "0"})
    [letter] = routed.effects.dead
    assert cause in letter.reason
    assert (letter.message.data, letter.message.attributes) == (b"1", attributes)
    assert [output.data for _, output in sends(routed)] == [b"0", b"2"]
    assert routed.dedup_ids == {}


def test_a_key_and_a_dedup_id_belong_to_one_type():
    claims = [{"delay": "0", "jorel-dedup-id": "1", "message-type": name} for name in ("order", "order", "product")]
    first, same, other = routed_with(*claims).dedup_ids.values()
    assert first == same != other
    assert len({key_of("p", *pair) for pair in [("order", "1"), ("product", "1"), ("", "1order"), ("", "1")]}) == 4


@given(st.lists(st.tuples(st.integers(0, 3), st.text("0123456789", min_size=1, max_size=3)), unique=True))
def test_positions_sort_by_publish_time_then_by_the_shorter_id(pairs):
    assert sorted(pairs, key=lambda pair: position(*pair)) == sorted(pairs, key=lambda p: (p[0], len(p[1]), p[1]))


ATTRIBUTES = st.fixed_dictionaries(
    {},
    optional={
        "delay": st.sampled_from(["0", "5", "-5", "1e30", "x"]),
        "deliver-at": st.sampled_from(["0", "1800000009", "x"]),
        "message-type": st.sampled_from(["007", "a", "c", "z", ""]),
        "aggregation-id": st.text(max_size=2),
        "jorel-x": st.just(""),
        "plain": st.text(max_size=2),
    },
)


@given(st.lists(ATTRIBUTES, max_size=12))
def test_an_input_is_sent_or_dead_whatever_came_before_it(attribute_sets):
    """Routing remembers what it has parsed, which must never change an answer."""

    def fate(routed, body):
        sent = sorted((topic, output) for topic, output in sends(routed) if output.data == body)
        return sent, [letter for letter in routed.effects.dead if letter.message.data == body]

    together = routed_with(*attribute_sets)
    for message in inputs(*attribute_sets):
        sent, dead = fate(together, message.data)
        assert bool(sent) != bool(dead)
        assert (sent, dead) == fate(route([message], NOW), message.data)
