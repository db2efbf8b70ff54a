"""A shop's day: timers that are mostly cancelled, and short runs of edits to debounce, beside timers that wait."""

import asyncio
import heapq
import itertools
import math
import random
from collections.abc import Callable
from typing import NamedTuple

from benchmarks.ledger import UNWANTED, Ledger, event, event_label, label
from benchmarks.stage import CONFIG, Shortfall, body, staged
from benchmarks.steady import PUBSUB_SECONDS, Input, measure

_TIMERS, _CANCELLED, _EDITS = 0.7, 0.7, (1, 1, 1, 2, 2, 5)
_MESSAGES_A_KEY = _TIMERS * (1 + _CANCELLED) + (1 - _TIMERS) * sum(_EDITS) / len(_EDITS)
_EDIT_DELAY, _MEAN_DELAY = 5, 7.5
_BY_KEY = f"""
project-id: jorel-test-project
ingress-subscription: [ingress-subs, payments-subs]
default: drop
routing:
  - name: edits
    subscription: ingress-subs
    when: data.state == "edited"
    key: data.order
    delay: {_EDIT_DELAY}s
    aggregation: last
    topic-name: last-topic
  - name: expire
    subscription: ingress-subs
    key: data.order
    delay: {_MEAN_DELAY}s
    topic-name: default-topic
    cancel-on: {{subscription: payments-subs, when: data.state == "paid"}}
"""


def _with_attributes(number, key, state, delay):
    attributes = {
        "created": {"delay": f"{delay:.3f}"},
        "edited": {"delay": str(delay), "message-type": "last"},
        "paid": {"jorel-control": "cancel"},
    }
    return Input(0, body(number, 256), {"aggregation-id": key} | attributes[state], None)


def _as_event(number, key, state, delay):
    """A timer has its route's delay, which is the mean of those in the other form."""
    wait, subscription = _MEAN_DELAY if state == "created" else delay, "payments" if state == "paid" else "ingress"
    return Input(0, event(number, order=key, state=state), {}, None, subscription=subscription, wait=lambda _: wait)


class Form(NamedTuple):
    """A way to write the same traffic."""

    input: Callable
    config: str
    read: Callable


BY_ATTRIBUTES, BY_KEY = Form(_with_attributes, CONFIG, label), Form(_as_event, _BY_KEY, event_label)


def _story(chance):
    """One key's messages: the seconds after its first, its state, its delay, and the topic if it is to come out."""
    if chance.random() >= _TIMERS:
        last = chance.choice(_EDITS) - 1
        return [(n * 0.3, "edited", _EDIT_DELAY, "last-topic" if n == last else None) for n in range(last + 1)]
    delay = chance.uniform(_MEAN_DELAY - 1.5, _MEAN_DELAY + 1.5)
    if chance.random() >= _CANCELLED:
        return [(0, "created", delay, "default-topic")]
    return [(0, "created", delay, None), (chance.uniform(0.5, 2), "paid", 0, None)]


def shop_day(rate, seconds, form=BY_ATTRIBUTES):
    """Yields about `rate` inputs a second, in order of time, and holds only the next two seconds of them."""
    chance, numbers, coming, now = random.Random(1), itertools.count(), [], 0.0
    while now < seconds:
        key = f"{chance.getrandbits(64):x}"
        for after, state, delay, topic in _story(chance):
            each = form.input(next(numbers) % 10**9, key, state, delay)
            if topic:
                each = each._replace(output=(topic, form.read(each.data)))
            else:
                each = each._replace(data=each.data.replace(form.read(each.data), UNWANTED, 1))
            heapq.heappush(coming, each._replace(at=now + after))
        now += chance.expovariate(rate / _MESSAGES_A_KEY)
        while coming and (coming[0].at <= now or now >= seconds):
            yield heapq.heappop(coming)


async def _store_waiting(stage, form, count):
    chance, timers = random.Random(2), (form.input(n, f"old-{n}", "created", 0) for n in range(count))
    await stage.store((each.data, each.attributes | {"delay": str(chance.randint(10**5, 10**7))}) for each in timers)
    await asyncio.sleep(6)  # for the work that storing leaves behind


async def _run(form, system, rate, seconds, replicas, waiting, patience=60):
    async with staged() as stage:
        stage.broker.latency, ledger = PUBSUB_SECONDS, Ledger(form.read)
        await stage.subscribe("payments")
        await stage.start(system, form.config, replicas, PEER_POLL_MS="10")
        await _store_waiting(stage, form, waiting)
        return await measure(stage, shop_day(rate, seconds, form), seconds, ledger, patience), ledger


async def orders(form, system, rate=500, seconds=30, replicas=1, waiting=100_000):
    figures, ledger = await _run(form, system, rate, seconds, replicas, waiting)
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
        figures, ledger = await _run(BY_ATTRIBUTES, system, rate, seconds, replicas, waiting, patience=5)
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
