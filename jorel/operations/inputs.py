"""What an operator may ask for. The CLI and the API build the same models, so both refuse the same things."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from jorel.core.limits import MAX_VALUE_BYTES
from jorel.errors import JorelError
from jorel.store.db import snapshots


class NotFound(JorelError):
    pass


class Ambiguous(JorelError):
    """The request fits several things, and acting on all of them could be a surprise."""


def _without_nul(text: str) -> str:
    if "\0" in text:
        raise ValueError("it holds a NUL character")
    return text


# Measuring the length also refuses lone surrogates.
Text = Annotated[str, Field(max_length=MAX_VALUE_BYTES), AfterValidator(_without_nul)]
Name = Annotated[str, Field(min_length=1, max_length=MAX_VALUE_BYTES), AfterValidator(_without_nul)]
Snapshot = Annotated[str, Field(pattern=snapshots.PATTERN, max_length=50_000)]


class Input(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class Scope(Input):
    pipeline: Name | None = None
    """Only this pipeline."""


class RouteScope(Scope):
    route: Text | None = None
    """Only this route."""


class RouteName(Scope):
    route: Name


class KeyName(Scope):
    id: Name
    """The aggregation-id."""
    type: Text | None = None
    """The message-type. An empty one means messages that have none."""


class KeyNames(Scope):
    ids: Annotated[list[Name], Field(min_length=1)]
    """The aggregation-ids."""
    type: Text | None = None
    """The message-type of them all. An empty one means messages that have none."""

    def each(self) -> list[KeyName]:
        return [KeyName(pipeline=self.pipeline, id=each, type=self.type) for each in dict.fromkeys(self.ids)]


def first_problem(errors: Sequence[Mapping[str, Any]]) -> str:
    """One line for a validation error, without the value, which may be huge or unprintable."""
    field = ".".join(ascii(part).strip("'")[:40] for part in errors[0]["loc"])
    return f"{field}: " * bool(field) + str(errors[0]["msg"]).removeprefix("Value error, ")
