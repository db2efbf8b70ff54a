"""Each shortcut that is there for speed gives the answer of the long way."""

import json

from hypothesis import example, given
from hypothesis import strategies as st

from jorel.core.body import MAX_DEPTH, checked_json
from jorel.core.steps.base import StepFailed
from tests.support.timeline import on_time, pipeline, published, simulate

texts = st.text('ab%"\\[]{},é', max_size=5)
values = st.recursive(
    st.none() | st.integers() | texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=6
)
objects = st.dictionaries(st.sampled_from(["from", "to", "100%"]) | texts, values, max_size=4)
CONSTANT = {"data['100%']": '"%b"'}


def outcome(assignments, body):
    run = simulate(
        pipeline({"topic-name": "out", "steps": [{"set": assignments}]}), on_time(published(1, 0, data=body))
    )
    return [json.loads(output.data, object_pairs_hook=list) for output in run.outputs], [
        each.reason for each in run.dead
    ]


@given(objects | values, st.sampled_from([None, 1]), st.sampled_from([CONSTANT, {"data.to": "data.from"} | CONSTANT]))
@example({}, None, CONSTANT)
@example({"from": "x" * 900}, 1, {"data.to": "data.from"})
@example({"from": 1}, None, {"data.to": "data.from", "data.again": "data.to"})
@example({"a": 1}, None, {"data['\"']": "1"})
def test_appending_fields_equals_setting_them(value, indent, assignments):
    body = f" {json.dumps(value, indent=indent)}\n".encode()
    assert outcome(assignments, body) == outcome(assignments | {"ordering_key": '""'}, body)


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
