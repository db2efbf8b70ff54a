"""A small in-memory Pub/Sub server that speaks the real gRPC API and enforces production's limits."""

from jorel.dev.broker.api import Broker
from jorel.dev.broker.roughness import Roughness, Tls
from jorel.dev.broker.rules import Refusal
from jorel.dev.broker.subscription import Subscription

__all__ = ["Broker", "Refusal", "Roughness", "Subscription", "Tls"]
