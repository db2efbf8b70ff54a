"""Finding windows by their due time, which their keys' rows only bound."""

import random
from datetime import timedelta

from jorel.core.times import to_datetime
from jorel.operations.waiting import WaitingQuery, waiting
from jorel.store.keys import scan
from tests.support.timeline import START, pipeline, published, route

MINUTE = 6_000  # ticks


async def due_between(store, first, last, limit=1000):
    span = [to_datetime(START) + timedelta(minutes=each) for each in (first, last)]
    query, found = WaitingQuery(due_after=span[0], due_before=span[1], limit=limit), []
    while True:
        page = await waiting(store.database, query)
        found += [(each.due - to_datetime(START)) // timedelta(milliseconds=10) for each in page.items]
        if not page.next:
            assert page.total == len(found)
            return found
        query.cursor = page.next


async def test_a_span_has_just_its_windows_however_they_were_put_off_and_however_many_share_a_key(store):
    both = [route("last", message_type="t", name=name, **{"continue": True}) for name in ("soon", "late")]
    await store.start(pipeline(route("last"), both[0], both[1] | {"delay": "30m"}))
    chance, dues = random.Random(1), {}
    for at in range(4):
        batch = []
        for key in chance.sample(range(60), 40):
            delay = dues.get(key, [MINUTE])[0] + chance.choice([0, MINUTE // 2, MINUTE, 5 * MINUTE])
            batch.append(published(f"{key}-{at}", at, delay, key=key, message_type="t" if key % 3 else None))
            dues[key] = [at + delay] + [at + max(delay, 30 * MINUTE)] * bool(key % 3)
        await store.receive(batch)
    every = sorted(due for each in dues.values() for due in each)
    for first, last in [(0, 99), (2, 3), (3, 7), (7, 12), (12, 30), (30, 31)]:
        expected = [due for due in every if first * MINUTE <= due < last * MINUTE]
        assert await due_between(store, first, last) == await due_between(store, first, last, limit=7) == expected


async def test_a_span_reads_no_key_that_is_due_long_before_it(store, monkeypatch):
    await store.start(pipeline(route("last")))
    await store.receive([published(minute, 0, minute * MINUTE, key=minute) for minute in range(1, 500)])
    read, decode = [], scan._decode_outlines
    monkeypatch.setattr(scan, "_decode_outlines", lambda state: read.append(state) or decode(state))
    assert await due_between(store, 400, 402) == [400 * MINUTE, 401 * MINUTE]
    assert len(read) == 3
