"""What is waiting: outputs, soonest first, and then open windows or their members."""

import time
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from datetime import datetime
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field

from jorel.core.envelope import Envelope
from jorel.core.key_state import REPEATS, Member, Queue
from jorel.core.message import AGGREGATION_ID
from jorel.core.selection import Selector
from jorel.core.times import to_datetime
from jorel.operations import scan
from jorel.operations.key_ids import key_fields
from jorel.operations.scan import Part, Scan
from jorel.operations.selector import Cursor, Selecting
from jorel.operations.views import KeyedView, View, body_of
from jorel.store.db.connections import Database, Transaction
from jorel.store.keys import listing as keys
from jorel.store.keys import scan as key_scan
from jorel.store.outbox import listing as outbox
from jorel.store.outbox import scan as outbox_scan
from jorel.store.outbox.in_flight import leased_among
from jorel.store.stored import SCAN_BYTES, SCAN_ROWS, Stored, StoredMember, StoredOutput, as_cursor, place_in
from jorel.threads import in_thread


class Listing(Selecting):
    only: Literal["outputs", "windows"] | None = None

    def parts(self, windows: Part) -> list[Part]:
        return [Part.OUTPUTS] * (self.only != "windows") + [windows] * (self.only != "outputs")


class WaitingQuery(Listing):
    bodies: bool = False
    """With each message's body. As with `where` or a time, a window's members are then listed singly."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Cursor | None = None
    """The `next` of the page before."""

    @property
    def lists_members(self) -> bool:
        return self.picks_messages or self.bodies


class Waiting(KeyedView):
    """An output, a member of a window, or an open window, which is described by its first message."""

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
    """How many a window holds. One for an output or a member."""
    message_id: str | None
    publish_time: datetime | None
    attributes: dict[str, str]
    size: int
    ordering_key: str = ""
    data: str | None = None
    """With `bodies`: the body as text, with an escape for each byte that is not UTF-8."""
    data_base64: str | None = None
    """With `bodies`: the exact body."""


class WaitingPage(View):
    items: list[Waiting]
    next: str | None
    """The cursor for the next page, or None at the end. Only with `where` can a page of several be empty."""
    total: int | None = None
    """How many items all the pages hold. None with `where`, since only a count can tell."""
    unevaluated: int = 0
    """Messages in this page's stretch that `where` could not be evaluated on, which are not listed."""


class Exported(NamedTuple):
    lines: bytes
    messages: int
    unevaluated: int
    looked_at: int


class _Step(NamedTuple):
    cursor: str
    item: Stored | Waiting | None = None
    is_unevaluated: bool = False


async def waiting(database: Database, query: WaitingQuery, *, with_total: bool = True) -> WaitingPage:
    """It reads one item more than the page takes, so that no `next` leads to an empty page."""
    selector = await database.run(query.selector)
    found: list[Stored | Waiting] = []
    page, size, deadline = WaitingPage(items=[], next=query.cursor), 0, time.monotonic() + scan.CALL_SECONDS
    rows = SCAN_ROWS if query.where else query.limit + 1
    async with aclosing(_steps(Scan(database, selector, rows=rows), query)) as steps:
        async for cursor, item, is_unevaluated in steps:
            if item and (len(found) == query.limit or size >= SCAN_BYTES):
                break
            page.next, page.unevaluated = cursor, page.unevaluated + is_unevaluated
            if item:
                found.append(item)
                size += len(item.message.data) if isinstance(item, Stored) else 0
            elif query.where and not is_unevaluated and time.monotonic() > deadline:
                break
        else:
            page.next = None
    page.items = await _views(database, found, query.bodies)
    if with_total and not query.where:
        page.total = await database.run(_total, selector, query) if page.next or query.cursor else len(found)
    return page


async def export(database: Database, query: Listing) -> AsyncGenerator[Exported]:
    """Every selected message with its body, as lines of JSON. Members come by key, which needs no sorting."""

    def lines(items: list[Waiting]) -> bytes:
        return "".join([f"{each.model_dump_json()}\n" for each in items]).encode()

    selector = await database.run(query.selector)
    yield Exported(b"", 0, 0, 0)  # the request is good, so an answer can begin
    async with aclosing(Scan(database, selector).pages(query.parts(Part.MEMBERS), None)) as pages:
        async for page in pages:
            items = await _views(database, [stored for stored, _ in page.selected], with_body=True)
            yield Exported(await in_thread(partial(lines, items)), len(items), page.unevaluated, page.looked_at)


async def _steps(scanning: Scan, query: WaitingQuery) -> AsyncGenerator[_Step]:
    parts, cursor = query.parts(Part.WINDOWS), query.cursor or ""
    if cursor.startswith(Part.WINDOWS) and query.only == "outputs":
        return
    whole_windows = not query.lists_members and Part.WINDOWS in parts
    in_windows = whole_windows and cursor.startswith(Part.WINDOWS)
    if not in_windows:
        async for page in scanning.pages(parts[:-1] if whole_windows else parts, cursor):
            for stored, (is_selected, _) in page.found:
                yield _Step(page.part + stored.place.hex(), stored if is_selected else None, not is_selected)
            yield _Step(page.cursor)
    if whole_windows:
        after = bytes.fromhex(cursor[1:]) if in_windows else b""
        start = place_in(after)
        async for places in scanning.window_places(after):
            listed = await scanning.database.run(keys.queues_of, list({place.key for place in places}))
            by_name = {(each.key, each.queue.number): each for each in listed}
            for place in places:
                if place > start and (window := by_name.get((place.key, place.number))):
                    yield _Step(Part.WINDOWS + as_cursor(place).hex(), _window(window))


async def _total(tx: Transaction, selector: Selector, query: WaitingQuery) -> int:
    outputs = 0 if query.only == "windows" else await outbox_scan.count(tx, selector)
    return outputs + (0 if query.only == "outputs" else await key_scan.count(tx, selector, members=query.lists_members))


async def _views(database: Database, found: Sequence[Stored | Waiting], with_body: bool) -> list[Waiting]:
    def view(each: Stored | Waiting) -> Waiting:
        if isinstance(each, StoredOutput):
            about = str(each.lane.destination), each.due or 0, each.place in leased, each.message
            return _output(outbox.ListedOutput(each.pipeline, each.route, *about), with_body)
        if isinstance(each, StoredMember):
            shown = _in_window(each.pipeline, each.at.key, each.queue, each.member)
            return Waiting(**shown, messages=1, size=len(each.message.data), **body_of(each.message, with_body))
        assert isinstance(each, Waiting)
        return each

    outputs = [each.name for each in found if isinstance(each, StoredOutput)]
    leased = await database.run(leased_among, outputs) if outputs else set()
    return await in_thread(lambda: list(map(view, found)))


async def of_keys(tx: Transaction, first: bytes, last: bytes, limit: int) -> tuple[list[Waiting], bool]:
    """What waits for a range of keys, and whether there is more."""
    outputs, more = await outbox.of_keys(tx, first, last, limit)
    windows = await _windows(tx, await keys.with_windows_between(tx, first, last, limit))
    return [*map(_output, outputs), *windows], bool(more)


def _output(output: outbox.ListedOutput, with_body: bool = False) -> Waiting:
    return Waiting(
        state="in-flight" if output.leased else "waiting",
        pipeline=output.pipeline,
        route=output.route,
        topic=output.destination,
        due=to_datetime(output.due),
        messages=1,
        size=len(output.message.data),
        **_described(output.pipeline, output.message.key, output.message),
        **body_of(output.message, with_body),
    )


async def _windows(tx: Transaction, found: list[bytes]) -> list[Waiting]:
    windows = map(_window, await keys.queues_of(tx, found))
    return sorted(windows, key=lambda window: (window.due is None, window.due))


def _window(listed: keys.ListedQueue) -> Waiting:
    key, pipeline, queue, first = listed
    return Waiting(
        **_in_window(pipeline, key, queue, first),
        messages=len(queue.members) + queue.stored,
        size=queue.stored_bytes + sum(len(member.message.data) for member in queue.members),
    )


def _in_window(pipeline: str, key: bytes, queue: Queue, member: Member | None) -> dict[str, Any]:
    described = _described(pipeline, key, member.message if member else None)
    if key_text := (queue.window and queue.window.key_text) or (member and (member.summary_of or member).key_text):
        described["aggregation_id"] = key_text
    return described | {
        "state": "repeating" if queue.grouping == REPEATS else "in-window",
        "pipeline": pipeline,
        "route": queue.route,
        "topic": None,
        "due": None if queue.wake is None else to_datetime(queue.wake),
    }


def _described(pipeline: str, key: bytes | None, message: Envelope | None) -> dict[str, Any]:
    attributes = message.attributes if message else {}
    return {
        "aggregation_id": attributes.get(AGGREGATION_ID),
        **key_fields(pipeline, key, attributes),
        "message_id": (message and message.message_id) or None,
        "publish_time": to_datetime(message.publish_time) if message and message.publish_time else None,
        "attributes": attributes,
        "ordering_key": message.ordering_key if message else "",
    }
