"""The file as people really save it reads the same, or gets a message that names the cause."""

import contextlib
import json
from pathlib import Path

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from jorel.config import load_config, parse_config
from jorel.errors import JorelError
from tests.support.commands import jorel

COMMITTED = Path(__file__).parents[2] / "config.yaml"
HEAD = "project-id: p\ningress-subscription: subs\ndefault: {topic-name: rest}\n"  # three lines


def problems(source):
    with pytest.raises(JorelError) as raised:
        parse_config(source, "my.yaml")
    return str(raised.value).split("\n")


def test_the_file_reads_the_same_however_it_was_saved():
    text = COMMITTED.read_text() + "  - message-type: café  # reçu\n    topic-name: other\n"
    expected = parse_config(text).file
    assert [route.message_type for route in expected.routing] == [["cancel"], ["café"]]
    for saved in [
        text.replace("\n", "\r\n").encode(),
        text.encode("utf-8-sig"),
        text.encode("utf-16"),
        text.replace("\n", "  \n").rstrip().encode(),
        text.replace(": no", ': "no"').replace("café", "'café'").encode(),
        (text + "---\n").encode(),
    ]:
        assert parse_config(saved).file == expected


@pytest.mark.parametrize("typed", ["007", "NO", "1.10", "1e3", "0x1F", "12:30", "2030-01-01", "true", "null", "~"])
def test_a_value_means_what_was_typed(typed):
    [route] = parse_config(f"{HEAD}routing:\n- message-type: {typed}\n  topic-name: out").pipeline.routing
    assert (route.name, list(route.types)) == (typed, [typed])


def test_anchors_and_merges_work_and_an_emptied_list_is_empty():
    routing = "routing:\n- &first {message-type: a, topic-name: out, delay: 1s}\n- {<<: *first, message-type: b}"
    assert [(r.name, r.delay) for r in parse_config(HEAD + routing).pipeline.routing] == [("a", 10**6), ("b", 10**6)]
    assert parse_config(HEAD + "routing:\n#  - message-type: a").pipeline.routing == []


@pytest.mark.parametrize(
    ("more", "line", "cause"),
    [
        ("ruoting: []", 4, "unknown key 'ruoting': did you mean 'routing'?"),
        ("routing:\n- message-type: a\n  topic_name: out", 6, "did you mean 'topic-name'?"),
        ("\nproject-id: q", 5, "'project-id' is repeated; it is first on line 1"),
        ("routing:\n- message-type: a", 5, "'topic-name' is missing"),
        ("routing:\n- {message-type: a, topic-name: out}\n- {message-type: a, topic-name: two}", 6, "can never match"),
        ("routing:\n- {message-type: [a, b], topic-name: out}", 5, "must have a name"),
        ("routing:\n- {message-type: default, topic-name: out}", 5, "another route is named 'default'"),
        ("routing:\n- message-type: a\n  topic-name:\n  - out\n  - my topic", 8, "'my topic' is not a Pub/Sub topic"),
        ("routing:\n- {message-type: a, topic-name: [out, out]}", 5, "lists 'out' twice"),
        ("routing:\n- {message-type: \u201ca\u201d, topic-name: out}", 5, "curly quotes"),
        ("routing:\n- {message-type: a\u200b, topic-name: out}", 5, "invisible character"),
        ("routing:\n  message-type: a", 4, "a dash before each entry"),
        ("routing:\n\t- message-type: a", 5, "use spaces"),
        ("dedup-window:\xa01h\nrouting: []", 5, "line 4 holds a no-break space"),
        ("```", 4, "remove the ``` lines"),
        ("dead-letter-topic: ingress-topic", 4, "would loop"),
        ("ingress-topic: mine\ndead-letter-topic: projects/p/topics/mine", 5, "would loop"),
        (
            "pipelines:\n  b:\n    ingress-subscription: two\n    default: {topic-name: out}\n"
            "    dead-letter-topic: ingress-topic-b",
            8,
            "would loop",
        ),
        ("dedup-window: 1,5", 4, "has a comma"),
        ("dedup-window: 0", 4, "longer than zero"),
        ("dedup-window:", 4, "has no value"),
        ("dedup-window: !!python/name:os.getcwd", 4, "starts with !"),
        ("---\nrouting: [a]", 5, "second YAML document"),
        ("routing: &loop [*loop]", 4, "nests over"),
        ("# \0", 4, "control character"),
    ],
)
def test_a_mistake_is_one_line_with_its_place_and_cause(more, line, cause):
    for ending in ("\n", "\r\n"):
        [problem] = problems((HEAD + more).replace("\n", ending).encode())
        assert problem.startswith(f"my.yaml:{line}: ")
        assert cause in problem


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    assert problems(f"{HEAD}# café".encode("cp1252")) == ["my.yaml:4: the file is not UTF-8: save it as UTF-8 text"]
    assert problems(f"# {'é' * 80}\n{HEAD}\0".encode())[0].startswith("my.yaml:5: ")
    assert "is empty" in problems("# nothing yet\n")[0]
    assert "must be a mapping" in problems("- a list")[0]
    with pytest.raises(JorelError, match=r"absent\.yaml: No such file"):
        load_config(tmp_path / "absent.yaml")


@given(st.data())
def test_a_damaged_file_is_read_or_refused_but_never_crashes(data):
    text = COMMITTED.read_text()
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, len(text)))
        inserted = data.draw(st.text("\n :-[]{},&*!|>'\"#?<\\é", max_size=4))
        text = text[:start] + inserted + text[start + data.draw(st.integers(0, 30)) :]
    with contextlib.suppress(JorelError):
        assert parse_config(text.encode()).topics


async def test_check_reports_every_mistake_at_once(tmp_path):
    (tmp_path / "config.yaml").write_text(
        "project-id: p\nproject-id: q\ndefault: {topic-name: rest, dealy: 1s}\nrouting:\n"
        "- {message-type: a, topic-name: out, delay: soon}\n- {message-type: a, topic-name: out}\n"
    )
    bad = await jorel("check", cwd=tmp_path)
    assert (bad.code, bad.out) == (1, "")
    assert [line.partition(" ")[0] for line in bad.err.splitlines()] == [f"config.yaml:{n}:" for n in (1, 2, 3, 5, 6)]
    good = await jorel("check", cwd=tmp_path, JOR_EL_CONFIG=str(COMMITTED))
    assert good.code == 0 and "cancel-topic" in good.out


async def test_the_schema_accepts_the_committed_config_and_no_unknown_key(tmp_path):
    schema = json.loads((await jorel("schema", cwd=tmp_path)).out)
    config = yaml.safe_load(COMMITTED.read_text())
    jsonschema.validate(config, schema)
    with pytest.raises(jsonschema.ValidationError, match="ruoting"):
        jsonschema.validate(config | {"ruoting": []}, schema)
