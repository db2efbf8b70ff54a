"""What is waiting: outputs, soonest first, and then open windows."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from jorel.admin import tallies
from jorel.admin.inputs import RouteScope
from jorel.admin.key_ids import key_fields
from jorel.admin.names import pipelines_of
from jorel.admin.views import KeyedView, View
from jorel.core.message import AGGREGATION_ID, Message
from jorel.core.times import to_datetime
from jorel.core.windows.model import Member, Queue
from jorel.store import steer
from jorel.store.arrays import byteas
from jorel.store.codec import decode_member, decode_message
from jorel.store.database import Database, Transaction
from jorel.store.keys import read_state
from jorel.store.ledger import Gauge

_PAGE_BYTES = 8_000_000
_MEMBER_BYTES = 80_000  # a larger member is not read just to name its window
_OUTPUTS, _WINDOWS = "o", "w"  # what a cursor starts with


class WaitingQuery(RouteScope):
    only: Literal["outputs", "windows"] | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[str, Field(pattern=r"^[ow]([0-9a-f]{2})*$", max_length=2200)] | None = None
    """The `next` of the page before."""


class Waiting(KeyedView):
    """An output, or an open window, which is described by its first message."""

    state: Literal["waiting", "in-flight", "in-window"]
    pipeline: str
    route: str
    topic: str | None
    """None for a window."""
    due: datetime | None
    """None for a window that only a count or a flush fires."""
    aggregation_id: str | None
    """The attribute, or the value of a window's own key."""
    messages: int
    """How many a window holds. One for an output."""
    message_id: str | None
    publish_time: datetime | None
    attributes: dict[str, str]
    size: int


class WaitingPage(View):
    items: list[Waiting]
    next: str | None
    """The cursor for the next page, or None at the end. A page before the end can be short, or even empty."""


async def waiting(database: Database, query: WaitingQuery) -> WaitingPage:
    return await database.run(_page, query)


async def _page(tx: Transaction, query: WaitingQuery) -> WaitingPage:
    names = await pipelines_of(tx, query)
    cursor = query.cursor or (_WINDOWS if query.only == "windows" else _OUTPUTS)
    after = bytes.fromhex(cursor[1:])
    items: list[Waiting] = []
    if cursor[0] == _OUTPUTS:
        items, last = await _outputs(
            tx,
            """
            SELECT head.* FROM lanes, LATERAL (
                SELECT lane, place, octet_length(message) AS size FROM outbox
                WHERE lane = lanes.id AND place > %(after)s ORDER BY place LIMIT %(limit)s + 1
            ) head
            WHERE pipeline = ANY (%(names)s) AND route = coalesce(%(route)s, route)
            """,
            {"after": after, "names": names, "route": query.route, "limit": query.limit},
        )
        if last:
            return WaitingPage(items=items, next=_OUTPUTS + last.hex())
        after = b""
    if query.only == "outputs" or not await tallies.gauge(tx, Gauge.WINDOWS, names, query.route):
        return WaitingPage(items=items, next=None)
    if len(items) == query.limit:
        return WaitingPage(items=items, next=_WINDOWS)
    found, last = await steer.keys_with_windows(tx, names, query.route, after, query.limit - len(items))
    items += [each for each in await _windows(tx, found) if query.route in (None, each.route)]
    return WaitingPage(items=items, next=_WINDOWS + last.hex() if last else None)


async def of_keys(tx: Transaction, first: bytes, last: bytes, limit: int) -> tuple[list[Waiting], bool]:
    """What waits for a range of keys, and whether there is more."""
    bounds = {"first": first, "last": last, "limit": limit}
    outputs, more = await _outputs(
        tx,
        """
        SELECT lane, place, octet_length(message) AS size FROM outbox WHERE key BETWEEN %(first)s AND %(last)s
        ORDER BY key LIMIT %(limit)s + 1
        """,
        bounds,
    )
    rows = await tx.rows(
        "SELECT key FROM keys WHERE key BETWEEN %(first)s AND %(last)s AND idle_since IS NULL LIMIT %(limit)s", **bounds
    )
    return outputs + await _windows(tx, [key for (key,) in rows]), bool(more)


async def _outputs(tx: Transaction, candidates: str, parameters: dict[str, Any]) -> tuple[list[Waiting], bytes | None]:
    """The first of the candidates, cut by bytes as well as by count, and the last one's place if more follow."""
    rows = await tx.rows(
        f"""
        WITH page AS MATERIALIZED (
            SELECT lane, place, count(*) OVER () AS found, sum(size) OVER (ORDER BY place) - size AS before
            FROM ({candidates}) candidate ORDER BY place LIMIT %(limit)s
        )
        SELECT page.place, found, output.* FROM page, LATERAL (
            SELECT pipeline, route, topic, due, message, {steer.LEASED} FROM outbox JOIN lanes ON lanes.id = page.lane
            WHERE outbox.lane = page.lane AND outbox.place = page.place OFFSET 0
        ) output
        WHERE before < {_PAGE_BYTES} ORDER BY page.place
        """,
        **parameters,
    )
    items = [
        Waiting(
            state="in-flight" if leased else "waiting",
            pipeline=pipeline,
            route=route,
            topic=topic,
            due=to_datetime(due),
            messages=1,
            size=len((message := decode_message(stored)).data),
            **_described(pipeline, message.key, message),
        )
        for _, _, pipeline, route, topic, due, stored, leased in rows
    ]
    return items, rows[-1][0] if rows and rows[0][1] > len(rows) else None


async def _windows(tx: Transaction, keys: list[bytes]) -> list[Waiting]:
    rows = await tx.rows(
        f"""
        SELECT key, pipeline, state, newest, takeovers, (
            SELECT CASE WHEN octet_length(member) < {_MEMBER_BYTES} THEN member END FROM members
            WHERE key = keys.key ORDER BY queue, rank, arrival LIMIT 1
        )
        FROM keys WHERE key = ANY ((SELECT %s)::bytea[])
        """,
        byteas(keys),
    )
    windows = [
        _window(key, pipeline, queue, queue.members[0] if queue.members else stored and decode_member(stored))
        for key, pipeline, *state, stored in rows
        for queue in read_state(*state).queues
    ]
    return sorted(windows, key=lambda window: (window.due is None, window.due))


def _window(key: bytes, pipeline: str, queue: Queue, first: Member | None) -> Waiting:
    described = _described(pipeline, key, first.message if first else Message(b""))
    if label := (queue.head and queue.head.label) or (first and (first.pane or first).label):
        described["aggregation_id"] = label
    return Waiting(
        state="in-window",
        pipeline=pipeline,
        route=queue.route,
        topic=None,
        due=None if queue.wake is None else to_datetime(queue.wake),
        messages=len(queue.members) + queue.stored,
        size=queue.stored_bytes + sum(len(member.message.data) for member in queue.members),
        **described,
    )


def _described(pipeline: str, key: bytes | None, message: Message) -> dict[str, Any]:
    return {
        "aggregation_id": message.attributes.get(AGGREGATION_ID),
        **key_fields(pipeline, key, message.attributes),
        "message_id": message.message_id or None,
        "publish_time": to_datetime(message.publish_time) if message.publish_time else None,
        "attributes": message.attributes,
    }
