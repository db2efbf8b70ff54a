"""JSON as other languages write it."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from jorel import Message
from jorel.core.json_form import read_message
from jorel.core.json_text import BOM, opened, to_json
from tests.support.steps import reasons, through

ODD_MEMBERS = {
    "first half of an emoji": rb'"odd":"cut \ud83d"',
    "second half of an emoji": rb'"odd":"\ude00 \\ud83d"',
    "half an emoji in a name": rb'"\ud83d":1',
    "huge integer": b'"odd":25000000000000000000',
    "integer of 5,000 digits": b'"odd":' + b"7" * 5_000,
    "long decimal": b'"odd":1.234567890123456789',
    "decimal beyond a double": b'"odd":1E+400',
}
each_odd_member = pytest.mark.parametrize("odd", ODD_MEMBERS.values(), ids=ODD_MEMBERS)
READERS = [
    "filter: is_json && data.inner.n == 1 && size(data) > 0",
    "filter: fromJson(text).list[0].n == 1",
    "set: {data.x: data.list.size(), data.inner.x: data.inner.n}",
    "delete: data.inner.n",
    "split: data.list",
    "split: data.list.filter(each, each.n == 1)",
    "for-each: {in: data.list, steps: [set: {data.x: data.n + 1}]}",
    "window: {type: fixed, size: 1m, key: data.inner.n+1, time: data.inner.t+1, allowed-lateness: 0s, format: json}",
]


def body_with(odd):
    inner = b'{"n":1,"t":1893456000,%b}' % odd
    return b'{"inner":%b,"list":[%b],%b}' % (inner, inner, odd)


@each_odd_member
@pytest.mark.parametrize("step", READERS)
def test_a_member_that_is_not_read_passes_as_it_was_written(step, odd):
    run = through(f"- {step}", body_with(odd))
    assert reasons(run) == []
    assert run.outputs[0].data.count(odd) == (1 if "split" in step else 3)


@pytest.mark.parametrize("step", READERS)
def test_a_byte_order_mark_is_ignored(step):
    body = body_with(b'"a":1')
    [marked], [plain] = (through(f"- {step}", each).outputs for each in (BOM + body, body))
    assert marked.data == (BOM if step.startswith("filter") else b"") + plain.data


@each_odd_member
def test_a_sum_a_plugin_and_a_source_read_such_a_body(odd):
    body = body_with(odd)
    [total] = through("- window: {type: count, size: 1, reducer: {sum: data.inner.n * 2}}", BOM + body).outputs
    assert total.data == b"2"
    assert Message(BOM + body).json()["inner"]["n"] == 1
    assert read_message(b'{"data":%b}' % body, {}).data == body


@pytest.mark.parametrize(
    ("cel", "expected"),
    [
        ("data.filter(t, t.id == 2)", '[{"id":2,"v":1.000000000000000002}]'),
        ("data.map(t, t.v)", "[1.000000000000000001,1.000000000000000002,0.10,99999999999999999999]"),
        ("{'v': data[2].v, 'w': data[3].v}", '{"v":0.10,"w":99999999999999999999}'),
        ("data[2].?v.orValue(0)", "0.10"),
        ("[data[0].v]", "[1.0]"),  # two numbers are that double, and it must not get the other's digits
        ("data.slice(0, 2).map(t, math.round(t.v))", "[1.0,1.0]"),
    ],
)
def test_picked_numbers_keep_their_digits(cel, expected):
    numbers = ["1.000000000000000001", "1.000000000000000002", "0.10", "9" * 20]
    body = "[" + ",".join(f'{{"id":{id},"v":{number}}}' for id, number in enumerate(numbers, 1)) + "]"
    assert through(f'- set: {{data: "{cel}"}}', body.encode()).outputs[0].data.decode() == expected


def test_half_an_emoji_is_read_as_a_replacement_character():
    steps = "- set: {attributes.a: data.s, attributes.b: data.s + '!', attributes.c: \"data.?s.orValue('')\"}"
    [output] = through(steps, rb'{"s":"\ud83d\ude00\ud83d"}').outputs
    assert [output.attributes[name] for name in "abc"] == ["😀\ufffd", "😀\ufffd!", "😀\ufffd"]


texts = st.text(st.sampled_from('a"\\,:]} \ud83d\ude00\u00a0'), max_size=4)
members = st.recursive(
    texts | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=5
)


@given(st.lists(members) | st.dictionaries(texts, members), st.sampled_from([None, 1]))
def test_opening_and_closing_a_body_changes_no_value(value, indent):
    body = json.dumps(value, indent=indent).encode()
    assert json.loads(to_json(opened(body))) == json.loads(body)
