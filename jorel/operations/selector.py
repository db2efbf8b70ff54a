"""The one selector, as the CLI and the API take it."""

from functools import lru_cache
from typing import Annotated

from pydantic import AfterValidator, AwareDatetime, Field

from jorel.core.selection import LAST_TIME, Condition, Selector, without_literals
from jorel.core.times import format_instant, from_datetime
from jorel.operations.inputs import Name, RouteScope
from jorel.operations.names import pipelines_of
from jorel.store.db.connections import Transaction

CURSOR_LENGTH = 20_000


_compiled = lru_cache(maxsize=32)(Condition)


def _compiles(source: str) -> str:
    _compiled(source)
    return source


Cursor = Annotated[str, Field(pattern=r"^[a-z]([0-9a-f]{2})*$", max_length=CURSOR_LENGTH)]


class Selecting(RouteScope):
    """Selects the messages that meet every condition given."""

    where: Annotated[Name, AfterValidator(_compiles)] | None = None
    """CEL, as in a step. A message that it cannot be evaluated on is not selected."""
    due_after: AwareDatetime | None = None
    """Due then or later. A member is due when its window is, and a dead letter goes by when it became one."""
    due_before: AwareDatetime | None = None
    """Due before then."""

    @property
    def is_timed(self) -> bool:
        return bool(self.due_after or self.due_before)

    @property
    def picks_messages(self) -> bool:
        """Whether it says more than a route and a pipeline."""
        return bool(self.where) or self.is_timed

    def span(self) -> tuple[int, int]:
        start = from_datetime(self.due_after) if self.due_after else 0
        end = from_datetime(self.due_before) if self.due_before else LAST_TIME
        return min(max(start, 0), LAST_TIME), min(max(end, 0), LAST_TIME)

    def for_audit(self) -> str:
        start, end = map(format_instant, self.span())
        parts = [f"where {without_literals(self.where)}"] if self.where else []
        parts += [f"due after {start}"] * bool(self.due_after) + [f"due before {end}"] * bool(self.due_before)
        return ", ".join(parts)

    async def selector(self, tx: Transaction) -> Selector:
        where = _compiled(self.where) if self.where else None
        return Selector(await pipelines_of(tx, self), self.route, where, *self.span(), self.is_timed)
