"""A map keeps the order in which it was written, though the interpreter's own order differs between processes."""

import json
import subprocess
import sys

import pytest

from tests.support.steps import reasons, through

NAMES = list("qwertyuiop")
OBJECT = dict.fromkeys(NAMES, 1)
BACKWARDS = dict.fromkeys(reversed(NAMES), 1)
BODY = {"o": OBJECT, "pair": [OBJECT | {"q": 2}, BACKWARDS | {"q": 2}], "name": "z", "text": '{"y":1,"x":2,"z":3}'}


def result(cel, body=BODY):
    run = through(f"- set: {{data: {json.dumps(cel)}}}", body)
    assert reasons(run) == []
    return run.outputs[0].data.decode()


@pytest.mark.parametrize(
    ("cel", "expected"),
    [
        ("toJson(data)", json.dumps(BODY, separators=(",", ":"))),
        ("[data.o]", [OBJECT]),
        ("data.pair.filter(each, true)", BODY["pair"]),
        ("data.o.map(k, k)", NAMES),
        ("data['o'].filter(k, k != 'q').map(k, k).join()", "wertyuiop"),
        ("data.?o.orValue({}).map(k, k)", NAMES),
        ("[data.o].map(o, o.map(k, k))[0]", NAMES),
        ("'q' in data.o.map(k, k) && !data.o.map(k, k == 'q')[1]", True),
        ("(true ? data.o : {}) // it's a comment\n.map(k, k)", NAMES),
        ("{'y': 1, data.name: 2, ?'no': data.?no, 'b': 3, ?'a': data.?name}", {"y": 1, "z": 2, "b": 3, "a": "z"}),
        ("{true ? 'y' : 'n': true ? 1 : 2, 'x': 2, 'z': 3,}.map(k, k)", ["y", "x", "z"]),
        ("[{'a': 1, 'c': 2, 'b': 3}, {'b': 4, 'c': 5, 'a': 6}]", [{"a": 1, "c": 2, "b": 3}, {"b": 4, "c": 5, "a": 6}]),
        ("{" + ", ".join(f"'{name}': data.o.{name}" for name in BACKWARDS) + "}", BACKWARDS),
        ("{3: 'a', 1: 'b', 2: 'c'}", {3: "a", 1: "b", 2: "c"}),
        ("{'k': {'y': 1, 'x': 2, 'z': 3}}['k']", {"y": 1, "x": 2, "z": 3}),
        ("fromJson(data.text)", {"y": 1, "x": 2, "z": 3}),
        ("""['{"a": 1}.map(', r'\\d', '''it's {''']""", ['{"a": 1}.map(', "\\d", "it's {"]),
    ],
)
def test_keys_keep_their_order(cel, expected):
    assert result(cel) == json.dumps(expected, separators=(",", ":"))


def test_attributes_are_sorted_since_pubsub_gives_them_no_order():
    [output] = through("- set: {data: 'attributes.filter(k, size(k) == 1)'}", {}, **dict.fromkeys(NAMES, "1")).outputs
    assert json.loads(output.data) == sorted(NAMES)


def test_deep_literals_and_long_loops_still_run():
    assert result("{'b': 1, 'a': " * 12 + "data.name" + "}" * 12) == '{"b":1,"a":' * 12 + '"z"' + "}" * 12
    assert result("{'a': " * 30 + "data.name" + "}" * 30) == '{"a":' * 30 + '"z"' + "}" * 30
    assert result("size(data.map(n, {'n': n, 'm': n}))", [0] * 9_999) == "9999"


def test_every_process_gives_the_same_result():
    cel = "[sha256(toJson(data)), data.o.map(k, k), {'y': 1, 'x': data.o, 'z': 3, 'w': 4}]"
    program = f"from tests.core.test_cel_order import result; print(result({cel!r}))"
    for _ in range(2):
        printed = subprocess.run(
            [sys.executable, "-c", program], capture_output=True, text=True, check=True, timeout=60
        )
        assert printed.stdout.strip() == result(cel)
