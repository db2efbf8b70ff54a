"""The settings of each step."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from jorel.config.schema.connectors import RemoteSpec
from jorel.config.schema.expressions import Array, ArrayPath, Condition, Target, Value, WhenDue
from jorel.config.schema.plugins import StepPluginSpec
from jorel.config.schema.timing import BackoffSpec, DeliverBetweenSpec
from jorel.config.schema.values import (
    OneOf,
    OneOrMore,
    Period,
    PipelineName,
    Section,
    Text,
    Topic,
    short_in_schema,
    shorthand,
)
from jorel.config.schema.windows import WindowSpec

Steps = Annotated[list["StepSpec"], Field(min_length=1)]


class SendSpec(OneOf):
    topic: OneOrMore[Topic] | None = None
    pipeline: PipelineName | None = None
    """Another pipeline, which takes the message as its input."""
    sink: PipelineName | None = None
    """One of the file's sinks."""

    _short = shorthand("topic", str, list)
    model_config = short_in_schema("topic")


class Case(Section):
    when: Condition | None = None
    """The last case may leave it out, to take the rest."""
    steps: list[StepSpec]


class TrySpec(Section):
    steps: Steps
    catch: list[StepSpec] = Field(default_factory=list)
    """What a message that failed runs instead. The reason is in its attribute jorel-error."""

    _short = shorthand("steps", list)
    model_config = short_in_schema("steps")


class ForEachSpec(Section):
    in_: ArrayPath
    steps: Steps

    @field_validator("steps")
    @classmethod
    def _holds_no_window(cls, steps: list[StepSpec]) -> list[StepSpec]:
        if any(step.window for step in flattened(steps)):
            raise ValueError("a window cannot stand inside for-each: use split, and put the window after it")
        if any(step.remote for step in flattened(steps)):
            raise ValueError("a remote step cannot stand inside for-each: use split, and put the step after it")
        return steps


class StepSpec(OneOf):
    send: SendSpec | None = None
    """Publishes the message when it is due, and passes it on."""
    filter: Condition | None = None
    """Drops the messages for which this CEL is false."""
    set: Annotated[dict[Target, Value], Field(min_length=1)] | None = None
    """Paths, and the CEL for their new values."""
    delete: OneOrMore[Target] | None = None
    """Paths to remove."""
    split: Array | None = None
    """CEL for an array. Each element becomes a message."""
    encode: Literal["base64", "gzip"] | None = None
    decode: Literal["base64", "gzip"] | None = None
    delay: WhenDue | None = None
    """A duration, or CEL for a duration or a time."""
    deliver_between: DeliverBetweenSpec | None = None
    """Moves the due time forward to the next allowed moment."""
    spread: Period | None = None
    """Adds to each message's due time its own share of this duration."""
    backoff: BackoffSpec | None = None
    """Counts a retry in the attribute retry-attempt, and waits twice as long for each."""
    switch: Annotated[list[Case], Field(min_length=1)] | None = None
    try_: TrySpec | None = None
    for_each: ForEachSpec | None = None
    fail: Text | None = None
    """Makes the message a dead letter, with this reason."""
    window: WindowSpec | None = None
    plugin: StepPluginSpec | None = None
    remote: RemoteSpec | None = None
    """A step in another process, called over gRPC."""

    @property
    def sets_due(self) -> bool:
        return bool(self.delay or self.deliver_between or self.spread or self.backoff)

    @field_validator("switch")
    @classmethod
    def _every_case_can_match(cls, cases: list[Case] | None) -> list[Case] | None:
        if cases and any(case.when is None for case in cases[:-1]):
            raise ValueError("only the last case may lack a when, since those after it could never match")
        return cases


def flattened(steps: list[StepSpec]) -> list[StepSpec]:
    """The steps, and all those inside them."""
    found = []
    for step in steps:
        inner = [each for case in step.switch or () for each in case.steps]
        inner += [*step.try_.steps, *step.try_.catch] if step.try_ else step.for_each.steps if step.for_each else []
        found += [step, *flattened(inner)]
    return found
