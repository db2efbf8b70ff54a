"""`jorel test`, and the examples that it runs."""

from pathlib import Path

import jsonschema
import pytest
import yaml

from jorel.config import load_config, parse_config
from jorel.config.schema.file import ConfigFile
from jorel.errors import JorelError
from jorel.simulator.config_tests import run_test
from tests.support.commands import jorel

EXAMPLES = sorted((Path(__file__).parents[2] / "examples").glob("*.yaml"))
HEAD = "project-id: p\ningress-subscription: ingress-subs\ndefault: {topic-name: out, delay: 1m}\ntests:\n"


def diff(send, expect):
    return run_test(parse_config(f"{HEAD}- {{name: t, send: [{send}], expect: [{expect}]}}"), 0)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_has_tests_that_pass_and_fits_the_schema(path):
    config = load_config(path)
    assert config.file.tests
    for index, test in enumerate(config.file.tests):
        assert run_test(config, index) == [], test.name
    jsonschema.validate(yaml.load(path.read_text(), _Yaml12), ConfigFile.model_json_schema())


class _Yaml12(yaml.SafeLoader):
    """As in an editor, a timestamp is text."""


_Yaml12.add_constructor("tag:yaml.org,2002:timestamp", _Yaml12.construct_yaml_str)


@pytest.mark.parametrize(
    ("sent", "expected", "passes"),
    [
        ("'55'", "55", True),
        ("'55.0'", "55", True),
        ("'55.0'", "'55'", False),
        ("007", "7", False),
        ("1.10", "'1.10'", True),
        ("""'{"b": [null, "x"], "a": 1}'""", "{a: 1, b: [null, x]}", True),
        ("{a: 1.10, b: '2', c: no, d: 007}", """'{"a":1.10,"b":"2","c":"no","d":"007"}'""", True),
        ("{a: 1}", "{a: '1'}", False),
        ("{a: 1}", "{a: true}", False),
        ("{a: 1, b: 2}", "{a: 1}", False),
        ("[9007199254740993]", "[9007199254740992]", False),
        ("text", "{a: 1}", False),
        ("text", "''", False),
    ],
)
def test_data_is_text_or_yaml_compared_as_json(sent, expected, passes):
    assert (diff(f"{{data: {sent}}}", f"{{data: {expected}}}") == []) == passes


@pytest.mark.parametrize(
    ("expect", "said"),
    [
        ("{}", None),
        ("{at: 60, topic: projects/p/topics/out, attributes: {a: 1}, ordering-key: k}", None),
        ("{at: 59s}", "  + at: 1m"),
        ("{topic: other}", "  + topic: out"),
        ("{attributes: {a: 2}}", "  + attributes.a: '1'"),
        ("{attributes: {c: ''}}", "  + attributes.c: (none)"),
        ("{ordering-key: ''}", "  + ordering-key: 'k'"),
        ("{}, {}", "line 5: this output never came"),
        ("{dead-letter: ''}", "line 5: this dead letter never came"),
        ("", """not expected: an output at 1m on out, data 'x', attributes {"a": "1", "b": "2"}"""),
    ],
)
def test_what_is_given_is_checked(expect, said):
    lines = diff("{data: x, attributes: {a: 1, b: 2}, ordering-key: k}", expect)
    assert said in lines if said else lines == []


def test_a_loose_expectation_leaves_a_strict_one_its_output():
    assert diff("{data: a}, {data: b}", "{topic: out}, {data: a}") == []


def test_a_dead_letter_must_be_expected_by_part_of_its_reason():
    send = "{attributes: {delay: soon}}"
    assert diff(send, "{dead-letter: not a duration}") == []
    assert "  - dead-letter: 'too large'" in diff(send, "{dead-letter: too large}")
    assert diff(send, "")[0].startswith("not expected: a dead letter (delay 'soon' is not a duration")
    assert diff(send, "{}")


def test_messages_of_one_instant_keep_their_order_and_come_before_its_timers():
    plain, cancel = "{attributes: {aggregation-id: k}}", "attributes: {aggregation-id: k, jorel-control: cancel}"
    assert diff(f"{{{cancel}}}, {plain}", "{at: 1m}") == []
    assert diff(f"{plain}, " * 10 + f"{{{cancel}}}", "") == []
    assert diff(f"{{at: 1m, {cancel}}}, {plain}", "") == []
    assert diff(f"{{at: 1m1us, {cancel}}}, {plain}", "{at: 1m}") == []


@pytest.mark.parametrize(
    ("send", "expect", "said"),
    [
        ("", "", "'send' must not be empty"),
        ("{atributes: {}}", "", "did you mean 'attributes'"),
        ("{attributes: {goog: 1}}", "", "Pub/Sub would refuse"),
        ("{data: x}", "{data: }", "'data' has no value"),
        ("{data: x}", "{dead-letter: x, topic: out}", "has no at or topic"),
    ],
)
def test_a_mistake_in_a_test_is_a_config_error(send, expect, said):
    with pytest.raises(JorelError, match=f"config:5: .*{said}"):
        diff(send, expect)


async def test_the_command_shows_a_diff_and_exits_1_and_loads_no_client(tmp_path):
    (tmp_path / "config.yaml").write_text(
        f"""{HEAD}
  - {{name: right, send: [{{data: a}}], expect: [{{data: a}}]}}
  - name: wrong
    send: [{{data: "a\\e[2J"}}]
    expect:
      - {{at: 1m, data: b}}
"""
    )
    result = await jorel("test", cwd=tmp_path, PYTHONPROFILEIMPORTTIME="1")
    assert result.code == 1
    assert result.out.splitlines() == [
        "ok    right",
        "FAIL  wrong (config.yaml:7)",
        r"      line 10: the nearest is an output at 1m on out, data 'a\x1b[2J', attributes {}",
        "        - data: 'b'",
        r"        + data: 'a\x1b[2J'",
        "1 passed, 1 failed",
    ]
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in result.err.splitlines()}
    assert "pydantic" in imported and not imported & {"grpc", "psycopg"}
    assert (await jorel("test", "--config", EXAMPLES[0], cwd=tmp_path)).code == 0


async def test_the_command_escapes_what_an_ascii_locale_cannot_print(tmp_path):
    test = "  - {name: café, send: [{data: a}], expect: [{data: a}]}"
    (tmp_path / "config.yaml").write_text(f"{HEAD}\n{test}\n", encoding="utf-8")
    result = await jorel("test", cwd=tmp_path, LC_ALL="C", PYTHONUTF8="0", PYTHONIOENCODING=None)
    assert (result.code, result.out, result.err) == (0, "ok    caf\\xe9\n1 passed, 0 failed\n", "")


@pytest.mark.parametrize(("at", "passes"), [("[1m, 2m]", True), ("[0s, 60]", True), ("[61s, 2m]", False)])
def test_at_takes_a_range_that_includes_its_ends(at, passes):
    assert diff("{data: a}", f"{{at: {at}}}")[1:] == ([] if passes else ["  - at: [1m1s, 2m]", "  + at: 1m"])


@pytest.mark.parametrize(
    ("at", "cause"), [("[2m, 1m]", "ends before it starts"), ("[1m]", "two ends"), ("[1m, soon]", "'soon'")]
)
def test_a_bad_range_is_a_mistake(at, cause):
    with pytest.raises(JorelError, match=cause):
        diff("{data: a}", f"{{at: {at}}}")
