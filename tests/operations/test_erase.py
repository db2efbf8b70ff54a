"""An erase leaves nothing of a customer in any table, and spares everyone else."""

import asyncio
import json
import re
import zlib
from base64 import b64decode
from contextlib import suppress

import msgspec

from jorel.config import parse_config
from jorel.core.times import HOUR
from jorel.store.db.tables import metadata
from jorel.store.history import packing
from jorel.store.keys import firing
from tests.support.selecting import assert_exact_tallies, sent_by, to_the_end
from tests.support.timeline import TICK
from tests.support.world import message

CUSTOMER, OTHER = "alice@example.com", "bob@example.com"
WHERE = f"attributes.?who.orValue('') == '{CUSTOMER}' || data.who == '{CUSTOMER}'"
CONFIG = """
project-id: p
ingress-subscription: ingress-subs
dead-letter-topic: dead
default: {topic-name: out}
routing:
  - {message-type: few, topic-name: out, aggregation: all}
  - {message-type: many, topic-name: out, aggregation: all}
  - {message-type: last, topic-name: out, aggregation: last}
  - {message-type: quoted, topic-name: out, steps: [delay: data.who]}
  - {message-type: remote, topic-name: out, steps: [remote: "127.0.0.1:1"]}
  - {message-type: fed, steps: [send: {pipeline: other}, send: out]}
  - {message-type: fired, steps: [window: {type: count, size: 2}, delay: "'9h'", send: out]}
  - {message-type: json, steps: [window: {type: count, size: 2, format: json}, delay: "'9h'", send: out]}
  - {message-type: kept, steps: [window: {type: global, trigger-every: 2, on-trigger: keep}, delay: "'9h'", send: out]}
  - message-type: sum
    steps: [window: {type: global, key: data.who, reducer: count, trigger-every: 1, on-trigger: keep}, send: out]
  - message-type: handed
    steps: [window: {type: count, size: 1, reducer: last}, window: {type: global, key: data.who}, send: out]
pipelines:
  other: {default: {topic-name: out}}
"""
PIPELINES = [parse_config(CONFIG).all[name].pipeline for name in ("default", "other")]
KINDS = ["plain", "few", "last", "quoted", "remote", "fed", "fired", "json", "kept", "sum", "handed"]


def texts_in(value):
    """The value and all that can be decoded from it."""
    if isinstance(value, list | tuple | dict):
        for each in value.items() if isinstance(value, dict) else value:
            yield from texts_in(each)
    elif isinstance(value, bytes | str):
        yield (value := value.encode() if isinstance(value, str) else value)
        for decode in (zlib.decompress, msgspec.msgpack.decode):
            with suppress(zlib.error, ValueError, TypeError, msgspec.DecodeError):
                yield from texts_in(decode(value))
        for encoded in re.findall(rb'"data":"([\w+/=]+)"', value):
            yield b64decode(encoded)


async def tables_with(store, text):
    dump = {table.name: await store.rows(f"SELECT * FROM {table.name}") for table in metadata.tables.values()}
    return {name for name, rows in dump.items() if any(text.encode() in each for each in texts_in(rows))}


def both(kind, number=0, at=0):
    """They share the key of a window, and have keys of their own where a failure quotes them."""
    delay = 10**7 if kind in ("plain", "few", "many", "last", "fed") else 0
    for who in (CUSTOMER, OTHER):
        key = f"{who[0]}{number}" if kind == "quoted" else "k"
        each = sent_by(who, f"{kind}-{who[0]}{number}", at, delay, key, message_type=kind)
        each.attributes["who"] = who
        yield each


async def test_nothing_of_the_customer_is_left_in_the_database(store, api):
    await store.start(*PIPELINES)
    await store.receive(both("quoted", 1))
    await store.move(store.now + HOUR)
    assert await store.run(packing.pack, store.pipeline)
    at = HOUR // TICK
    await store.receive([each for kind in KINDS for each in both(kind, 0, at)])
    await store.receive([each for number in range(5) for each in both("many", number, at)])
    await store.receive([sent_by(CUSTOMER, "again", at, None, "r", jorel_repeat="1000h")])
    await store.move(store.now + TICK)
    await store.fire(hands_over=False)
    places = {"outbox", "keys", "members", "handovers", "dead_letters", "events", "event_blocks"}
    assert await tables_with(store, CUSTOMER) == places
    traces = [(await api.get("trace", id=f"b{n}"))["events"] for n in range(2)]

    counted = await api.get("erase/count", where=WHERE)
    done = await api.post("erase", where=WHERE, as_of=counted["as_of"])
    assert (done["count"], done["dead_letters"], done["left"]) == (counted["count"], 2, 0)
    assert "backups" in " ".join(done["out_of_reach"])
    assert await tables_with(store, CUSTOMER) == set()
    assert await tables_with(store, OTHER) == places
    assert (await api.get("trace", id="a1"))["events"] == []
    assert [(await api.get("trace", id=f"b{n}"))["events"] for n in range(2)] == traces
    await assert_exact_tallies(store, api)
    [entry] = await api.pages("audit")
    assert (entry["action"], entry["count"]) == ("erase", done["count"])

    await store.run(firing.commit_handovers, store.routes)
    await store.fire()
    await assert_exact_tallies(store, api)
    for kind in ("fired", "json", "kept"):
        [aggregate] = await api.pages("waiting", route=kind, only="outputs", bodies=True)
        assert (len(json.loads(aggregate["data"])), aggregate["attributes"]["jorel-count"]) == (1, "1")
    assert len(await api.pages("waiting", route="handed")) == 1


async def test_an_erase_by_route_takes_a_dead_letters_copy_and_waits_for_a_packer(store, api):
    await store.start(*PIPELINES)
    await store.receive(both("quoted"))
    await store.move(store.now + HOUR + TICK)

    async def pack_meanwhile(tx):
        assert await packing.pack(tx, store.pipeline)
        erasing = asyncio.create_task(to_the_end(api.post, "erase", where=WHERE, route="quoted"))
        while not await tx.value("SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"):
            assert not erasing.done(), erasing.result()
            await asyncio.sleep(0.01)
        return erasing

    assert (await (await store.run(pack_meanwhile)))["count"] == 1
    assert await tables_with(store, CUSTOMER) == set()
    assert await tables_with(store, OTHER) == {"dead_letters", "outbox", "event_blocks"}
    await assert_exact_tallies(store, api)


async def test_the_commands_select_while_two_replicas_run(world):
    config = "default: {topic-name: out}\nrouting: [{message-type: all, topic-name: out, aggregation: all}]"
    await world.start(config + "\npipelines: {other: {default: {topic-name: out}}}", replicas=2)
    kinds = [{}, {"aggregation_id": "k", "message_type": "all"}]
    await world.send(*(message(who, delay="1h", who=who, **kind) for who in ("a", "b", "c") for kind in kinds))
    await world.stored("outbox", 3)
    await world.stored("keys", 1)
    nothing, unasked, unknown, exported, listed = await asyncio.gather(
        world.jorel("cancel", "--pipeline", "default"),
        world.jorel("cancel", "--where", "text == 'a'"),
        world.jorel("cancel", "nobody", "no-one"),
        world.jorel("export", "--where", "text == 'a' || data.n == 1"),
        world.json("waiting", "--due-after", "30m", "--due-before", "2h", "--bodies"),
    )
    assert (nothing.code, unasked.code, unknown.code) == (1, 1, 0)
    assert "Cancel 2 messages (1 in windows) where" in unasked.err
    assert [json.loads(line)["data"] for line in exported.out.splitlines()] == ["a", "a"]
    assert "Left out 4 messages" in exported.err
    assert sorted(each["data"] for each in listed) == list("aabbcc")
    cancelled, erased = await asyncio.gather(
        world.json("cancel", "--where", "text == 'a'", "-y"), world.jorel("erase", "--where", "text == 'b'", "-y")
    )
    assert cancelled["count"] == 2
    assert erased.out.startswith("Erased 2 messages (1 in windows).\nIt cannot reach:")
    assert (await world.json("flush", "--due-after", "30m", "-y"))["count"] == 2
    outputs = await world.outputs("out", 2)
    assert sorted((each.attributes["who"], each.attributes.get("jorel-count", "")) for each in outputs) == [
        ("c", ""),
        ("c", "1"),
    ]
