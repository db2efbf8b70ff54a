"""Jor-El and its peers on the same work: Pub/Sub in, a database, Pub/Sub out."""

import asyncio
import json
import random
import time

from benchmarks.stage import CONFIG, Shortfall, body, check_exactly, staged
from benchmarks.steady import timer_lateness

# After a backlog, Jor-El holds keyed outputs for up to 15 s in case a cancel is still to come. That is not its speed.
_SETTLING_SECONDS = 16


async def backlog(stage, hold, messages, outputs, first_due=None, over=0, keyed=False):
    """Delivers messages at once, all with a delay of `hold`. The rate is their count over storing plus releasing.

    `first_due` is the index of the message that sets the earliest output's time. By default the outputs are the last.
    With `over`, they were published in that many past seconds and come in random order, but fall due just the same.
    """
    broker, count = stage.broker, len(messages)
    chance = random.Random(1)
    # Building them takes a while, and none may be from the future. From a whole microsecond, no two times round alike.
    published = round(time.time() + count * 20e-6, 6)
    made = []
    for index, (data, attributes, *ordering_key) in enumerate(messages):
        age = chance.randint(0, over * 1000) / 1000
        at = published - (count - index) * 1e-6 - age
        made.append(stage.message(data, {"delay": f"{hold + age:.3f}", **attributes}, *ordering_key, at=at))
    if over:
        chance.shuffle(made)
    spare = _SETTLING_SECONDS if keyed or "aggregation-id" in messages[0][1] else 0.3
    if hold <= spare:
        raise Shortfall(f"the hold must be over {spare} s")
    wal = stage.wal_bytes()
    await asyncio.sleep(published - time.time())
    stage.ingress.offer(made)
    started, cpu = time.time(), stage.cpu_seconds()
    del made
    allowed = published + hold - spare - started
    await stage.until(lambda: not stage.ingress.unacked, allowed, "end of storing (raise --hold)")
    await stage.until(lambda: broker.published >= outputs, hold + 180, "end of releasing")
    await asyncio.sleep(0.5)
    costs, sent = stage.cpu_a_message(cpu, count), broker.take_outputs()
    due = published - (outputs if first_due is None else count - first_due) * 1e-6 + hold
    if sent[0][0] < due - 0.002:
        raise Shortfall(f"published {due - sent[0][0]:.3f} s early")
    storing, releasing = broker.last_ack - started, sent[-1][0] - due
    figures = {"msg/s": count / (storing + releasing), "store/s": count / storing, "release/s": outputs / releasing}
    return figures | costs | stage.wal_a_message(wal, count) | {"peak MB": stage.peak_mb}, sent


def hold_for(pace, count, size=256, keyed=False):
    """Long enough to store them all at `pace` a second, and then to settle."""
    return round(2 + count / pace + count * size / 6e6) + keyed * _SETTLING_SECONDS


async def burst(system, pace, count=100_000, size=256, replicas=1, hold=None, over=0):
    async with staged() as stage:
        await stage.start(system, replicas=replicas)
        typed = [{"one": "two"}, {"one": "two", "message-type": "cancel"}]
        messages = [(body(number, size), typed[number % 2]) for number in range(count)]
        figures, sent = await backlog(stage, hold or hold_for(pace, count, size), messages, count, over=over)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count))
        return figures


async def debounce(system, pace, count=100_000, keys=10_000, replicas=1, hold=None):
    keys = min(keys, count)
    async with staged() as stage:
        await stage.start(system, replicas=replicas)
        messages = [
            (body(number, 256), {"one": "two", "message-type": "last", "aggregation-id": f"order-{number % keys}"})
            for number in range(count)
        ]
        figures, sent = await backlog(stage, hold or hold_for(pace, count + keys // 2, keyed=True), messages, keys)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count - keys, count))
        return figures


async def cancellable(system, pace, count=50_000, replicas=1, hold=None):
    """Each message has a key of its own, by which it could be cancelled, on a route with no window."""
    async with staged() as stage:
        await stage.start(system, replicas=replicas)
        messages = [(body(number, 256), {"one": "two", "aggregation-id": f"order-{number}"}) for number in range(count)]
        figures, sent = await backlog(stage, hold or hold_for(pace, count * 3 // 2, keyed=True), messages, count)
        check_exactly([int(message.data[:9]) for _, message in sent], range(count))
        return figures


async def punctual(system, rate=1_000, seconds=15, replicas=1):
    async with staged() as stage:
        await stage.start(system, replicas=replicas, PEER_POLL_MS="10")
        return await timer_lateness(stage, seconds, rate)


async def aggregate(system, pace, members, count=100_000):
    async with staged() as stage:
        await stage.start(system)
        messages = [(body(n, 256), {"message-type": "all", "aggregation-id": str(n // members)}) for n in range(count)]
        hold = hold_for(pace, count, keyed=True)
        figures, sent = await backlog(stage, hold, messages, count // members, members - 1)
        if {len(json.loads(message.data)) for _, message in sent} != {members}:
            raise Shortfall("an aggregate has the wrong number of members")
        return figures


async def with_steps(system, pace, count=100_000):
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
        figures, sent = await backlog(stage, hold_for(pace, count), messages, count)
        check_exactly([json.loads(message.data)["copy"] for _, message in sent], range(count))
        return figures
