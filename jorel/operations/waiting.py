"""What is waiting: outputs, soonest first, and then open windows."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import Field

from jorel.core.envelope import Envelope
from jorel.core.key_state import REPEATS
from jorel.core.message import AGGREGATION_ID
from jorel.core.times import to_datetime
from jorel.operations.inputs import RouteScope
from jorel.operations.key_ids import key_fields
from jorel.operations.names import pipelines_of
from jorel.operations.views import KeyedView, View
from jorel.store import stats
from jorel.store.db.connections import Database, Transaction
from jorel.store.keys import listing as keys
from jorel.store.outbox import listing as outbox
from jorel.store.stats import Gauge

_OUTPUTS, _WINDOWS = "o", "w"  # what a cursor starts with


class WaitingQuery(RouteScope):
    only: Literal["outputs", "windows"] | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[str, Field(pattern=r"^[ow]([0-9a-f]{2})*$", max_length=2200)] | None = None
    """The `next` of the page before."""


class Waiting(KeyedView):
    """An output, or an open window, which is described by its first message."""

    state: Literal["waiting", "in-flight", "in-window", "repeating"]
    pipeline: str
    route: str
    topic: str | None
    """None for a window."""
    due: datetime | None
    """A repeat's next tick. None for a window that only a count or a flush fires."""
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
        outputs, last = await outbox.soonest(tx, names, query.route, after, query.limit)
        items += map(_output, outputs)
        if last:
            return WaitingPage(items=items, next=_OUTPUTS + last.hex())
        after = b""
    if query.only == "outputs" or not await stats.gauge(tx, Gauge.WINDOWS, names, query.route):
        return WaitingPage(items=items, next=None)
    if len(items) == query.limit:
        return WaitingPage(items=items, next=_WINDOWS)
    found, last = await keys.with_windows(tx, names, query.route, after, query.limit - len(items))
    items += [each for each in await _windows(tx, found) if query.route in (None, each.route)]
    return WaitingPage(items=items, next=_WINDOWS + last.hex() if last else None)


async def of_keys(tx: Transaction, first: bytes, last: bytes, limit: int) -> tuple[list[Waiting], bool]:
    """What waits for a range of keys, and whether there is more."""
    outputs, more = await outbox.of_keys(tx, first, last, limit)
    windows = await _windows(tx, await keys.with_windows_between(tx, first, last, limit))
    return [*map(_output, outputs), *windows], bool(more)


def _output(output: outbox.ListedOutput) -> Waiting:
    return Waiting(
        state="in-flight" if output.leased else "waiting",
        pipeline=output.pipeline,
        route=output.route,
        topic=output.destination,
        due=to_datetime(output.due),
        messages=1,
        size=len(output.message.data),
        **_described(output.pipeline, output.message.key, output.message),
    )


async def _windows(tx: Transaction, found: list[bytes]) -> list[Waiting]:
    windows = map(_window, await keys.queues_of(tx, found))
    return sorted(windows, key=lambda window: (window.due is None, window.due))


def _window(listed: keys.ListedQueue) -> Waiting:
    key, pipeline, queue, first = listed
    described = _described(pipeline, key, first.message if first else None)
    if key_text := (queue.window and queue.window.key_text) or (first and (first.summary_of or first).key_text):
        described["aggregation_id"] = key_text
    return Waiting(
        state="repeating" if queue.grouping == REPEATS else "in-window",
        pipeline=pipeline,
        route=queue.route,
        topic=None,
        due=None if queue.wake is None else to_datetime(queue.wake),
        messages=len(queue.members) + queue.stored,
        size=queue.stored_bytes + sum(len(member.message.data) for member in queue.members),
        **described,
    )


def _described(pipeline: str, key: bytes | None, message: Envelope | None) -> dict[str, Any]:
    attributes = message.attributes if message else {}
    return {
        "aggregation_id": attributes.get(AGGREGATION_ID),
        **key_fields(pipeline, key, attributes),
        "message_id": (message and message.message_id) or None,
        "publish_time": to_datetime(message.publish_time) if message and message.publish_time else None,
        "attributes": attributes,
    }
