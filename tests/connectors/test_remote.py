import asyncio
import json
import os
import shutil
import subprocess
import threading
from datetime import timedelta
from pathlib import Path

import grpc
import pytest

from jorel import Engine, JorelError, Message, parse_config
from jorel.simulator.config_tests import run_test
from tests.support.connectors import StepServer, free_port, shouted
from tests.support.waiting import until
from tests.support.world import bodies, message

ROOT = Path(__file__).parents[2]
EXAMPLE = ROOT / "examples/remote-step"


def engine(steps):
    return Engine(parse_config(f"project-id: p\ningress-subscription: input\ndefault: {{delay: 5, steps: {steps}}}"))


def picky(given, context):
    if given.data == b"refused":
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "unreadable")
    illegal = {"outputs": [{"attributes": [{"key": "goog", "value": "x"}]}]}
    answers = {b"failed": {"error": "no thanks"}, b"illegal": illegal, b"dropped": {}}
    return answers.get(given.data, shouted(given))


async def test_messages_wait_for_a_step_that_is_down_and_finish_under_their_own_config(world):
    def config(address, topic):
        return f"""
        default: {{expires-after: 1h, steps: [{{remote: "{address}"}}, {{send: {topic}}}]}}
        routing: [{{message-type: plain, topic-name: plain}}]
        """

    server = StepServer(picky)
    replica = await world.start(config(server.address, "old"))
    words = ["a", "failed", "b", "refused", "illegal", "dropped", "c"]
    await world.send(*(message(word, delay=0, ordering_key="k") for word in words))
    await world.send(message("later", delay="1h"), message("other", delay=0, message_type="plain"))
    await world.outputs("plain", 1)
    await world.stored("lanes WHERE error LIKE '%%UNAVAILABLE%%'", 2)
    await replica.stop()

    with server:
        await world.start(config(server.address, "new"))
        assert bodies(await world.outputs("old", 3)) == ["A", "B", "C"]
        await world.stored("outbox", 1)
        assert world.count("outbox WHERE due > (extract(epoch FROM now()) + 3000) * 1e6") == 1
        reasons = sorted(reason for (reason,) in world.sql("SELECT reason FROM dead_letters"))
        assert [reason.split(": ")[-1][:30] for reason in reasons] == [
            "unreadable",
            "the attribute name 'goog' star",
            "no thanks",
        ]
        server.transform = shouted
        assert (await world.jorel("dead-letters", "replay", "--all", "--yes")).code == 0
        outputs = await world.outputs("new", 3)
    assert bodies(outputs) == ["FAILED", "REFUSED", "ILLEGAL"]
    assert len({output.id for output in outputs}) == 3
    await world.stored("outbox", 1)
    await world.stored("tally_changes", 0)
    counts = dict(world.sql("SELECT name, sum(count) FROM tallies WHERE route = 'default' GROUP BY name"))
    assert [counts[name] for name in ("received", "sent", "filtered", "waiting")] == [8, 6, 1, 1]


async def test_a_cancel_during_the_call_holds_and_a_window_can_follow(world):
    released = threading.Event()

    def slow(given, _):
        released.wait(30)
        return shouted(given)

    with StepServer(slow) as server:
        await world.start(f"default: {{steps: [{{remote: '{server.address}'}}], aggregation: last, topic-name: out}}")
        await world.send(*(message(name, delay=0, aggregation_id=name) for name in "ab"))
        await until(lambda: server.seen)
        await world.send(message(aggregation_id="a", jorel_control="cancel"))
        await world.stored("outbox", 1)
        released.set()
        await world.outputs("out", 1)
        assert bodies((await world.settled())["out"]) == ["B"]


def test_a_mended_address_serves_what_waits_but_another_route_does_not():
    def pipeline(address, topic):
        route = f"default: {{steps: [{{remote: '{address}'}}, {{send: {topic}}}]}}"
        return parse_config(f"project-id: p\ningress-subscription: input\n{route}").pipeline

    [old] = pipeline("typo:1", "out").remotes.values()
    assert pipeline("mended:1", "out").endpoint_of(old).address == "mended:1"
    assert pipeline("another:1", "elsewhere").endpoint_of(old).address == "typo:1"


def test_the_library_calls_the_step_at_once_and_try_catches_its_failures():
    with StepServer(picky) as server:
        guarded = f"{{try: {{steps: [{{remote: '{server.address}'}}], catch: [{{send: bad}}, {{filter: 'false'}}]}}}}"
        running = engine(f"[{guarded}, {{send: out}}]")
        assert running.push([Message(b"a"), Message(b"failed")]).outputs == []
    outputs = running.advance(timedelta(seconds=5)).outputs
    assert [(each.topic[-3:], each.message.data) for each in outputs] == [("out", b"A"), ("bad", b"failed")]


@pytest.mark.parametrize(
    ("transform", "reason"),
    [(lambda *_: None, "returned 0 results for 1"), (lambda *_: threading.Event().wait(1) or {}, "DEADLINE_EXCEEDED")],
)
def test_the_library_says_when_the_step_does_not_answer_properly(transform, reason):
    with StepServer(transform) as server:
        result = engine(f"[{{remote: {{address: '{server.address}', timeout: 0.5}}}}]").push([Message(b"a")])
    [letter] = result.dead_letters
    assert reason in letter.reason


def test_tls_never_falls_back_to_plain_text():
    with StepServer(shouted) as server:
        result = engine(f"[{{remote: {{address: '{server.address}', tls: true}}}}]").push([Message(b"a")])
    assert "UNAVAILABLE" in result.dead_letters[0].reason
    assert not server.seen


@pytest.mark.parametrize("address", ["localhost", "http://localhost:1", "unix:1", "localhost:0", "localhost:70000"])
def test_an_address_is_only_a_host_and_a_port(address):
    with pytest.raises(JorelError, match="must be host:port"):
        engine(f"[{{remote: '{address}'}}]")


@pytest.mark.skipif(not shutil.which("npm"), reason="the JavaScript example needs Node and npm")
async def test_the_javascript_example_passes_its_own_tests(request):
    folder = request.config.cache.mkdir("remote-step")
    for name in ("package.json", ".npmrc", "server.js"):
        shutil.copy(EXAMPLE / name, folder)
    install = ["npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline"]
    await asyncio.to_thread(subprocess.run, install, cwd=folder, check=True, timeout=120)
    address = f"127.0.0.1:{free_port()}"
    command = ["node", "server.js", address, os.fspath(ROOT / "jorel/connectors/step.proto")]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE) as node:
        try:
            assert b"listening" in await asyncio.wait_for(asyncio.to_thread(node.stdout.readline), 30)
            config = parse_config((EXAMPLE / "config.yaml").read_text().replace("127.0.0.1:50051", address))
            assert run_test(config, 0) == []
            order = json.dumps({"items": [{"cents": 5, "quantity": 2}]}).encode()
            [sent] = Engine(config).push([Message(order, {"kept": "é"}, "k")]).outputs
        finally:
            node.kill()
    assert sent.message.json()["total"] == 10
    assert (sent.message.attributes, sent.message.ordering_key) == ({"kept": "é", "size": "small"}, "k")
