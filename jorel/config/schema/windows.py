"""The settings of a window step."""

from typing import Annotated, Any, Literal, Self

from pydantic import PositiveInt, TypeAdapter, ValidationInfo, WithJsonSchema, field_validator, model_validator

from jorel.config.schema.expressions import Key, Number, Time, Until, check_until_limit
from jorel.config.schema.plugins import ReducerPluginSpec
from jorel.config.schema.schedules import Zone
from jorel.config.schema.values import SCALAR, Duration, OneOf, Period, Section, Size, nearest

Format = Literal["pubsub", "json"]

_SIMPLE_REDUCERS = ["collect", "first", "last", "count"]
_ONLY_FOR = {
    "size": ("count", "periodic", "fixed", "session"),
    "timezone": ("periodic", "fixed"),
    "time": ("fixed",),
    "allowed_lateness": ("fixed",),
    "max_wait": ("debounce",),
    "max_count": ("debounce",),
    "max_bytes": ("debounce",),
}


class Computed(OneOf):
    sum: Number | None = None
    min: Number | None = None
    max: Number | None = None
    plugin: ReducerPluginSpec | None = None


class WindowSpec(Section):
    type: Literal["global", "count", "periodic", "fixed", "session", "debounce"]
    """Where one window ends and the next begins."""
    size: Annotated[int | None, WithJsonSchema(SCALAR)] = None
    """A number of messages for count, a length of time for periodic and fixed, and the gap for session."""
    timezone: Zone | None = None
    """Aligns a periodic or fixed window to this zone's clock, so that a day is the local day."""
    key: Key | None = None
    """CEL. Defaults to the message's own key."""
    time: Time | None = None
    """CEL for a fixed window's event time. Defaults to the publish time."""
    allowed_lateness: Duration | None = None
    """How long after a fixed window's end a message for it may still be published."""
    trigger_every: PositiveInt | None = None
    """Fires after this many messages, without ending the window."""
    trigger_periodically: Period | None = None
    """Fires this often while messages come, without ending the window."""
    reducer: Literal["collect", "first", "last", "count"] | Computed = "collect"
    """What the window emits."""
    format: Format = "pubsub"
    """How collect lists its members: in Pub/Sub's REST form, or as their JSON bodies."""
    until: Until | None = None
    """CEL over `members`, each with data and attributes. It fires a collecting window as soon as it holds."""
    on_trigger: Literal["reset", "keep"] | None = None
    """Whether the accumulator starts again after a trigger. Defaults to reset."""
    max_wait: Period | None = None
    max_count: PositiveInt | None = None
    max_bytes: Size | None = None

    @field_validator("size", mode="before")
    @classmethod
    def _in_the_types_unit(cls, size: Any, info: ValidationInfo) -> Any:
        return TypeAdapter(PositiveInt if info.data.get("type") == "count" else Period).validate_python(size)

    @field_validator("reducer", mode="wrap")
    @classmethod
    def _one_error_not_one_a_form(cls, reducer: Any, _: Any, info: ValidationInfo) -> Any:
        if isinstance(reducer, dict):
            return Computed.model_validate(reducer, context=info.context)
        if reducer in Computed.model_fields if isinstance(reducer, str) else False:
            raise ValueError(f"{reducer} needs a value: write {{{reducer}: ...}}")
        if reducer not in _SIMPLE_REDUCERS:
            raise ValueError(
                f"{reducer!r} is not a reducer: {nearest(str(reducer), [*_SIMPLE_REDUCERS, *Computed.model_fields])}"
            )
        return str(reducer)

    @field_validator(*_ONLY_FOR, "format", "until")
    @classmethod
    def _has_an_effect(cls, value: Any, info: ValidationInfo) -> Any:
        if info.field_name in ("format", "until"):
            if info.data.get("reducer", "collect") != "collect":
                raise ValueError("has an effect only with `reducer: collect`")
        elif "type" in info.data and info.data["type"] not in _ONLY_FOR[str(info.field_name)]:
            raise ValueError(f"has no effect with `type: {info.data['type']}`")
        return value

    @model_validator(mode="after")
    def _is_complete(self) -> Self:
        if self.size is None and self.type in _ONLY_FOR["size"]:
            raise ValueError(f"a {self.type} window needs a size")
        if self.time and self.allowed_lateness is None:
            raise ValueError("with time, allowed-lateness is required, such as 0s or 5m")
        if self.until and self.on_trigger == "keep":
            raise ValueError("until cannot go with `on-trigger: keep`, since it would hold for every later member")
        check_until_limit(self.until, "max-count", self.max_count)
        check_until_limit(self.until, "size", self.size if self.type == "count" else None)
        return self
