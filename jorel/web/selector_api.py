"""The operations on selected messages, and on several keys. Each but the export stops in time, and gives a cursor."""

import json
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import Field

from jorel.operations import bulk, controls, waiting
from jorel.operations.inputs import KeyNames, Name
from jorel.operations.scan import last_of
from jorel.operations.views import View
from jorel.store.db.connections import Database
from jorel.store.taking import Verb

_MOST_IDS = 100


class SomeKeys(KeyNames):
    ids: Annotated[list[Name], Field(min_length=1, max_length=_MOST_IDS)]
    """The aggregation-ids."""


class CancelledKeys(View):
    items: list[controls.Cancelled]


class FlushedKeys(View):
    items: list[controls.Flushed]


class JsonLines(StreamingResponse):
    media_type = "application/x-ndjson"


def add_selecting(router: APIRouter, database: Database) -> None:
    @router.post("/cancel-keys")
    async def cancel_keys(keys: SomeKeys) -> CancelledKeys:
        """Drops the waiting messages of several keys."""
        return CancelledKeys(items=await controls.cancel_each(database, keys))

    @router.post("/flush-keys")
    async def flush_keys(keys: SomeKeys) -> FlushedKeys:
        """Sends the waiting messages of several keys now."""
        return FlushedKeys(items=await controls.flush_each(database, keys))

    @router.get("/waiting/count")
    async def count_waiting(query: Annotated[bulk.Counting, Query()]) -> bulk.Counted:
        """How many messages a cancel or a flush with this selector would take."""
        return await last_of(bulk.count(database, query), in_one_call=True)

    @router.post("/waiting/cancel")
    async def cancel_selected(order: bulk.Order) -> bulk.Swept:
        """Drops the selected messages, and leaves the others of their keys."""
        return await last_of(bulk.sweep(database, order, Verb.CANCEL), in_one_call=True)

    @router.post("/waiting/flush")
    async def flush_selected(order: bulk.Order) -> bulk.Swept:
        """Sends the selected outputs now, and fires the windows of the selected members."""
        return await last_of(bulk.sweep(database, order, Verb.FLUSH), in_one_call=True)

    @router.get("/erase/count")
    async def count_erase(query: Annotated[bulk.Counting, Query()]) -> bulk.Counted:
        """How many messages an erase with this selector would take."""
        return await last_of(bulk.count(database, query, Verb.ERASE), in_one_call=True)

    @router.post("/erase")
    async def erase(order: bulk.Order) -> bulk.Swept:
        """Removes the selected messages wherever they are stored, and their keys' history."""
        return await last_of(bulk.sweep(database, order, Verb.ERASE), in_one_call=True)

    @router.get("/waiting/export", responses={200: {"content": {JsonLines.media_type: {}}}}, response_model=None)
    async def export_waiting(query: Annotated[waiting.Listing, Query()]) -> JsonLines:
        """The selected messages with their bodies, one on a line. A last line with `end` shows that none is missing."""
        parts = waiting.export(database, query)
        await anext(parts)  # a mistake in the request still gets its status

        async def lines() -> AsyncIterator[bytes]:
            count = unevaluated = 0
            async with aclosing(parts):
                async for part in parts:
                    count, unevaluated = count + part.messages, unevaluated + part.unevaluated
                    yield part.lines
            yield json.dumps({"end": True, "count": count, "unevaluated": unevaluated}).encode() + b"\n"

        return JsonLines(lines())
