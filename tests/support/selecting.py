"""What the tests of selectors share."""

import json
from collections import Counter

from jorel.core.times import format_instant
from jorel.store.db.codec import decode_state
from tests.support.timeline import START, TICK, published

ALICE = "data.who == 'alice'"


def sent_by(who, name, at=0, delay=100, key="k", **named):
    return published(name, at, delay, key, data=json.dumps({"who": who, "n": name}).encode(), **named)


def tick(number):
    return format_instant(START + number * TICK)


async def to_the_end(call, path, **fields):
    """The sum of the answers' numbers."""
    total, cursor = Counter(), {}
    while True:
        answer = await call(path, **fields, **cursor)
        total.update({name: value for name, value in answer.items() if type(value) is int})
        if not answer.get("next"):
            return total
        cursor = {"cursor": answer["next"]}


async def assert_exact_tallies(store, api):
    queues = [queue for (state,) in await store.rows("SELECT state FROM keys") for queue in decode_state(state).queues]
    [(outputs, parked, members, letters)] = await store.rows(
        """
        SELECT count(*), count(*) FILTER (WHERE get_byte(sort_key, 0) >= 64), (SELECT count(*) FROM members),
            (SELECT count(*) FROM dead_letters) FROM outbox
        """
    )
    assert members == sum(queue.stored for queue in queues)
    routes = (await api.get("status"))["routes"]
    told = [
        sum(each[name] for each in routes) for name in ("waiting", "limited", "windows", "in_windows", "dead_letters")
    ]
    assert told == [outputs, parked, len(queues), members + sum(len(queue.members) for queue in queues), letters]
