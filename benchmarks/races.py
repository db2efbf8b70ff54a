"""Jor-El and its peers on the same work: Pub/Sub in, Postgres, Pub/Sub out."""

import asyncio
import json
import time

from benchmarks.stage import CONFIG, Shortfall, body, check_exactly, spread, staged


async def backlog(stage, hold, messages, outputs, first_due=None):
    """Delivers messages at once, all with a delay of `hold`. The rate is their count over storing plus releasing.

    `first_due` is the index of the message that sets the earliest output's time. By default the outputs are the last.
    """
    broker, count = stage.broker, len(messages)
    published = time.time() + count * 12e-6  # building them takes a while, and none may be from the future
    made = [
        stage.message(data, {"delay": str(hold), **attributes}, *ordering_key, at=published - (count - index) * 1e-6)
        for index, (data, attributes, *ordering_key) in enumerate(messages)
    ]
    wal = stage.wal_bytes()
    await asyncio.sleep(published - time.time())
    stage.ingress.offer(made)
    started, cpu = time.time(), stage.cpu_seconds()
    del made
    await stage.until(lambda: not stage.ingress.unacked, published + hold - 0.3 - started, "end of storing")
    await stage.until(lambda: broker.published >= outputs, hold + 180, "end of releasing")
    await asyncio.sleep(0.5)
    costs, sent = stage.cpu_a_message(cpu, count), broker.take_outputs()
    due = published - (outputs if first_due is None else count - first_due) * 1e-6 + hold
    if sent[0][0] < due - 0.002:
        raise Shortfall(f"published {due - sent[0][0]:.3f} s early")
    storing, releasing = broker.last_ack - started, sent[-1][0] - due
    figures = {"msg/s": count / (storing + releasing), "store/s": count / storing, "release/s": outputs / releasing}
    return figures | costs | {"WAL B/msg": (stage.wal_bytes() - wal) / count, "peak MB": stage.peak_mb}, sent


def hold_for(system, count, size=256):
    """Long enough to store them all."""
    rate = {"jorel": 16_000, "graphile-worker": 9_000, "pg-boss": 6_000, "pgqueuer": 2_500, "apscheduler": 200}[system]
    return round(2 + count / rate + count * size / (6e6 if system != "jorel" else 35e6))


async def burst(system, count=100_000, size=256, replicas=1):
    async with staged() as stage:
        await stage.start(system, replicas=replicas)
        typed = [{"one": "two"}, {"one": "two", "message-type": "cancel"}]
        messages = [(body(number, size), typed[number % 2]) for number in range(count)]
        figures, sent = await backlog(stage, hold_for(system, count, size), messages, count)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count))
        return figures


async def debounce(system, count=100_000, keys=10_000, replicas=1):
    async with staged() as stage:
        await stage.start(system, replicas=replicas)
        messages = [
            (body(number, 256), {"one": "two", "message-type": "last", "aggregation-id": f"order-{number % keys}"})
            for number in range(count)
        ]
        figures, sent = await backlog(stage, hold_for(system, count + keys // 2), messages, keys)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count - keys, count))
        return figures


async def cancellable(system, count=50_000):
    """Each message has a key of its own, by which it could be cancelled, on a route with no window."""
    async with staged() as stage:
        await stage.start(system)
        messages = [(body(number, 256), {"one": "two", "aggregation-id": f"order-{number}"}) for number in range(count)]
        figures, sent = await backlog(stage, hold_for(system, count * 3 // 2), messages, count)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count))
        return figures


async def punctual(system, rate=1_000):
    async with staged() as stage:
        await stage.start(system, PEER_POLL_MS="10")
        return spread(await stage.steady_load(15, rate))


async def aggregate(system, members, count=100_000):
    async with staged() as stage:
        await stage.start(system)
        messages = [(body(n, 256), {"message-type": "all", "aggregation-id": str(n // members)}) for n in range(count)]
        figures, sent = await backlog(stage, hold_for(system, count), messages, count // members, members - 1)
        if {len(json.loads(message.data)) for _, message in sent} != {members}:
            raise Shortfall("an aggregate has the wrong number of members")
        return figures


async def with_steps(system, count=100_000):
    """A when and two sets on a 650-byte JSON event."""
    route = """
  - name: edited
    when: attributes.source == "checkout" && data.cents > 0
    steps: [{set: {data.copy: data.id}}, {set: {data.total: data.cents * 2}}]
    topic-name: edited-topic
"""
    async with staged() as stage:
        await stage.start(system, CONFIG + route)
        rest = {"cents": 5, **{f"field{n}": {"name": "x" * 24, "tags": [n, n]} for n in range(11)}}
        messages = [(json.dumps({"id": n, **rest}).encode(), {"source": "checkout"}) for n in range(count)]
        figures, sent = await backlog(stage, hold_for(system, 2 * count), messages, count)
        check_exactly([json.loads(message.data)["copy"] for _, message in sent], range(count))
        return figures
