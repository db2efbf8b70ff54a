"""The `tests` section: what to publish, and what must come out."""

import json
import re
from dataclasses import dataclass
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, PlainValidator, WithJsonSchema, model_validator

from jorel.config.reading.document import Bare
from jorel.config.schema.values import Duration, PipelineName, Section, Subscription, Text, Topic, duration_of
from jorel.core.limits import flaw
from jorel.core.message import Message
from jorel.core.times import format_duration

_JSON_SCALAR = re.compile(r"true|false|null|-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?", re.ASCII)


@dataclass(frozen=True)
class Data:
    body: bytes
    is_json: bool = False


def _data(value: Any) -> Data:
    if value is None:
        raise ValueError('has no value: write "" for an empty body')
    if isinstance(value, str) and not _is_json_scalar(value):
        return Data(value.encode())
    return Data(_as_json(value).encode(), is_json=True)


def _is_json_scalar(value: str) -> bool:
    return isinstance(value, Bare) and bool(_JSON_SCALAR.fullmatch(value))


def _as_json(value: Any) -> str:
    """Numbers stay as they were typed, which a round trip through floats would not ensure."""
    if isinstance(value, dict):
        pairs = (f"{json.dumps(name, ensure_ascii=False)}:{_as_json(each)}" for name, each in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(_as_json, value)) + "]"
    return str(value) if _is_json_scalar(value) else json.dumps(value, ensure_ascii=False)


Body = Annotated[Data, PlainValidator(_data), WithJsonSchema({})]


@dataclass(frozen=True)
class Span:
    """Both ends are in it."""

    first: int
    last: int

    def __str__(self) -> str:
        first, last = format_duration(self.first), format_duration(self.last)
        return first if self.first == self.last else f"[{first}, {last}]"


def _span(value: Any) -> Span:
    ends = value if isinstance(value, list) else [value, value]
    if len(ends) != 2:
        raise ValueError("must be one time, or the two ends of a range such as [5s, 10s]")
    span = Span(*map(duration_of, ends))
    if span.last < span.first:
        raise ValueError(f"{span} ends before it starts")
    return span


_TIME = {"type": ["string", "number"]}
When = Annotated[
    Span,
    PlainValidator(_span),
    WithJsonSchema({"anyOf": [_TIME, {"type": "array", "items": _TIME, "minItems": 2, "maxItems": 2}]}),
]


class Input(Section):
    at: Duration = 0
    """When it is published, from the start of the test."""
    data: Body = Field(default_factory=lambda: Data(b""))
    """The body: text, or YAML that is sent as JSON."""
    attributes: dict[str, Text] = Field(default_factory=dict)
    ordering_key: Text = ""
    subscription: Subscription | None = None
    """The subscription that it comes from, of any pipeline in the file. Defaults to this pipeline's first."""

    @model_validator(mode="after")
    def _can_be_published(self) -> Self:
        if reason := flaw(Message(self.data.body, self.attributes, self.ordering_key)):
            raise ValueError(f"Pub/Sub would refuse this message: {reason}")
        return self


class Expectation(Section):
    """One output, or one dead letter. What is left out is not checked."""

    at: When | None = None
    """When it goes out, from the start of the test: a time, or a range such as [5s, 10s]."""
    topic: Topic | None = None
    pipeline: PipelineName | None = None
    """The pipeline that it is fed to, in place of a topic."""
    sink: PipelineName | None = None
    """The sink that it goes to, in place of a topic."""
    data: Body | None = None
    """The body: text, or YAML that is compared as JSON."""
    attributes: dict[str, Text] = Field(default_factory=dict)
    """Attributes that it must have. It may have others."""
    ordering_key: Text | None = None
    dead_letter: Text | None = None
    """Expects a dead letter whose reason holds this text, instead of an output."""

    @model_validator(mode="before")
    @classmethod
    def _has_values(cls, given: Any) -> Any:
        """An unfinished line must not pass for a check."""
        for name in ("at", "topic", "pipeline", "sink", "data", "ordering-key", "dead-letter"):
            if isinstance(given, dict) and given.get(name, "") is None:
                raise ValueError(f"{name!r} has no value")
        return given

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.dead_letter is not None and (self.at is not None or self.topic or self.pipeline or self.sink):
            raise ValueError("a dead letter does not go out, so it has no at or topic")
        if self.topic and self.pipeline:
            raise ValueError("one output goes to a topic or to a pipeline, not both")
        if self.sink and (self.topic or self.pipeline):
            raise ValueError("an output that goes to a sink has no topic or pipeline")
        return self


def _title(name: str) -> str:
    """It is only shown, never matched, so it may hold the invisible joiners that are part of many an emoji."""
    if not name.strip() or re.search(r"[\x00-\x1f\x7f-\x9f]", name):
        raise ValueError("must be one line of text")
    return name


class ConfigTest(Section):
    name: Annotated[Text, AfterValidator(_title)]
    send: list[Input] = Field(default_factory=list)
    """Messages for the ingress topic. Those of one instant are published in this order."""
    expect: list[Expectation] = Field(default_factory=list)
    """Every output and dead letter, in any order."""
    run_for: Duration = 0
    """How long schedules and repeats tick for, at the least."""

    @property
    def least_length(self) -> int:
        return max([self.run_for, *(each.at.last for each in self.expect if each.at)])

    @model_validator(mode="after")
    def _tests_something(self) -> Self:
        if not self.send and not self.least_length:
            raise ValueError("'send' must not be empty, unless the test expects a schedule's tick with an at")
        return self
