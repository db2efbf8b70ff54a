"""What a config file may say. This one schema gives validation, defaults and `jorel schema`."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PositiveInt,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    WrapValidator,
    field_validator,
    model_validator,
)

from jorel.config.reading.allow import Allow
from jorel.config.schema.connectors import SinkSpec, SourceSpec
from jorel.config.schema.expressions import Key, Until, check_until_limit
from jorel.config.schema.matchers import ControlEventSpec, Matchers
from jorel.config.schema.schedules import ScheduleSpec
from jorel.config.schema.steps import StepSpec, flattened
from jorel.config.schema.tests import ConfigTest
from jorel.config.schema.tokens import TokenName, TokenSpec
from jorel.config.schema.values import (
    Duration,
    Name,
    OneOrMore,
    Period,
    PipelineName,
    Project,
    RateLimit,
    Section,
    Size,
    Subscription,
    Topic,
)
from jorel.config.schema.windows import Format
from jorel.core.times import DAY, HOUR, MINUTE

Aggregation = Annotated[
    Literal["no", "last", "first", "leading", "all"],
    # A tool that rewrites YAML turns a bare `no` into `false`.
    BeforeValidator(lambda value: "no" if str(value).lower() in ("no", "false") else value),
    WithJsonSchema({"enum": ["no", False, "last", "first", "leading", "all"]}),
]


Events = Annotated[
    list[ControlEventSpec],
    Field(min_length=1),
    BeforeValidator(
        lambda given: [given] if isinstance(given, dict) else given,
        json_schema_input_type=ControlEventSpec | list[ControlEventSpec],
    ),
]


class DefaultRoute(Section):
    name: Name | None = None
    """Used in metrics, commands and stored state. Defaults to the message type."""
    topic_name: OneOrMore[Topic] | None = None
    """The topic to publish to, or a list of them."""
    key: Key | None = None
    """CEL for each message's aggregation-id. The route's name then stands for its type."""
    cancel_on: Events = Field(default_factory=list)
    """Events that cancel the route's earlier messages with their key."""
    flush_on: Events = Field(default_factory=list)
    """Events that send them now."""
    replace: bool = False
    """Whether each message replaces the earlier ones with its key."""
    delay: Duration | None = None
    """The least delay on this route. Its messages then need no time of their own."""
    aggregation: Aggregation = "no"
    """What goes out for the messages that share a key: each one, the last, the first, the first at once, or all."""
    max_wait: Period | None = None
    """Fires a window this long after its first message was published, at the latest."""
    max_count: PositiveInt | None = None
    """Fires a window once it holds this many messages."""
    max_bytes: Size | None = None
    """Fires a window before it holds more than this."""
    format: Format = "pubsub"
    """How `all` lists its members: in Pub/Sub's REST form, or as their JSON bodies."""
    until: Until | None = None
    """CEL over `members`, each with data and attributes. With `all`, it fires the window as soon as it holds."""

    rate_limit: RateLimit | None = None
    """The most outputs to publish, over all replicas, such as 100/s. The excess waits."""
    rate_limit_by: Key | None = None
    """CEL over each output. The rate-limit then applies to each of its values by itself."""
    expires_after: Period | None = None
    """An output this far past its due time becomes a dead letter instead of going out stale."""
    max_attempts: PositiveInt | None = None
    """A message that a sink or a remote step has failed on this often becomes a dead letter."""
    steps: list[StepSpec] = Field(default_factory=list)
    """What the route does, before any aggregation and topic-name."""

    @model_validator(mode="after")
    def _leads_somewhere(self) -> Self:
        steps = flattened(self.steps)
        if not self.topic_name:
            if self.aggregation != "no" or not any(
                step.send or step.fail or step.filter or step.plugin or step.remote for step in steps
            ):
                raise ValueError("'topic-name' is missing" + (", and no step sends" if steps else ""))
            sends_or_windows = [step for step in steps if step.send or step.window]
            if sends_or_windows and sends_or_windows[-1].window:
                raise ValueError("nothing sends the last window's output: add a send after it, or a topic-name")
        return self

    @field_validator("rate_limit_by")
    @classmethod
    def _needs_a_limit(cls, value: Any, info: ValidationInfo) -> Any:
        if info.data.get("rate_limit", True) is None:
            raise ValueError("has no effect without a rate-limit")
        return value

    @field_validator("max_wait", "max_count", "max_bytes", "format", "until")
    @classmethod
    def _needs_aggregation(cls, value: Any, info: ValidationInfo) -> Any:
        aggregation = info.data.get("aggregation", "all")
        if aggregation == "no" or (info.field_name in ("format", "until") and aggregation != "all"):
            raise ValueError(f"has no effect with `aggregation: {aggregation}`")
        return value

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if (self.cancel_on or self.flush_on) and not (self.key or getattr(self, "message_type", None)):
            raise ValueError("cancel-on and flush-on need the route to have a key or a message-type")
        check_until_limit(self.until, "max-count", self.max_count)
        return self


class DropRoute(DefaultRoute):
    """What `default: drop` stands for."""


def _or_drop(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if not isinstance(given, str):
        return validate(given)
    if given != "drop":
        raise ValueError(f"{given[:60]!r} is not a route: write drop, or a mapping with a topic-name")
    route = DropRoute.model_construct()
    route._source = {"drop": True}
    return route


Default = Annotated[DefaultRoute, WrapValidator(_or_drop, json_schema_input_type=DefaultRoute | Literal["drop"])]


class MatchingRoute(Matchers, DefaultRoute):
    continue_: bool = False
    """Whether later routes may match its messages too."""


class PipelineSpec(Section):
    project_id: Project | None = None
    """The Google Cloud project of its topics and subscription. Defaults to the file's."""
    ingress_subscription: OneOrMore[Subscription] | None = None
    """The subscription that it reads, or a list of them."""
    source_: SourceSpec | None = None
    """What it reads in place of a subscription: a file of JSON lines, HTTP requests or a plugin."""
    ingress_topic: OneOrMore[Topic] | None = None
    """The topic of each subscription. A replica does not use it; setup, publish, load, dev, check and test do."""
    default: Default
    """The route for messages that match no other, or drop."""
    routing: list[MatchingRoute] = Field(default_factory=list)
    """The first route that matches wins."""
    dedup_window: Period = Field(default_factory=lambda: HOUR)
    """How long redeliveries, jorel-dedup-id and control messages are remembered. Defaults to 1h."""
    catch_up_limit: Duration = Field(default_factory=lambda: 15 * MINUTE)
    """The longest that keyed messages wait for a backlog to be read. Defaults to 15m."""
    trace_window: Period = Field(default_factory=lambda: DAY)
    """How long `jorel trace` remembers what happened to a key. Defaults to 24h."""
    dead_letter_topic: Topic | None = None
    """A topic that gets a copy of each dead letter."""
    schedules: list[ScheduleSpec] = Field(default_factory=list)
    """Messages that are fed to the routes at set times."""
    tests: list[ConfigTest] = Field(default_factory=list)
    """What `jorel test` runs."""

    @field_validator("ingress_topic")
    @classmethod
    def _fits_the_subscriptions(cls, topics: list[str], info: ValidationInfo) -> list[str]:
        if topics and len(topics) not in (1, len(info.data.get("ingress_subscription") or topics)):
            raise ValueError("must be one topic, or one for each ingress-subscription in the same order")
        return topics


class ConfigFile(PipelineSpec):
    """Its top level is the pipeline named `default`, which a file with other pipelines may leave out."""

    project_id: Project
    """The Google Cloud project of every topic and subscription that is given by its short name."""
    default: Default | None = None  # type: ignore[assignment]
    """The route for messages that match no other, or drop."""
    sinks: dict[PipelineName, SinkSpec] = Field(default_factory=dict)
    """Destinations other than topics, by name, for `send: {sink: NAME}` in any pipeline."""
    pipelines: dict[PipelineName, PipelineSpec] = Field(default_factory=dict)
    """Further pipelines by name, each with its own source, routes and state."""
    tokens: dict[TokenName, TokenSpec] = Field(default_factory=dict)
    """Tokens for the API and the page, each under the name by which its actions are recorded."""
    allow: Allow = Field(default_factory=lambda: Allow.model_validate({}))
    """What managed pipelines may use. By default, no plugin, host, file, port or environment variable."""
