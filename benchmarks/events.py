"""Routes that take their keys, controls and times from the bodies of events."""

import json
import time

from benchmarks.ledger import event, event_label
from benchmarks.races import backlog, hold_for
from benchmarks.shapes import MEMBERS, Shape, timer
from benchmarks.stage import CONFIG, check_exactly, staged
from benchmarks.steady import Input
from jorel.core.envelope import published
from jorel.core.message import Message
from jorel.core.steps.spread import share_of
from jorel.core.times import SECOND

_CANCEL_ON = """
  - name: expire
    when: data.state == "created"
    key: data.order
    delay: 2s
    topic-name: expired
    cancel-on: {when: data.state == "paid"}
"""
_REPLACE = "  - {name: silence, when: has(data.device), key: data.device, replace: true, delay: 2s, topic-name: silent}"
_UNTIL = """
  - name: carts
    when: has(data.cart)
    key: data.cart
    aggregation: all
    format: json
    until: members.exists(m, m.data.closed)
    max-wait: 1h
    topic-name: carts
"""
_STEP = "  - {{message-type: timed, steps: [{}], topic-name: timed}}"
_ZONES = ("Europe/Berlin", "America/New_York", "Asia/Tokyo")


def _order(number):
    """Of each two orders, the second is paid."""
    if number % 3 == 2:
        return Input(0, event(number, wanted=False, order=number - 1, state="paid"), {}, None)
    data = event(number, wanted=not number % 3, order=number, state="created")
    return Input(0, data, {}, None if number % 3 else ("expired", event_label(data)), wait=lambda _: 2)


def _reading(number):
    is_last = number % MEMBERS == MEMBERS - 1
    data = event(number, wanted=is_last, device=number // MEMBERS)
    return Input(0, data, {}, ("silent", event_label(data)) if is_last else None, wait=lambda _: 2)


def _item(number):
    cart, place = divmod(number, MEMBERS)
    closed = place == MEMBERS - 1
    output = "carts", tuple(range(number - place, number + 1))
    return Input(0, event(number, cart=cart, closed=closed), {}, output if closed else None)


def _read_cart(data):
    return tuple(int(item["n"]) for item in json.loads(data))


def _timed(number):
    data = event(number, zone=_ZONES[number % len(_ZONES)])
    return timer(number, {"message-type": "timed"})._replace(data=data, output=("timed", event_label(data)))


def _share_of_a_second(message):
    """So that the spread is not reported as lateness."""
    return share_of(SECOND, published(Message(message.data), 0, message.message_id)) / SECOND


# Every hour is allowed, and the backoff is shorter than each message's own delay, so that the due times are known.
SHAPES = {
    "cancel-on": Shape(_order, _CANCEL_ON, event_label),
    "replace": Shape(_reading, _REPLACE, event_label),
    "until": Shape(_item, _UNTIL, _read_cart),
    "deliver-between": Shape(
        _timed, _STEP.format("deliver-between: {days: mon-sun, timezone-from: data.zone}"), event_label
    ),
    "spread": Shape(lambda n: _timed(n)._replace(wait=_share_of_a_second), _STEP.format("spread: 1s"), event_label),
    "backoff": Shape(_timed, _STEP.format("backoff: {first: 1s, max: 1h, attempts: 8}"), event_label),
}


def _check(shape, inputs, sent):
    check_exactly([shape.read(message.data) for _, message in sent], [each.output[1] for each in inputs if each.output])


async def held_backlog(shape, system, count=60_000, hold=None):
    """The shape's traffic all at once, with one delay in place of its own."""
    inputs, keyed = [shape.input(number) for number in range(count)], "key:" in shape.config
    messages = [(each.data, {k: v for k, v in each.attributes.items() if k != "delay"}) for each in inputs]
    wanted = [number for number, each in enumerate(inputs) if each.output]
    async with staged() as stage:
        await stage.start(system, CONFIG + shape.config)
        hold = hold or hold_for(4_000, count, keyed=keyed)
        figures, sent = await backlog(stage, hold, messages, len(wanted), wanted[0], keyed=keyed)
    _check(shape, inputs, sent)
    return figures


async def until_backlog(system, count=60_000):
    """No delay can hold these windows, so the rate is from the first input to the last output."""
    shape = SHAPES["until"]
    inputs = [shape.input(number) for number in range(count - count % MEMBERS)]
    async with staged() as stage:
        await stage.start(system, CONFIG + shape.config)
        first = time.time()
        stage.ingress.offer([stage.message(each.data, {}, at=first + n * 2e-6) for n, each in enumerate(inputs)])
        started, cpu = time.time(), stage.cpu_seconds()
        await stage.until(lambda: stage.broker.published >= count // MEMBERS, 300, "end of releasing")
        costs, sent = stage.cpu_a_message(cpu, len(inputs)), stage.broker.take_outputs()
    _check(shape, inputs, sent)
    return {"msg/s": len(inputs) / (sent[-1][0] - started)} | costs | {"peak MB": stage.peak_mb}
