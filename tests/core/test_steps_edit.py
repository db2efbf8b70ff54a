"""filter, set and delete, and the CEL in them."""

import hashlib
import json

import pytest

from jorel.core.effects import Outcome
from tests.support.steps import reasons, through, values


def test_a_filter_drops_and_counts_and_an_unreadable_field_is_a_dead_letter():
    run = through("- filter: data.n > 1", {"n": 1}, {"n": 2}, {}, {"n": 1.5})
    assert values(run) == [{"n": 2}, {"n": 1.5}]
    assert run.outcomes[Outcome.FILTERED] == 1
    [reason] = reasons(run)
    assert reason.startswith("step 1 (filter): ") and "has()" in reason


def test_guards_let_a_missing_field_and_a_body_that_is_not_json_by():
    run = through("- filter: is_json && has(data.n) && data.n > 1", b"<p>", b"\xff", {}, {"n": 2})
    assert (values(run), run.dead) == ([{"n": 2}], [])


def test_text_is_compared_past_a_nul():
    assert not through("- filter: text == 'a' || attributes.role == 'a'", b"a\0b", role="a\0b").outputs


def test_a_filter_must_give_true_or_false():
    assert "neither true nor false" in reasons(through("- filter: data.n", {"n": 1}))[0]


@pytest.mark.parametrize("step", ["set: {data.x: 1}", "set: {data.in.x: data.n + 1}", "delete: data.in.x"])
def test_untouched_values_keep_their_digits(step):
    kept = [b'"id":18446744073709551615', b'"huge":123456789012345678901234567890', b'"price":0.10', b'"e":1E+400']
    members = b",".join(kept)
    [output] = through(f"- {step}", b'{"n":1,%b,"in":{%b}}' % (members, members)).outputs
    assert [output.data.count(each) for each in kept] == [2] * 4


def test_assignments_run_in_order_and_reach_every_part_of_a_message():
    steps = """
    - set:
        data.total: data.cents * data.count
        data.a.b: data.total + 1
        data.items[1]: data.id
        data["x.y"]: attributes['aggregation-id']
        attributes.total: data.total
        ordering_key: data.items[0]
    """
    [output] = through(steps, {"cents": 3, "count": 2, "items": ["a", "b"], "id": 2**63 + 1}).outputs
    body = json.loads(output.data)
    assert (body["total"], body["a"], body["items"], body["x.y"]) == (6, {"b": 7}, ["a", 2**63 + 1], "k")
    assert (output.attributes["total"], output.ordering_key) == ("6", "a")


@pytest.mark.parametrize(
    ("cel", "expected"),
    [
        ("type(data.n) == int && type(data.x) == double", True),
        ("data.n / 2", 3),
        ("double(data.n) * data.x", 10.5),
        ("data.id - 1", 2**63 - 2),
        ("string(data.unsigned)", str(2**64 - 1)),
        ("data.s.upperAscii().split(' ')", ["A", "é"]),
        ("data.nul + '!'", "a\0b!"),
        ("sha256(data.nul)", hashlib.sha256(b"a\0b").hexdigest()),
        ("sha256(bytes(data.s))", hashlib.sha256("a é".encode()).hexdigest()),
        ("fromJson(toJson(data.list))", [2, 1]),
        ("toJson({'a': data.list, 'b': 1.5}).contains('[2,1]') && toJson(data.none) == 'null'", True),
        ("data.list.sort().map(n, n * 2)", [2, 4]),
        ("math.greatest(data.list)", 2),
        ("data.?absent.orValue('none')", "none"),
        ("cel.bind(n, data.n, {'n': n, 'none': data.none})", {"n": 7, "none": None}),
        ("base64.encode(bytes(data.s))", "YSDDqQ=="),
        ("publish_time + duration('90s')", "2030-01-01T00:01:30Z"),
        ("publish_time.getHours('Asia/Tokyo')", 9),
        ("size(data)", 8),
    ],
)
def test_cel_gives(cel, expected):
    body = {"n": 7, "x": 1.5, "id": 2**63 - 1, "unsigned": 2**64 - 1, "s": "a é", "nul": "a\0b", "list": [2, 1]}
    run = through(f"- set: {{data: {json.dumps(cel)}}}", body | {"none": None})
    assert (values(run), reasons(run)) == ([expected], [])


@pytest.mark.parametrize(
    ("assignment", "cause"),
    [
        ("data.x: data.absent", "there is no data.absent"),
        ("data.x: 1 / (data.n - 1)", "divide by zero"),
        ("data.x: double(data.n) / 0.0", "infinite"),
        ("data.x: data.n + 9223372036854775807", "overflow"),
        ("data.x: data.n * 1.5", "overload"),
        ("data.x: data.huge + 1", "data.huge + 1"),
        ("data.x: fromJson(data.long)", "not JSON"),
        ("data.x: type(data.n)", "no JSON form"),
        ("data.n.x: 1", "another shape"),
        ("attributes.x: data.long", "1,024 bytes"),
        ("ordering_key: data.long", "1,024 bytes"),
    ],
)
def test_a_value_that_cannot_be_set_is_a_dead_letter_that_says_why(assignment, cause):
    run = through(f"- set: {{{assignment}}}", {"n": 1, "long": "x" * 1025, "huge": 10**30})
    assert not run.outputs and cause in reasons(run)[0]


def test_delete_removes_what_is_there_and_every_copy_of_a_repeated_name():
    steps = "- delete: [data.card, data.user.email, 'data.list[0]', attributes.secret]"
    repeated = b'{"card":1,"c\\u0061rd":2,"user":{"email":3},"user":{}}'
    run = through(steps, {"card": 1, "user": {"email": 2, "id": 3}, "list": [4, 5]}, {"user": 1}, repeated, secret="s")
    assert values(run)[:2] == [{"user": {"id": 3}, "list": [5]}, {"user": 1}]
    assert run.outputs[2].data == b'{"user":{}}'
    assert run.each("secret") == [None] * 3


def test_a_body_that_cannot_be_redacted_does_not_go_out():
    run = through("- delete: data.card", b'{"card": 1')
    assert not run.outputs and "not JSON" in reasons(run)[0]
