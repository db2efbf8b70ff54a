"""Who did what. An action is recorded in the transactions that do it, so neither can exist without the other."""

import getpass
import os
import secrets
from collections.abc import Iterable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated

from pydantic import Field

from jorel.core.effects import Counted, Effects, Outcome
from jorel.core.times import to_datetime
from jorel.operations.inputs import Name, Scope
from jorel.operations.key_ids import key_named
from jorel.operations.names import pipelines_in
from jorel.operations.views import View
from jorel.store import audit, history
from jorel.store.db.connections import Database, Transaction

token_name: ContextVar[str | None] = ContextVar("token_name", default=None)  # of the request being served


@dataclass
class Action:
    """One thing that an operator asked for. Nothing in it may come from a message, or be a value to look for in one."""

    name: str
    pipeline: str | None = None
    route: str | None = None
    target: str = ""
    keys: Sequence[bytes] = ()
    _id: int = field(default_factory=lambda: secrets.randbits(63))
    _who: str | None = field(default_factory=token_name.get)

    async def record(self, tx: Transaction, count: int) -> None:
        """Each of its transactions calls this, with how many things it changed."""
        about = await self.who(tx), self.name, self.pipeline, self.route, self.target
        audit.add(tx, audit.AuditRow(self._id, tx.now, *about, count), self.keys)

    async def signature(self, tx: Transaction) -> str:
        """What a key's timeline says of it."""
        return f"{self.name} by {await self.who(tx)}"

    async def tell_keys(self, tx: Transaction, pipeline: str, messages: Iterable[Counted]) -> None:
        """For an action that leaves no mark of its own. It is no control message, so it is not counted as one."""
        effects = Effects()
        effects.note(Outcome.CONTROL, "", messages, await self.signature(tx))
        history.add(tx, pipeline, effects)

    async def who(self, tx: Transaction) -> str:
        self._who = self._who or f"{_system_user()} as {await audit.database_role(tx)}"
        return self._who


def _system_user() -> str:
    try:
        return getpass.getuser()
    except OSError:  # a container may run under a number that has no name
        return f"uid {os.getuid()}"


class AuditQuery(Scope):
    id: Name | None = None
    """Only actions that named this aggregation-id."""
    limit: Annotated[int, Field(ge=1, le=1000)] = 100
    cursor: Annotated[str, Field(pattern=r"^[0-7][0-9a-f]{15}[0-7][0-9a-f]{15}$")] | None = None
    """The `next` of the page before."""


class AuditEntry(View):
    at: datetime
    who: str
    """A token's name, or else the system user and the database role."""
    action: str
    pipeline: str | None
    """None if it reached every pipeline, as `route` is for every route."""
    route: str | None
    target: str
    """What it was aimed at, without any id or value that a message could hold."""
    count: int
    """How many messages, windows, routes or pipelines it changed."""


class AuditPage(View):
    items: list[AuditEntry]
    """Newest first."""
    next: str | None


async def page(database: Database, query: AuditQuery) -> AuditPage:
    async def read(tx: Transaction) -> list[audit.AuditRow]:
        cursor = query.cursor or 2 * f"{2**63 - 1:x}"
        # A pipeline that has been deleted is no mistake here.
        names = [query.pipeline] if query.pipeline else await pipelines_in(tx, None)
        keys = None if query.id is None else [key_named(name, "", query.id) for name in names]
        return await audit.latest(
            tx, (int(cursor[:16], 16), int(cursor[16:], 16)), query.limit + 1, query.pipeline, keys
        )

    found = await database.run(read)
    rows = found[: query.limit]
    more = f"{rows[-1].at:016x}{rows[-1].id:016x}" if len(found) > len(rows) else None
    return AuditPage(items=list(map(entry_of, rows)), next=more)


def entry_of(row: audit.AuditRow) -> AuditEntry:
    return AuditEntry.model_validate(row._asdict() | {"at": to_datetime(row.at), "count": row.amount})
