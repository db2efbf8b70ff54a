import asyncio
from collections import defaultdict

import pytest

from jorel.config import load_config
from jorel.connectors.pubsub.wire import open_channel
from jorel.dev.broker import Broker
from jorel.dev.load.plan import Plan
from jorel.dev.load.run import Load
from jorel.dev.resources import create_resources, subscription_on
from jorel.dev.stack import STARTER_CONFIG

CONFIG = load_config(STARTER_CONFIG)


class Aggregator(Broker):
    """Makes a window of each key of a request, and can get it wrong in ways that a replica cannot be made to."""

    def __init__(self, spoil):
        super().__init__()
        self.spoil = spoil

    async def publish(self, request):
        response = await super().publish(request)
        windows = defaultdict(list)
        for message in request.messages:
            windows[message.attributes["aggregation-id"]].append(message.data)
        self.spoil(*windows.values())
        outputs = request.messages[: len(windows)]
        for output, (key, members) in zip(outputs, windows.items(), strict=True):
            output.data, output.attributes["jorel-id"] = b"[%s]" % b",".join(members), key
        self.subscriptions[subscription_on(CONFIG, CONFIG.default_topics[0])].offer(outputs)
        return response


@pytest.mark.parametrize(
    ("spoil", "lost", "in_two_windows"),
    [(lambda a, b: None, 0, 0), (lambda a, b: a.pop(), 1, 0), (lambda a, b: b.append(a[0]), 0, 1)],
)
async def test_each_member_must_be_in_exactly_one_window(monkeypatch, spoil, lost, in_two_windows):
    monkeypatch.setattr("jorel.dev.load.destinations._keeps_all", lambda *_: True)
    async with Aggregator(spoil) as broker, open_channel(broker.address) as channel:
        await create_resources(channel, [CONFIG])
        plan = Plan("run", count=10, rate=0, delays=(0,), types=("",), keys=2)
        report = await Load(channel, CONFIG, plan, asyncio.Event()).publish_and_receive(patience=3)
    assert (report["windows"], report["lost"], report["in_two_windows"]) == (2, lost, in_two_windows)
