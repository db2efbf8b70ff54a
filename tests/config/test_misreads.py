"""Valid YAML that does not mean what its writer meant."""

import json

import pytest

from jorel import JorelError, parse_config
from jorel.config.build.routes import VERSION_BYTES, rebuild_route
from jorel.config.managed import parse_managed, parse_stored

HEAD = "project-id: p\ningress-subscription: subs\n"
ROUTE = "default:\n  topic-name: out\n  steps:\n"  # after HEAD, the first step is on line 6
HOOK = "default: {topic-name: out}\nsinks:\n  hook:\n    webhook:\n"
TICK = "default: {topic-name: out}\nschedules:\n- name: tick\n"


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        (ROUTE + "  - filter: ! data.draft", 6, "starts with !"),
        (ROUTE + "  - filter: ! (data.a || data.b)", 6, "starts with !"),
        (ROUTE + "  - filter: !data.draft", 6, "starts with !"),
        (ROUTE + "  - filter: !!data.draft", 6, "starts with !"),
        (ROUTE + "  - filter: ! 'data.draft'", 6, "starts with !"),
        (ROUTE + "  - set: {data.live: ! data.draft}", 6, "starts with !"),
        (ROUTE + "  - set: {! data.live: data.draft}", 6, "starts with !"),
        (ROUTE + "  - filter: >\n      data.paid // not refunds\n      && data.live", 6, "joins these lines"),
        (ROUTE + "  - filter: data.paid // not refunds\n      && data.live", 6, "joins these lines"),
        (ROUTE + "  - filter: \"text.matches(r'\\bpaid')\"", 6, "backspace"),
        (ROUTE + "  - fail: breaks rule #12", 6, "as a comment"),
        (ROUTE + "  - set: {data.stage: \"'${STAGE}'\"}", 6, "${STAGE} is not filled in"),
        (TICK + "  cron: 0 9 * * fri #2", 6, "as a comment"),
        (TICK + "  cron: '@daily'\n  data:\n    channel: #general", 8, "as a comment"),
        (TICK + "  cron: '@daily'\n  data: {text: hello, world}", 7, "'world' has no colon"),
        (TICK + "  cron: '@daily'\n  data: {cents: 1,000}", 7, "'000' has no colon"),
        (TICK + "  cron: '@daily'\n  attributes: {stage: '${STAGE:-dev}'}", 7, "is not filled in"),
        (HOOK + "      url: http://localhost/${tenant}", 7, "url-env"),
        (HOOK + "      url: http://localhost\n      headers: {X-Shop: '${SHOP}'}", 8, "headers-env"),
        (HOOK + "      url: http://localhost\n      headers: {X-Shop: $SHOP}", 8, "headers-env"),
        (HOOK + "      url: http://localhost\n      headers: {X-Shop: $(SHOP)}", 8, "headers-env"),
        (HOOK + "      url: http://localhost\n      token-env: ${TOKEN}", 8, "with no $"),
    ],
)
def test_a_misread_is_refused_at_its_line(text, line, cause):
    for saved in (HEAD + text, (HEAD + text).replace("\n", "\r\n").encode("utf-16")):
        with pytest.raises(JorelError) as raised:
            parse_config(saved)
        [problem] = str(raised.value).split("\n")
        assert problem.startswith(f"config:{line}: ")
        assert cause in problem


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("'! data.draft'", "! data.draft"),
        ("data.paid\n      && ! data.draft  # 2 checks", "data.paid && ! data.draft"),
        ("data.paid #not refunds", "data.paid"),
        ("|\n      data.paid // not refunds\n      && data.live", "data.paid // not refunds\n&& data.live"),
        (">\n      data.url == 'http://a'\n      && data.live // last", "data.url == 'http://a' && data.live // last"),
        ("text.contains('${name}')", "text.contains('${name}')"),
        ("\"text == '\\u0024{NAME}'\"", "text == '${NAME}'"),
    ],
)
def test_what_only_looks_like_a_misread_is_read(typed, meant):
    config = parse_config(f"{HEAD}{ROUTE}  - filter: {typed}")
    assert config.file.default.steps[0].filter.source == meant


def test_a_test_may_send_a_placeholder_and_have_an_emoji_in_its_name():
    name = "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{PERSONAL COMPUTER} signs up \U0001fae9"
    config = parse_config(f"{HEAD}default: {{topic-name: out}}\ntests: [{{name: {name}, send: [data: '${{A}}']}}]")
    assert (config.file.tests[0].name, config.file.tests[0].send[0].data.body) == (name, b"${A}")


def test_what_an_earlier_release_stored_still_opens():
    file = parse_config(HEAD + "default: {topic-name: out}")
    document = (
        f"name: a\n{ROUTE}  - filter: ! data.draft\n  - set: {{data.a: \"'${{A}}'\"}}\n  - window: {{type: global}}"
    )
    with pytest.raises(JorelError, match=r"(?s):5: .*starts with !.*:6: .*not filled in"):
        parse_managed(document, file)
    stored, source = parse_stored(document, {}, file, "a@1")
    assert source == document
    [definition] = stored.pipeline.definitions.values()
    assert json.loads(definition)["route"]["steps"][0] == {"filter": "data.draft"}
    assert rebuild_route(file.pipeline, bytes(VERSION_BYTES), definition)[0].windows


@pytest.mark.parametrize(
    ("stray", "cause"),
    [
        ("tests: [{name: t, send: [data: a]}]", "'tests' belongs to one pipeline: move it under pipelines.orders"),
        ("dedup-window: 2h", "'dedup-window' belongs to one pipeline: move it under pipelines.orders"),
        ("sink: {}", "unknown key 'sink': did you mean 'sinks'?"),
    ],
)
def test_a_stray_key_beside_pipelines_is_not_blamed_on_a_missing_default(stray, cause):
    pipelines = "pipelines: {orders: {ingress-subscription: subs, default: {topic-name: out}}}"
    with pytest.raises(JorelError) as raised:
        parse_config(f"project-id: p\n{pipelines}\n{stray}")
    assert str(raised.value) == f"config:3: {cause}"
