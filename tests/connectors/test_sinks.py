import asyncio
import json
from base64 import b64decode
from pathlib import Path

import pytest
from aiohttp import web

from jorel import JorelError, Message, parse_config
from jorel.config.schema.connectors import WebhookSpec
from jorel.connectors.webhook import Webhook
from jorel.core.destination import PublishFailed, Refused, Sink
from jorel.core.envelope import published
from jorel.simulator.config_tests import run_test
from tests.support.connectors import Receiver, free_port
from tests.support.waiting import until
from tests.support.world import message, numbered

ROOT = Path(__file__).parents[2]
HEAD = "project-id: p\ningress-subscription: input\n"
TO_HOOK = "default: {steps: [{send: {sink: hook}}]}\n"


async def post(settings, data=b"x"):
    webhook = Webhook("hook", WebhookSpec.model_validate(settings))
    try:
        await webhook.publish(Sink("hook"), [published(Message(data, {"jorel-id": "1"}, "k"), 0, "")])
    finally:
        await webhook.aclose()


async def test_sinks_keep_order_text_and_secrets_through_failures(world):
    failures = [503, 429, 401]

    async def answer(_, body):
        return 422 if body == b"3" else failures.pop() if body == b"20" and failures else 200

    steering = "\x1b[2J\x9b\u202e\r\nX-Injected: 1"
    async with Receiver(answer) as receiver:
        replica = await world.start(
            """
            sinks: {hook: {webhook: {url-env: HOOK, token-env: TOKEN}}, screen: {terminal: {}}}
            default: {steps: [{send: {sink: hook}}]}
            routing: [{message-type: odd, steps: [{send: {sink: screen}}, {send: {sink: hook}}]}]
            """,
            HOOK=f"{receiver.url}/hush-path",
            TOKEN="hush-token\n",
        )
        await world.send(*numbered(range(40), ordering_key="k"))
        await world.send(message(f"é{steering}", {steering: steering}, delay=0, message_type="odd"))
        await world.settled()

    assert [int(body) for body in receiver.landed if body.isdigit()] == [n for n in range(40) if n != 3]
    tries = [each.headers["jorel-id"] for each in receiver.posts if each.body == b"20"]
    assert len(tries) == 4
    assert len(set(tries)) == 1
    assert {each.headers["authorization"] for each in receiver.posts} == {"Bearer hush-token"}
    [odd] = [each for each in receiver.posts if not each.body.isdigit()]
    assert "x-injected" not in odd.headers
    assert json.loads(odd.headers["jorel-attributes"])[steering] == steering
    assert world.sql("SELECT reason, resume_at FROM dead_letters") == [("the sink refused it: HTTP 422", "sink:hook")]
    [line] = [line for line in replica.output.split("\n") if line.startswith('{"data"')]
    assert line.isprintable()
    assert json.loads(line)["data"] == f"é{steering}"
    await replica.stop()
    assert "HTTP 401" in replica.output
    assert "hush" not in replica.output


@pytest.mark.parametrize(
    "status", [301, 307, 400, 401, 403, 404, 405, 407, 408, 409, 410, 413, 421, 422, 423, 425, 429, 500, 503]
)
async def test_only_a_permanent_4xx_blames_the_message_and_no_redirect_is_followed(status):
    async def answer(*_):
        return web.Response(status=status, headers={"Location": "/elsewhere"})

    async with Receiver(answer) as receiver:
        with pytest.raises(PublishFailed, match=f"HTTP {status}") as raised:
            await post({"url": f"{receiver.url}/hook"})
    assert isinstance(raised.value, Refused) == (status in (400, 413, 422))
    assert [each.path for each in receiver.posts] == ["/hook"]


async def test_a_silent_or_absent_server_is_retried_without_naming_its_url():
    async def never(*_):
        await asyncio.Event().wait()

    async with Receiver(never) as receiver:
        with pytest.raises(PublishFailed, match=r"^no answer within 0\.1 s$"):
            await post({"url": receiver.url, "timeout": "0.1"})
    with pytest.raises(PublishFailed, match=r"^Connection refused$"):
        await post({"url": f"http://127.0.0.1:{free_port()}/hush"})


async def test_an_answer_that_never_ends_is_not_waited_for():
    received = []

    async def unending(request, body):
        received.append(json.loads(body)["message"])
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"x" * 1_000)
        await asyncio.Event().wait()

    async with Receiver(unending) as receiver:
        await post({"url": receiver.url, "format": "pubsub"}, b"\xff")
    [push] = received
    assert (b64decode(push["data"]), push["messageId"], push["orderingKey"]) == (b"\xff", "1", "k")


def test_a_missing_secret_is_named():
    with pytest.raises(JorelError, match="sink 'hook' needs the environment variable UNSET_TOKEN"):
        Webhook("hook", WebhookSpec.model_validate({"url": "http://127.0.0.1", "token-env": "UNSET_TOKEN"}))


async def test_plugins_are_retried_and_only_the_messages_at_fault_are_dead(world):
    written = world.folder / "written"
    await world.configure(
        f"""
        project-id: p
        pipelines:
          letters:
            source: {{plugin: "tests.support.connectors:Letters"}}
            default: {{delay: 0, steps: [{{send: {{sink: file}}}}]}}
        sinks: {{file: {{plugin: {{name: "tests.support.connectors:Appender", settings: {{path: {written}}}}}}}}}
        """
    )
    replica = await world.start(PYTHONPATH=str(ROOT))
    await until(lambda: written.exists() and {"z", "flaky"} <= set(written.read_text().split()))
    await replica.stop()
    assert sorted(written.read_text().split()) == ["a", "flaky", "z"]
    assert sorted(world.sql("SELECT reason FROM dead_letters")) == [
        ("a plugin must give attributes and ordering keys as text",),
        ("the sink refused it: not that one",),
    ]


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("sinks: {hooks: {terminal: {}}}", "there is no sink 'hook': did you mean 'hooks'"),
        ("sinks: {hook: {webhook: {}}}", "needs either url or url-env"),
        ("sinks: {hook: {webhook: {url: 'file:///hush'}}}", "must be a URL"),
        ("sinks: {hook: {webhook: {url: 'http://me:hush@localhost'}}}", "must not hold a user or a password"),
        ("sinks: {hook: {webhook: {url: 'http://localhost', token-env: hush-1}}}", "name of an environment variable"),
        ("sinks: {hook: {webhook: {url: 'http://localhost', headers: {Authorization: hush}}}}", "is a secret"),
        ('sinks: {hook: {webhook: {url: "http://localhost", headers: {A: "b\\nc"}}}}', "one line of ASCII"),
        ("sinks: {hook: {plugin: 'tests.support.connectors:Letters'}}", "not a subclass of jorel.SinkPlugin"),
        ("sinks: {hook: {terminal: {}}}\nsource: {jsonl: {path: x}}", "either a source or an ingress-subscription"),
        ("sinks: {hook: {terminal: {}}}\nsource: {http: {port: 80}}", "'token-env' is missing"),
    ],
)
def test_a_mistake_is_named_without_its_secret(text, problem):
    with pytest.raises(JorelError, match=problem) as raised:
        parse_config(HEAD + TO_HOOK + text)
    assert "hush" not in str(raised.value)


def test_a_config_test_can_expect_a_sink():
    tests = [
        {"name": "t", "send": [{"attributes": {"delay": "5"}}], "expect": [{"sink": name, "at": "5"}]}
        for name in ("hook", "other")
    ]
    config = parse_config(f"{HEAD}{TO_HOOK}sinks: {{hook: {{terminal: {{}}}}}}\ntests: {json.dumps(tests)}")
    assert run_test(config, 0) == []
    assert run_test(config, 1)[1:] == ["  - sink: other", "  + sink: hook"]
