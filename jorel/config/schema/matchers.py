"""What picks out messages: a route's own matchers, and the events that control it."""

from typing import Any, Self

from pydantic import model_validator

from jorel.config.schema.expressions import Condition, Key
from jorel.config.schema.values import Name, OneOrMore, Section, Subscription


class Matchers(Section):
    subscription: OneOrMore[Subscription] | None = None
    """The ingress subscription that its messages come from, or a list of them."""
    message_type: OneOrMore[Name] | None = None
    """The message-type attribute that they have, or a list of them."""
    when: Condition | None = None
    """A CEL condition that they must meet."""

    @model_validator(mode="after")
    def _says_what_it_takes(self) -> Self:
        if not (self.message_type or self.when or self.subscription):
            raise ValueError("'message-type' is missing: this needs that, a subscription or a when")
        return self


class ControlEventSpec(Matchers):
    key: Key | None = None
    """CEL for the key that such an event names. Defaults to the route's key."""

    @model_validator(mode="before")
    @classmethod
    def _is_not_a_bare_name(cls, given: Any) -> Any:
        if isinstance(given, str):
            raise ValueError(f"say what {given[:60]!r} is, as in {{subscription: NAME}} or {{message-type: NAME}}")
        return given
