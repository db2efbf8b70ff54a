"""Real configs with parts swapped for others. Each is refused in words, or runs any message without a crash."""

import json
import sys
from pathlib import Path

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from jorel.config import parse_config
from jorel.core.envelope import Envelope, position
from jorel.errors import JorelError
from jorel.simulator.simulator import Simulator

EXAMPLES = Path(__file__).parents[2] / "examples"
FILES = [yaml.load(path.read_text(), yaml.BaseLoader) for path in sorted(EXAMPLES.glob("*.yaml"))]
FILES = [file for file in FILES if "remote" not in str(file)]  # nothing here may open a connection
ODD = [None, [], {}, "", "0", "-1", "1e999", "9" * 30, "\0", "\ud800", "é", "data", "[", [[]], {"": ""}, "true", "1ns"]
NOW = 1_900_000_000_000_000


def places(value, at=()):
    yield at, value
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield from places(value[key], (*at, key))


def swapped(value, at, new):
    if not at:
        return new
    copy = value.copy()
    copy[at[0]] = swapped(value[at[0]], at[1:], new)
    return copy


PARTS = [part for file in FILES for at, part in places(file) if "tests" not in at]
BODIES = [
    b"",
    b"{",
    b"\xff",
    b"1",
    b'{"cents": 1e999}',
    b'{"cents": "5", "tenant": []}',
    b'{"cents": 5, "tenant": "a"}',
]


@settings(max_examples=400)
@given(st.data())
def test_a_config_is_refused_in_words_or_runs_anything(data):
    if str(EXAMPLES) not in sys.path:
        sys.path.append(str(EXAMPLES))
    file = data.draw(st.sampled_from(FILES))
    for _ in range(data.draw(st.integers(1, 2))):
        at, _ = data.draw(st.sampled_from([each for each in places(file) if "tests" not in each[0][:-2]]))
        file = swapped(file, at, data.draw(st.sampled_from(ODD) | st.sampled_from(PARTS)))
    try:
        pipeline = parse_config(yaml.safe_dump(file), "config.yaml").pipeline
    except JorelError as error:
        assert all(line.startswith("config.yaml:") for line in str(error).split("\n"))
        return
    types = ["", *(name for route in pipeline.routing for name in route.types)]
    inputs = [(body, {"delay": "1", "aggregation-id": "a", "message-type": name}) for body in BODIES for name in types]
    simulator = Simulator(pipeline, NOW)
    simulator.receive(Envelope(*each, "", NOW, position(NOW, str(number))) for number, each in enumerate(inputs))
    simulator.run_until()
    assert simulator.outcomes["received"] + len(simulator.dead) >= len(inputs)


def test_an_emoji_that_json_escaped_in_halves_is_one_character():
    file = {
        "project-id": "p",
        "ingress-subscription": "subs",
        "default": {"topic-name": "out", "name": "\N{PARTY POPPER}"},
    }
    assert parse_config(json.dumps(file)).pipeline.default.name == "\N{PARTY POPPER}"
