"""What a config file may say. This one schema gives validation, defaults and `jorel schema`."""

from typing import Annotated, Literal

from pydantic import Field, WithJsonSchema

from jorel.config.values import Duration, Name, OneOrMore, Period, Project, Section, Subscription, Topic
from jorel.core.times import HOUR, MINUTE


class DefaultRoute(Section):
    name: Name | None = None
    """Used in metrics, commands and stored state. Defaults to the message type."""
    topic_name: OneOrMore[Topic]
    """The topic to publish to, or a list of them."""
    delay: Duration | None = None
    """The least delay on this route. Its messages then need no time of their own."""
    aggregation: Annotated[Literal["no"], WithJsonSchema({"enum": ["no", False]})] = "no"


class MatchingRoute(DefaultRoute):
    message_type: OneOrMore[Name]
    """The message-type attribute that this route takes, or a list of them."""


class ConfigFile(Section):
    project_id: Project
    """The Google Cloud project of every topic and subscription that is given by its short name."""
    ingress_subscription: Subscription
    """The subscription that Jor-El reads."""
    ingress_topic: Topic = "ingress-topic"
    """The topic of that subscription. Only setup, publish, load and dev use it."""
    default: DefaultRoute
    """The route for messages that match no other."""
    routing: list[MatchingRoute] = Field(default_factory=list)
    """The first route that matches wins."""
    dedup_window: Period = Field(default_factory=lambda: HOUR)
    """How long redeliveries, jorel-dedup-id and control messages are remembered. Defaults to 1h."""
    catch_up_limit: Duration = Field(default_factory=lambda: 15 * MINUTE)
    """The longest that keyed messages wait for a backlog to be read. Defaults to 15m."""
