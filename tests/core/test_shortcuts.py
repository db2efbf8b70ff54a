"""Each shortcut that is there for speed gives the answer of the long way."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from jorel.core.expressions.body import MAX_DEPTH, checked_json
from jorel.core.failure import StepFailed
from tests.support.timeline import on_time, pipeline, published, simulate

texts = st.text('ab%"\\[]{},é', max_size=5)
values = st.recursive(
    st.none() | st.integers() | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6
)
objects = st.dictionaries(st.sampled_from(["from", "to", "100%"]) | texts, values, max_size=4)


def outcome(assignments, body):
    run = simulate(
        pipeline({"topic-name": "out", "steps": [{"set": assignments}]}), on_time(published(1, 0, data=body))
    )
    return [json.dumps(json.loads(output.data)) for output in run.outputs], len(run.dead)


@given(objects | values, st.sampled_from([None, 1]))
@example({"from": "x" * 900}, 1)
@example({"to": 1, "from": 2}, None)
def test_a_plain_path_and_a_constant_give_what_the_interpreter_gives(value, indent):
    body = f" {json.dumps(value, indent=indent)}\n".encode()
    expected = [], 1
    if isinstance(value, dict) and "from" in value:
        expected = [json.dumps(value | {"to": value["from"], "100%": "%b"})], 0
    assert outcome({"data.to": "data.from", "data['100%']": '"%b"'}, body) == expected
    assert outcome({"data.to": "(data.from)", "data['100%']": 'is_json ? "%b" : ""'}, body) == expected


def depth(value):
    inner = value.values() if isinstance(value, dict) else value
    return 1 + max(map(depth, inner), default=0) if isinstance(value, dict | list) else 0


@given(values, st.integers(MAX_DEPTH - 3, MAX_DEPTH + 1))
def test_the_depth_limit_is_exact_whatever_the_strings_hold(value, levels):
    body = ("[" * levels + json.dumps(value) + "]" * levels).encode()
    try:
        checked_json(body)
    except StepFailed as failure:
        assert "nested" in failure.reason
        assert levels + depth(value) > MAX_DEPTH
    else:
        assert levels + depth(value) <= MAX_DEPTH
