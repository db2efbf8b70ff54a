import json
import shutil

import pytest

from jorel.dev.broker import Broker
from jorel.dev.stack import STARTER_CONFIG
from tests.support.commands import finished, jorel, started
from tests.support.waiting import until

PROJECT = "projects/jorel-test-project"


class Relay(Broker):
    """Routes by type at once, with no replica, and loses the messages that it is told to."""

    def __init__(self):
        super().__init__()
        self.lose = set()

    async def publish(self, request):
        response = await super().publish(request)
        for message in request.messages:
            name = message.attributes.get("message-type", "default")
            if not self.lose or json.loads(message.data).get("n") not in self.lose:
                self.backlog(f"{name}-topic-subs").offer([message])
        return response

    def backlog(self, name):
        return self.subscriptions[f"{PROJECT}/subscriptions/{name}"]


@pytest.fixture
async def relay():
    async with Relay() as running:
        yield running


@pytest.fixture
async def here(tmp_path, relay):
    shutil.copy(STARTER_CONFIG, tmp_path / "config.yaml")
    place = {"cwd": tmp_path, "PUBSUB_EMULATOR_HOST": relay.address}
    assert (await jorel("setup", **place)).out.count("created") == 6
    return place


async def test_a_receiver_on_its_own_counts_loss_even_of_the_last_messages(relay, here):
    relay.lose = {1, 97, 99}
    assert (await jorel("load", "--only=publish", "-n100", "--rate=0", "-d0", "-t", "", "-tcancel", **here)).code == 0
    for options, expected in ([], (0, 50, 50, 0)), (["-tcancel"], (1, 50, 47, 3)):
        result = await jorel("load", "--only=receive", "--patience=1", "--json", *options, **here)
        report = json.loads(result.out)
        assert (result.code, report["sent"], report["received"], report["lost"]) == expected


async def test_what_an_interrupted_publisher_never_sent_is_not_lost(relay, here):
    async with started("load", "--only=publish", "-n100000", "-d0", "--json", **here) as publisher:
        await until(lambda: relay.backlog("default-topic-subs").unacked > 5)
        publisher.terminate()
        sent = json.loads((await finished(publisher)).out)["sent"]
    result = await jorel("load", "--only=receive", "--json", **here)
    assert (result.code, json.loads(result.out)["received"]) == (0, sent)


async def test_receive_takes_no_more_than_its_count(relay, here):
    await jorel("load", "--only=publish", "-n6", "-t", "", "-tcancel", **here)
    assert len((await jorel("receive", "-n2", **here)).out.splitlines()) == 2
    assert relay.backlog("default-topic-subs").unacked + relay.backlog("cancel-topic-subs").unacked == 4


async def test_a_mistake_gets_one_line_that_names_it(here):
    for arguments, cause in (
        (["publish", "x", "-a", "google=1"], "starts with goog"),
        (["receive", "no-such"], "NOT_FOUND"),
        (["receive", "ingress-subs"], "Jor-El's input"),
        (["load", "--keys", 3], "aggregation: all"),
    ):
        result = await jorel(*arguments, **here)
        assert (result.code, result.err.count("\n"), cause in result.err) == (1, 1, True), result.err
    assert "dead letter" in (await jorel("publish", "no time", **here)).err
    assert (await jorel("setup", **here)).out.count("exists") == 6


async def test_publish_warns_of_a_message_that_the_config_drops(here, tmp_path):
    (tmp_path / "config.yaml").write_text(
        "project-id: jorel-test-project\ningress-subscription: ingress-subs\ndefault: drop\nrouting:\n"
        "- {message-type: default, name: order, delay: 1m, steps: [filter: data > 5], topic-name: out,"
        " cancel-on: {message-type: cancel}}"
    )
    for arguments, warning in (
        (["7"], "With this config it is dropped: it matches no route\n"),
        (["3", "-t", "default"], "With this config it is dropped: the steps of order filter it out\n"),
        (["7", "-t", "default"], ""),
        (["7", "-t", "cancel", "--id", "a"], ""),
    ):
        assert (await jorel("publish", *arguments, **here)).err == warning
