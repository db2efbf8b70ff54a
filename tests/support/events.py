"""Configs and inputs for routes that take their keys and controls from events."""

import json

from msgspec.structs import replace

from jorel.config import parse_config
from tests.support.timeline import published

HEAD = "project-id: p\ningress-subscription: [created, paid]\n"
EXPIRY = """
default: drop
routing:
  - name: expire
    subscription: created
    key: data.order.id
    delay: 1s
    topic-name: expired
    cancel-on: [{subscription: paid, when: data.state == "paid", key: data.order_id}]
    flush-on: [{subscription: paid, when: data.state == "refused", key: data.order_id}]
"""


def routes(text):
    return parse_config(HEAD + text).pipeline


def event(subscription, at, body, **attributes):
    data = json.dumps(body).encode()
    message = published(f"{subscription}-{at}-{data.hex()}", at, None, None, data=data, **attributes)
    return replace(message, subscription=f"projects/p/subscriptions/{subscription}")


def created(at, order, **attributes):
    return event("created", at, {"order": {"id": order}}, **attributes)


def payment(at, order, state="paid", **attributes):
    return event("paid", at, {"order_id": order, "state": state}, **attributes)
