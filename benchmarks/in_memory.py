"""The library's speed on one core: `python benchmarks/in_memory.py [edit] [steps] [windows]`."""

import base64
import gzip
import json
import statistics
import sys
import time
from functools import partial

import msgspec

import jorel
from jorel.cli.terminal import print_table

BATCH = 1_000
SMALL, LARGE = 650, 100_000

EDIT = {"set": {"data.copy": "data.user", "data.source": '"jorel"'}}
STEPS = {
    "no step": None,
    "filter, plain path": {"filter": "data.paid"},
    "filter, CEL on attributes": {"filter": 'attributes.region == "eu"'},
    "filter, CEL on the body": {"filter": "data.cents > 0"},
    "set, top-level copy and constant": EDIT,
    "set, nested path": {"set": {"data.user.copy": "data.user.name"}},
    "set, attribute": {"set": {"attributes.name": "data.user.name"}},
    "set, CEL": {"set": {"data.total": "data.cents * 2"}},
    "delete": {"delete": "data.user"},
    "split, 3 elements": {"split": "data.tags"},
    "for-each, 3 elements": {"for-each": {"in": "data.tags", "steps": [{"set": {"data.seen": "true"}}]}},
    "switch": {"switch": [{"when": "data.paid", "steps": []}]},
    "try": {"try": [{"send": "also"}]},
    "fail": {"fail": "on purpose"},
    "delay": {"delay": "1m"},
    "encode base64": {"encode": "base64"},
    "decode base64": {"decode": "base64"},
    "encode gzip": {"encode": "gzip"},
    "decode gzip": {"decode": "gzip"},
}
WINDOWS = {
    "global, count": {"type": "global", "reducer": "count"},
    "count of 10, count": {"type": "count", "size": 10, "reducer": "count"},
    "periodic, count": {"type": "periodic", "size": "1m", "reducer": "count"},
    "fixed, count": {"type": "fixed", "size": "1m", "reducer": "count"},
    "session, count": {"type": "session", "size": "1m", "reducer": "count"},
    "debounce, last": {"type": "debounce", "reducer": "last"},
    "fixed, sum": {"type": "fixed", "size": "1m", "reducer": {"sum": "data.cents"}},
    "fixed, collect": {"type": "fixed", "size": "1m"},
    "fixed, collect as JSON": {"type": "fixed", "size": "1m", "format": "json"},
}


def event(number, size):
    """An order of about `size` bytes, with ten top-level fields."""
    order = {
        "id": f"order-{number:08}",
        "time": "2030-01-01T00:00:00Z",
        "user": {"id": number, "name": "first last", "email": f"user{number}@example.com"},
        "address": {"street": "1 Example Street", "city": "Berlin", "country": "DE"},
        "cents": 1 + number % 9973,
        "currency": "EUR",
        "paid": True,
        "tags": [{"name": name} for name in ("new", "gift", "web")],
        "note": "",
        "items": [],
    }
    room = size - len(msgspec.json.encode(order))
    order["items"] = [{"sku": f"sku-{(number + 7919 * n) % 10**6:06}", "count": 1} for n in range(room // 31)]
    order["note"] = "x" * (size - len(msgspec.json.encode(order)))
    return msgspec.json.encode(order)


def engine_for(step):
    route = {"delay": "0s", "topic-name": "out", "steps": [step] if step else []}
    file = {"project-id": "bench", "ingress-subscription": "ingress-subs", "default": route}
    return jorel.Engine(jorel.parse_config(json.dumps(file)))


def seconds_for(work, at_least=0.04):
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < at_least:
        work()
        calls += 1
    return elapsed / calls


def by_hand(decode, bodies):
    encode, outputs = msgspec.json.Encoder().encode, []
    for body in bodies:
        fields = decode(body)
        fields["copy"] = fields["user"]
        fields["source"] = "jorel"
        outputs.append(encode(fields))
    return outputs


class User(msgspec.Struct):
    user: msgspec.Raw


def by_splicing(bodies):
    """The least that this library can do: it assumes a well-formed event that lacks both fields."""
    decode = msgspec.json.Decoder(User).decode
    return [b'%b,"copy":%b,"source":"jorel"}' % (body[:-1], decode(body).user) for body in bodies]


def edit():
    bodies = [event(number, SMALL) for number in range(BATCH)]
    messages, engine = [jorel.Message(body) for body in bodies], engine_for(EDIT)
    loops = {
        "by hand, parsing it all": partial(by_hand, msgspec.json.Decoder().decode, bodies),
        "by hand, top level only": partial(by_hand, msgspec.json.Decoder(dict[str, msgspec.Raw]).decode, bodies),
        "by hand, splicing bytes": partial(by_splicing, bodies),
    }
    outputs = [sent.message.data for sent in engine.push(messages).outputs]
    assert all(loop() == outputs for loop in loops.values())
    works = {"Engine.push": partial(engine.push, messages), **loops}
    rounds = [[BATCH / seconds_for(work) for work in works.values()] for _ in range(21)]  # in turn, to share any noise
    rates = [statistics.median(column) for column in zip(*rounds, strict=True)]
    rows = [(name, f"{rate:,.0f}", f"{rates[0] / rate:.0%}") for name, rate in zip(works, rates, strict=True)]
    print_table([f"copy and insert, {SMALL} bytes", "events a second", "the engine reaches"], rows)


def microseconds(step, bodies, keys):
    """For each message, from its push to its output, in the best of three rounds."""
    step = step or {}
    recode = {"base64": base64.b64encode, "gzip": gzip.compress}.get(step.get("decode"), bytes)
    messages = [
        jorel.Message(recode(body), {"region": "eu"} | ({"aggregation-id": str(number % keys)} if keys else {}))
        for number, body in enumerate(bodies)
    ]
    engine = engine_for(step)

    def work():
        results = engine.push(messages), engine.drain(), engine.flush()
        assert any(each.dead_letters for each in results) == ("fail" in step)
        assert any(each.outputs for each in results) != ("fail" in step)

    return min(seconds_for(work, 0.02) for _ in range(3)) / len(messages) * 1e6


def costs(title, steps, members=0):
    batches = [[event(number, size) for number in range(count)] for size, count in ((SMALL, BATCH), (LARGE, 20))]
    rows = [
        [name, *(f"{microseconds(step, bodies, members and len(bodies) // members):.1f}" for bodies in batches)]
        for name, step in steps.items()
    ]
    print_table([title, f"us at {SMALL} bytes", f"us at {LARGE:,} bytes"], rows)


PARTS = {
    "edit": edit,
    "steps": partial(costs, "step", STEPS),
    "windows": partial(costs, "window of 10, reducer", {name: {"window": each} for name, each in WINDOWS.items()}, 10),
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= PARTS.keys():
        sys.exit(__doc__)
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
        print()
