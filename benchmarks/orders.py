"""A shop's day: timers that are mostly cancelled, and short runs of edits to debounce, beside timers that wait."""

import asyncio
import heapq
import itertools
import math
import random

from benchmarks.ledger import UNWANTED, Ledger, label
from benchmarks.stage import Shortfall, body, staged
from benchmarks.steady import PUBSUB_SECONDS, Input, measure

_TIMERS, _CANCELLED, _EDITS = 0.7, 0.7, (1, 1, 1, 2, 2, 5)
_MESSAGES_A_KEY = _TIMERS * (1 + _CANCELLED) + (1 - _TIMERS) * sum(_EDITS) / len(_EDITS)


def _story(chance):
    """One key's messages: the seconds after its first, the attributes, and the topic if it is to come out."""
    key = {"aggregation-id": f"{chance.getrandbits(64):x}"}
    if chance.random() >= _TIMERS:
        edit, last = key | {"delay": "5", "message-type": "last"}, chance.choice(_EDITS) - 1
        return [(n * 0.3, edit, "last-topic" if n == last else None) for n in range(last + 1)]
    timer = key | {"delay": f"{chance.uniform(6, 9):.3f}"}
    if chance.random() >= _CANCELLED:
        return [(0, timer, "default-topic")]
    return [(0, timer, None), (chance.uniform(0.5, 2), key | {"jorel-control": "cancel"}, None)]


def shop_day(rate, seconds):
    """Yields about `rate` inputs a second, in order of time, and holds only the next two seconds of them."""
    chance, numbers, coming, now = random.Random(1), itertools.count(), [], 0.0
    while now < seconds:
        for after, attributes, topic in _story(chance):
            data = body(next(numbers) % 10**9, 256)
            each = (data, attributes, (topic, label(data))) if topic else (UNWANTED + data[9:], attributes, None)
            heapq.heappush(coming, Input(now + after, *each))
        now += chance.expovariate(rate / _MESSAGES_A_KEY)
        while coming and (coming[0].at <= now or now >= seconds):
            yield heapq.heappop(coming)


async def _store_waiting(stage, count):
    chance = random.Random(2)
    for first in range(0, count, 10_000):
        stage.ingress.offer(
            stage.message(body(n, 256), {"aggregation-id": f"old-{n}", "delay": str(chance.randint(10**5, 10**7))})
            for n in range(first, min(first + 10_000, count))
        )
        await stage.until(lambda: not stage.ingress.unacked, 60, "end of storing")
    await asyncio.sleep(6)  # for the work that storing leaves behind


async def _run(system, rate, seconds, replicas, waiting, patience=60):
    async with staged() as stage:
        stage.broker.latency, ledger = PUBSUB_SECONDS, Ledger()
        await stage.start(system, replicas=replicas, PEER_POLL_MS="10")
        await _store_waiting(stage, waiting)
        return await measure(stage, shop_day(rate, seconds), seconds, ledger, patience), ledger


async def orders(system, rate=500, seconds=30, replicas=1, waiting=100_000):
    figures, ledger = await _run(system, rate, seconds, replicas, waiting)
    try:
        ledger.check()
    except Shortfall as shortfall:
        raise Shortfall(f"{shortfall}; {_summary(figures)}") from None
    return figures


def _summary(figures):
    return ", ".join(f"{figures[name]:,.2f} {name}" for name in ("p99 ms", "cores", "load cores", "load behind ms"))


async def ceiling(system, rate=2_000, seconds=20, replicas=1, waiting=100_000, p99=250, most=64_000, halvings=3):
    """The highest rate of `orders` with exact outputs and p99 in bounds: doubles the rate, then halves the gap.

    Each step starts afresh, so that none inherits a backlog. One that the load could not send on time does not pass.
    """
    passed, failed, best = 0, math.inf, None
    while True:
        figures, ledger = await _run(system, rate, seconds, replicas, waiting, patience=5)
        faults = [f"{count:,} {name}" for name, count in ledger.faults.items() if count]
        faults += ["late"] * (figures["p99 ms"] >= p99) + ["the load fell behind"] * (figures["load behind ms"] >= p99)
        print(f"  {system} at {rate:,}: {', '.join(faults) or 'passed'}; {_summary(figures)}", flush=True)
        if faults:
            failed = rate
        else:
            passed, best = rate, figures
        if passed >= most or (failed < math.inf and (halvings := halvings - 1) < 0):
            break
        rate = min(2 * rate, most) if failed == math.inf else (passed + failed + 1) // 2
    if not best:
        raise Shortfall(f"not even {failed:,} a second")
    return {"highest/s": passed} | best
