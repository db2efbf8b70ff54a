"""`jorel try`, as a real process."""

import json

import pytest

from tests.support.commands import jorel

CONFIG = """
project-id: p
ingress-subscription: subs
default:
  topic-name: totals
  steps:
    - filter: data.cents > 0
    - window: {key: data.shop, type: fixed, size: 1m, reducer: {sum: data.cents}}
    - set: {attributes.unit: '"cents"'}
routing:
  - {message-type: plain, topic-name: out}
"""


@pytest.fixture
def attempt(tmp_path):
    (tmp_path / "config.yaml").write_text(CONFIG)
    return lambda lines, *options: jorel("try", *options, cwd=tmp_path, stdin="\n".join(lines).encode())


async def test_it_shows_each_step_and_what_goes_out_when(attempt):
    result = await attempt(['{"shop":"a","cents":5}', "", '{"at":"10s","data":{"cents":0}}', '{"data":"\\u001b[2J"}'])
    lines = result.out.splitlines()
    assert (result.code, result.err) == (0, "")
    assert lines[:6] == [
        'line 1 at 0s: {"shop":"a","cents":5}',
        "  default, step 1 (filter): 1 in, 1 on",
        "  default, step 2 (window): 1 in, 0 on",
        'line 3 at 10s: {"cents":0}',
        "  default, step 1 (filter): 1 in, 0 on",
        r"line 4 at 10s: \x1b[2J",
    ]
    assert lines[6].startswith("dead letter (step 1 (filter): the body is not JSON")
    assert lines[7] == "  default, step 3 (set): 1 in, 1 on"
    assert '"unit": "cents"' in lines[8]
    assert lines[-1].startswith("output at 1m on totals: 5 ")


async def test_json_lists_the_same_events(attempt):
    lines = [
        '{"data-base64": "/w==", "attributes": {"message-type": "plain", "delay": 90}, "ordering_key": "k"}',
        '{"wait": "2m"}',
        '{"cents": 9007199254740993, "shop": "a"}',
        '{"flush": true}',
    ]
    events = json.loads((await attempt(lines, "--json", "-a", "from=test")).out)
    binary, total = [event for event in events if event["event"] == "output"]
    assert (binary["time"], binary["data-base64"], binary["ordering-key"]) == ("2030-01-01T00:01:30Z", "/w==", "k")
    assert (total["after"], total["data"], total["attributes"]["from"]) == ("2m", "9007199254740993", "test")


async def test_a_bad_line_is_named_and_the_rest_go_on(attempt):
    bad = {
        "{oops": "not JSON",
        '{"data": 1, "atributes": {}}': "did you mean 'attributes'",
        '{"attributes": []}': "must be an object",
        '{"data": 1, "at": "soon"}': "not a duration",
        '{"data": 1, "at": "1s"}': "in the past",
        '{"flush": "other"}': "no route is named",
        '{"attributes": {"": "a"}}': "empty name",
        "[" * 100_000: "nested",
    }
    result = await attempt(['{"wait": 5}', *bad, '{"shop": "a", "cents": 5}'])
    for number, (line, reason) in enumerate(zip(result.err.splitlines(), bad.values(), strict=True), 2):
        assert line.startswith(f"line {number}: ") and reason in line
    assert result.code == 1
    assert "output at 1m on totals: 5" in result.out
