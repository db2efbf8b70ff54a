"""Jor-El alone under steady traffic, with one feature in use at a time."""

import asyncio
import base64
import json
import random
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.ledger import Ledger, label
from benchmarks.stage import CONFIG, body, staged
from benchmarks.steady import PUBSUB_SECONDS, Input, measure
from benchmarks.webhook import serve_webhook

_ROUTES, _PIPELINES, MEMBERS, _ORDERING_KEYS = 100, 10, 5, 500
_STEPS = """
  - name: edited
    when: attributes.source == "checkout" && data.cents > 0
    steps:
      - filter: data.count > 0
      - set: {data.total: data.cents * data.count}
      - set: {attributes.region: 'data.total > 100 ? "far" : "near"'}
      - delete: [data.card]
    topic-name: edited-topic
"""
# The default of 8 requests at once would carry only 400 a second.
_WEBHOOK = """
  - {message-type: hook, steps: [send: {sink: hook}]}
sinks: {hook: {webhook: {url-env: HOOK_URL, concurrency: 64}}}
"""


def timer(number, attributes=(), topic="default-topic", **fields):
    """Due in 1 to 3 s. Its time is filled in later."""
    data, delay = body(number, 256), f"{1 + number * 7919 % 2000 / 1000:.3f}"
    return Input(0, data, {"delay": delay, **dict(attributes)}, (topic, label(data)), **fields)


def _member(number):
    window, place = divmod(number, MEMBERS)
    each = timer(number, {"message-type": "all", "aggregation-id": f"cart-{window}", "delay": "2"})
    members = tuple(label(body(n, 256)) for n in range(number - place, number + 1))
    return each._replace(output=("all-topic", members) if place == MEMBERS - 1 else None)


def _read_members(data):
    return tuple(label(base64.b64decode(member["data"])) for member in json.loads(data))


def _event(number):
    kept = {"id": number, "cents": 1 + number % 997, "count": 2, "note": body(number, 180).decode()}
    output = tuple(sorted((kept | {"total": kept["cents"] * 2}).items()))
    data = json.dumps(kept | {"card": "4242"}).encode()
    return timer(number, {"source": "checkout"})._replace(data=data, output=("edited-topic", output))


def _for_a_pipeline(number):
    name = f"team{number % _PIPELINES}"
    return timer(number, topic=name, subscription=name) if number % _PIPELINES else timer(number)


class Shape(NamedTuple):
    input: Callable = timer  # from its number
    config: str = ""  # goes on from the list of routes
    read: Callable = label
    pipelines: int = 1
    far_postgres: bool = False


SHAPES = {
    "plain": Shape(),
    "busy-routes": Shape(
        lambda n: timer(n, {"message-type": f"t{n % _ROUTES}"}, f"topic-{n % _ROUTES}"),
        "".join(f"  - {{message-type: t{n}, topic-name: topic-{n}}}\n" for n in range(_ROUTES)),
    ),
    "all-windows": Shape(_member, read=_read_members),
    "cel-steps": Shape(_event, _STEPS, read=lambda data: tuple(sorted(json.loads(data).items()))),
    "ordered": Shape(lambda n: timer(n, {"delay": "2"}, ordering_key=f"key-{n % _ORDERING_KEYS}")),
    "webhooks": Shape(lambda n: timer(n, {"message-type": "hook"}, "hook"), _WEBHOOK),
    "far-postgres": Shape(far_postgres=True),
    "busy-pipelines": Shape(_for_a_pipeline, pipelines=_PIPELINES),
    "at-once": Shape(lambda n: timer(n, {"delay": "0"})),
}


async def steady(shape, system, rate=500, seconds=15, replicas=1):
    chance, ledger = random.Random(1), Ledger(shape.read)
    count = -(-int(rate * seconds) // MEMBERS) * MEMBERS  # whole windows
    times = sorted(chance.uniform(0, seconds) for _ in range(count))
    async with staged() as stage:
        stage.broker.latency = PUBSUB_SECONDS
        if shape.far_postgres:
            stage.distance_postgres()
        config = CONFIG + shape.config + await stage.add_pipelines(shape.pipelines - 1)
        await stage.start(system, config, replicas, HOOK_URL=await serve_webhook(stage))
        figures = await measure(stage, (shape.input(n)._replace(at=at) for n, at in enumerate(times)), seconds, ledger)
    ledger.check()
    return figures


async def idle(system, pipelines=1, seconds=15, replicas=1):
    async with staged() as stage:
        await stage.start(system, CONFIG + await stage.add_pipelines(pipelines - 1), replicas)
        await asyncio.sleep(2)
        return await idle_costs(stage, seconds)


async def idle_costs(stage, seconds):
    before = stage.cpu_seconds()
    await asyncio.sleep(seconds)
    spent = zip(("service", "database"), stage.cpu_seconds(), before, strict=True)
    shares = {f"{name} % of a core": 100 * (now - then) / seconds for name, now, then in spent}
    return shares | {"MB": stage.memory_mb()}
