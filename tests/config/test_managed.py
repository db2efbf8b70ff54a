"""What a managed pipeline may use, and how migrators are chosen."""

import sys

import pytest

from jorel import JorelError, ReducerPlugin, migrates_settings, migrates_state, parse_config
from jorel.config.managed import parse_managed, parse_stored
from jorel.config.reading.document import as_yaml, read_document
from jorel.core.plugin_versions import NeedsAttention, migrated, migrators_of


def file(allow="{}"):
    return parse_config(f"project-id: p\ningress-subscription: subs\ndefault: {{topic-name: out}}\nallow: {allow}")


@pytest.mark.parametrize(
    "part",
    [
        "default: {steps: [plugin: 'unlisted:X']}",
        "default: {steps: [plugin: {name: 'unlisted:X'}]}",
        "default: {steps: [{<<: {plugin: 'unlisted:X'}}]}",
        "default: {steps: [try: [switch: [steps: [plugin: 'unlisted:X']]]]}",
        "routing: [{when: 'true', steps: [window: {type: global, reducer: {plugin: 'unlisted:X'}}]}]",
        "source: {plugin: 'unlisted:X'}",
        "sinks: {mine: {plugin: 'unlisted:X'}}",
        "pipelines: {inner: {default: {steps: [plugin: 'unlisted:X']}}}",
        "allow: {plugins: ['unlisted:X']}\ndefault: {steps: [plugin: 'unlisted:X']}",
    ],
)
def test_a_plugin_that_is_not_allowed_is_never_imported(part, tmp_path, monkeypatch):
    (tmp_path / "unlisted.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    own = file("{plugins: ['unlisted:Y']}")
    with pytest.raises(JorelError, match=r"allow\.plugins|unknown key"):
        parse_managed(f"name: a\n{part}", own)
    with pytest.raises(JorelError, match=r"allow\.plugins|unknown key"):
        parse_stored(f"name: a\n{part}", {}, own, "a@1")
    assert "unlisted" not in sys.modules


@pytest.mark.parametrize(
    ("part", "kind", "allowed"),
    [
        ("default: {steps: [remote: 'localhost:5']}", "hosts", "localhost:5"),
        ("default: {steps: [remote: {address: 'localhost:5'}]}", "hosts", "localhost:5"),
        ("source: {jsonl: {path: inbox/a.jsonl}}", "files", "inbox"),
        ("source: {http: {port: 8000}}", "ports", "8000"),
        ("source: {http: {token-env: TEAM_TOKEN}}", "variables", "TEAM_TOKEN"),
    ],
)
def test_hosts_files_ports_and_variables_are_denied_until_listed(part, kind, allowed):
    def refusals(allow):
        return [reason for _, reason in file(allow).root.allow.refusals(read_document(part).value) if kind in reason]

    assert refusals("{}") and not refusals(f"{{{kind}: ['{allowed}']}}")


@pytest.mark.parametrize("path", ["inbox/../secret", "inbox/link", "inbox-2/a"])
def test_a_path_cannot_leave_an_allowed_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "inbox").mkdir()
    (tmp_path / "inbox/link").symlink_to(tmp_path / "secret")
    with pytest.raises(JorelError, match=r"allow\.files"):
        parse_managed(f"name: a\nsource: {{jsonl: {{path: {path}}}}}", file("{files: [inbox]}"))


def test_a_rewritten_document_keeps_what_was_quoted():
    value = read_document("""{a: 1, b: "1", c: , d: [x, "y: z", {e: "line\\nbreak"}], f: "", g: {}}""").value
    again = read_document(as_yaml(value)).value
    assert again == value and [type(again[key]) for key in value] == [type(each) for each in value.values()]


class Renumbered(ReducerPlugin):
    version = 4
    a = migrates_state(to=4)(lambda state: [*state, 4])
    b = migrates_settings(to=3)(lambda settings: settings)
    c = migrates_state(to=2)(lambda state: [*state, 2])


def test_migrators_run_in_version_order_and_a_gap_is_refused():
    assert migrated(Renumbered, "state", [], 1) == [2, 4]
    with pytest.raises(NeedsAttention, match="no migrator to version 1"):
        migrated(Renumbered, "state", [], 0)


def test_two_migrators_to_one_version_are_refused():
    with pytest.raises(ValueError, match="two migrators of its state to version 2"):
        migrators_of(type("Twice", (Renumbered,), {"d": migrates_state(to=2)(list)}))


def test_a_managed_pipeline_may_use_what_is_listed_and_name_the_files_sinks():
    own = file("{ports: [8000], variables: [TEAM_TOKEN], hosts: ['localhost:5']}\nsinks: {screen: {terminal: {}}}")
    document = """
        name: a
        source: {http: {port: 8000, token-env: TEAM_TOKEN}}
        default: {steps: [remote: 'localhost:5', send: {sink: screen}]}
    """
    assert parse_managed(document, own).pipeline.remotes
    with pytest.raises(JorelError, match="no sink 'other'"):
        parse_managed(document.replace("screen", "other"), own)
    with pytest.raises(JorelError, match="not both"):
        parse_managed(document + "    ingress-subscription: team-subs", own)


def test_dead_letters_may_go_to_any_ingress_topic_but_one_that_the_pipeline_reads():
    unfed = "name: a\ndefault: {topic-name: out}\n"
    reader = f"{unfed}ingress-subscription: a-subs\n"
    with pytest.raises(JorelError, match=r"^pipeline:4: .* would loop"):
        parse_managed(f"{reader}dead-letter-topic: ingress-topic-a", file())
    for section, topic in [(reader, "ingress-topic"), (unfed, "ingress-topic-a")]:
        config = parse_managed(f"{section}dead-letter-topic: {topic}", file())
        assert config.pipeline.dead_letter_topic.path == f"projects/p/topics/{topic}"
