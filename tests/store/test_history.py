"""History reads the same before, during and after packing, and takes little room."""

import asyncio
from random import Random

import psycopg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jorel.core.effects import Effects, Outcome
from jorel.core.envelope import Reference, key_of, position, position_following
from jorel.core.times import DAY, HOUR, MINUTE, SECOND
from jorel.store import history
from jorel.store.db.codec import encode
from jorel.store.db.migrate import migrating, upgrade_to
from jorel.store.dead_letters import Conditions, rows_after
from jorel.store.history import blocks, columns, packing, search
from jorel.store.pipelines import deletion
from tests.support.timeline import START, pipeline, route

NAME = pipeline(route("no")).name


@pytest.fixture
async def started(store):
    await store.start(pipeline(route("no")))
    return store


def message(key_id, name, at=START):
    return Reference(key_of(NAME, "", key_id), position(at, str(name)), at)


def received(*messages):
    effects = Effects()
    effects.note(Outcome.RECEIVED, "route", messages)
    return effects


async def record(store, commits):
    """Takes the time and the effects of each."""

    async def add(tx):
        for tx.now, effects in commits:
            history.add(tx, NAME, effects)
            await tx.execute("SELECT")  # writes that go together get their ids in any order

    await store.run(add)


async def pack_all(store):
    while await store.run(packing.pack, store.pipeline):
        pass


async def latest(store, key_id, limit=1000, message_type=None):
    first = key_of(NAME, message_type or "", key_id)
    return await store.run(history.latest, NAME, first, first + b"\xff" * (message_type is None), limit)


async def names(store, key_id):
    return [event.position[10:].decode() for event in (await latest(store, key_id))[0]]


async def counts(store):
    """Of rows that are not packed, and of blocks."""
    return (await store.rows("SELECT (SELECT count(*) FROM events), (SELECT count(*) FROM event_blocks)"))[0]


def random_commits(random):
    at = START
    for _ in range(700):
        at += random.choice([0, 0, 1, -SECOND, random.randrange(10 * SECOND)])
        effects = Effects()
        for _ in range(random.randint(1, 12)):
            published = random.choice([0, at, at + DAY, at - random.randrange(HOUR)])
            place = position(published, random.choice(["", "operator", "é" * 300, str(random.randrange(10**17))]))
            if random.random() < 0.1:
                place = position_following(place, at, "output")
            key_id = random.choice(["hot", str(random.randrange(8)), str(random.random())])
            key = random.choice([None, *(key_of(NAME, kind, key_id) for kind in ("", "a", "aé\0"))])
            each = Reference(key, place, random.choice([0, -DAY, published + HOUR, random.randrange(250 * 10**15)]))
            for _ in range(random.randint(1, 2)):
                effects.note(random.choice(list(Outcome)), random.choice(["", "r"]), [each], random.choice(["", "why"]))
        yield at, effects


def story(commits, key_id, message_type):
    """What a trace should hold, worked out with no storage."""
    key, events = key_of(NAME, message_type or "", key_id), []
    for at, effects in sorted(commits, key=lambda commit: commit[0]):
        own = [
            (at, *label, each.key, each.position, each.due)
            for label, messages in effects.outcomes.items()
            for each in messages
            if each.key and (each.key.startswith(key) if message_type is None else each.key == key)
        ]
        events += sorted(own, key=lambda event: (event[1] not in ("received", "control"), event[5]))
    return events


@pytest.mark.parametrize("seed", range(3))
async def test_a_trace_is_the_same_however_much_is_packed(started, monkeypatch, seed):
    random = Random(seed)
    monkeypatch.setattr(blocks, "_MOST_EVENTS", random.choice([3, 50]))
    monkeypatch.setattr(search, "_READ_BYTES", random.choice([2_000, 500_000]))
    monkeypatch.setattr(packing, "_READ_BYTES", 20_000)
    commits = list(random_commits(random))
    await record(started, commits)
    assert len(story(commits, "hot", None)) > 1000
    started.now += DAY

    async def check():
        for key_id in ("hot", str(random.randrange(8)), "unknown"):
            for limit, message_type in [(1, None), (7, "a"), (1000, ""), (1000, None), (5000, None)]:
                expected = story(commits, key_id, message_type)
                events, more = await latest(started, key_id, limit, message_type)
                assert [(event.at, *event[2:-1]) for event in events] == expected[-limit:]
                assert more == (len(expected) > limit)

    await check()
    for shard_bytes in (1, 1_000, 3_000, 15_000, 10**9):  # so that the packs are split in different ways
        monkeypatch.setattr(blocks, "_LEAST_SHARD_BYTES", shard_bytes)
        monkeypatch.setattr(packing, "_PACK_ROWS", random.randint(50, 100))
        assert await started.run(packing.pack, started.pipeline)
    await check()
    await pack_all(started)
    assert (await counts(started))[0] == 0
    await check()


@given(st.lists(st.tuples(*[st.integers(-(2**62), 2**62 - 1)] * 2), min_size=1))
def test_columns_subtract_as_their_numbers_do(pairs):
    left, right = map(columns.of, zip(*pairs, strict=True))
    stored = columns.planes(columns.less(left, right))
    assert list(columns.from_planes(stored, len(pairs))) == [first - second for first, second in pairs]


async def test_a_trace_finds_a_key_behind_many_pages_of_blocks(started, monkeypatch):
    monkeypatch.setattr(blocks, "_MOST_EVENTS", 1)
    monkeypatch.setattr(blocks, "_LEAST_SHARD_BYTES", 10**9)
    await record(started, [(START + n // 3, received(message("other" if n % 400 else "k", n))) for n in range(1_300)])
    started.now += HOUR
    await pack_all(started)
    assert await counts(started) == (0, 1_300)
    assert await names(started, "k") == ["0", "400", "800", "1200"]


async def test_keys_that_share_a_tag_are_told_apart(started):
    own = message("k", "own")
    twin = Reference(own.key[:6] + bytes([own.key[6] ^ 1]) + own.key[7:], position(START, "twin"), 0)
    await record(started, [(START, received(twin, own))])
    started.now += HOUR
    await pack_all(started)
    assert await names(started, "k") == ["own"]


@pytest.mark.parametrize(("delay", "most"), [(SECOND, 37), (HOUR, 45)], ids=["sent soon", "sent in another pack"])
async def test_a_message_takes_few_bytes(started, delay, most):
    random, commits, count = Random(0), [], 0
    for at in range(START, START + 28 * SECOND, SECOND // 50):
        messages = []
        for _ in range(random.randint(50, 550) if random.random() < 0.1 else random.randint(1, 21)):
            published = (at - random.randrange(60_000)) // 1000 * 1000
            place = position(published, str(random.randrange(10**16, 2 * 10**16)))
            messages.append(Reference(key_of(NAME, "order", str(count := count + 1)), place, published + delay))
        sent = Effects()
        sent.note(Outcome.SENT, "route", messages, "projects/p/topics/out")
        commits += [(at + random.randrange(9_000), received(*messages)), (at + delay + random.randrange(9_000), sent)]
    await record(started, commits)
    started.now += 2 * HOUR
    await pack_all(started)
    [(size,)] = await started.rows("SELECT pg_total_relation_size('event_blocks')")
    assert (await counts(started))[0] == 0
    assert size / count < most


@pytest.mark.parametrize("limit", ["_PACK_ROWS", "_PACK_BYTES", None])
async def test_rows_are_packed_once_they_are_many_or_large_or_old(started, monkeypatch, limit):
    await record(started, [(START, received(message("k", n))) for n in range(5)])
    assert await started.run(packing.due, [started.pipeline]) == {}
    assert not await started.run(packing.pack, started.pipeline)
    if limit:
        monkeypatch.setattr(packing, limit, 5)
    else:
        started.now += 15 * MINUTE
    assert await started.run(packing.pack, started.pipeline)
    assert await counts(started) == (0, 1)


async def test_nothing_is_packed_under_a_short_window_or_on_a_full_disk(started):
    async def on_a_full_disk(tx):
        tx.put_off = {}
        return await packing.pack(tx, started.pipeline)

    await record(started, [(START, received(message("k", 1)))])
    started.now += HOUR
    assert not await started.run(packing.pack, pipeline(route("no"), trace_window="30s"))
    assert not await started.run(on_a_full_disk)
    assert await counts(started) == (1, 0)


async def test_packed_events_outstay_the_window_by_a_hundredth_at_most(store):
    await store.start(pipeline(route("no"), trace_window="1000s"))
    await record(store, [(START + n * SECOND, received(message("k", n))) for n in range(100)])
    store.now += 200 * SECOND
    await pack_all(store)
    for expired in (0, 1, 35, 76, 100):
        store.now = START + (1000 + expired) * SECOND
        await store.prune()
        kept = list(map(int, await names(store, "k")))
        assert kept == list(range(100))[100 - len(kept) :]
        assert 100 - expired <= len(kept) <= 110 - expired
    assert await counts(store) == (0, 0)


async def test_a_commit_that_is_packed_during_a_trace_shows_once(started, monkeypatch):
    await record(started, [(START + n, received(message("k", n))) for n in range(6)])
    started.now += HOUR
    monkeypatch.setattr(search, "_READ_BYTES", 1)

    async def trace(tx):
        meanwhile = tx.meanwhile

        async def after_packing(work):  # by now one row has been read, and the others only located
            await pack_all(started)
            return await meanwhile(work)

        monkeypatch.setattr(tx, "meanwhile", after_packing)
        key = key_of(NAME, "", "k")
        return await history.latest(tx, NAME, key, key, 100)

    events, _ = await started.run(trace)
    assert [event.at - START for event in events] == list(range(6))
    assert await counts(started) == (0, 1)


async def test_replicas_that_pack_together_lose_and_double_nothing(started, monkeypatch):
    monkeypatch.setattr(packing, "_PACK_ROWS", 7)
    await record(started, [(START + n, received(message("k", n))) for n in range(200)])
    started.now += HOUR
    packers = asyncio.gather(*(pack_all(started) for _ in range(3)))
    while not packers.done():
        assert await names(started, "k") == list(map(str, range(200)))
    await packers
    assert await counts(started) == (0, 29)


def row_of(keys=(bytes(16),), positions=(bytes(10),), dues=(0,)):
    return encode([("sent", "", "", keys, positions, dues)])


DAMAGED = {
    "junk": b"\xc1",
    "uneven": row_of(dues=[]),
    "key": row_of(keys=[b""]),
    "position": row_of(positions=[b"short"]),
    "publish time": row_of(positions=[b"\xff" * 10]),
    "due": row_of(dues=[2**63]),
}


@pytest.mark.parametrize("stored", DAMAGED.values(), ids=DAMAGED)
async def test_a_damaged_row_is_set_aside_and_the_others_are_packed(started, stored):
    await record(started, [(START + n, received(message("k", n))) for n in range(3)])
    await started.run(lambda tx: tx.execute("UPDATE events SET entries = %s WHERE at = %s", stored, START + 1))
    assert await names(started, "k") == ["0", "2"]
    started.now += HOUR
    await pack_all(started)
    assert await names(started, "k") == ["0", "2"]
    assert [row.decoded().envelope.data for row in await started.run(rows_after, Conditions(), 0)] == [stored]


@pytest.mark.parametrize("body", ["''", "substr(body, 1, 30)", "set_byte(body, 30, get_byte(body, 30) # 1)"])
async def test_a_trace_goes_on_without_a_damaged_block(started, body):
    await record(started, [(START + n * HOUR, received(message("k", n))) for n in range(3)])
    started.now += 3 * HOUR
    await pack_all(started)
    await started.run(lambda tx: tx.execute(f"UPDATE event_blocks SET body = {body} WHERE at = {START + HOUR}"))
    assert await names(started, "k") == ["0", "2"]


async def test_deleting_a_pipeline_deletes_its_blocks_last(started):
    await record(started, [(START, received(message("k", 0))), (START + HOUR, received(message("k", 1)))])
    started.now += HOUR
    await pack_all(started)
    assert await counts(started) == (1, 1)
    assert deletion.TABLES.index("events") < deletion.TABLES.index("event_blocks")
    for table in deletion.TABLES:
        assert not await started.run(deletion.delete_some, NAME, table)
    assert await counts(started) == (0, 0)


async def test_history_from_before_blocks_is_found_and_packed(store, database_url):
    with migrating(database_url) as connection:
        upgrade_to(connection, "0005")
    with psycopg.connect(database_url) as connection:
        connection.execute(
            "INSERT INTO jorel.events (at, pipeline, key_tags, key_buckets, entries) VALUES (%s, %s, '{1}', '{1}', %s)",
            [START, NAME, row_of([key_of(NAME, "", "k")], [position(START, "old")])],
        )
    await store.start(pipeline(route("no")))
    assert await names(store, "k") == ["old"]
    store.now += HOUR
    await pack_all(store)
    assert (await counts(store), await names(store, "k")) == ((0, 1), ["old"])
