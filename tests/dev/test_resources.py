from datetime import timedelta

import grpc
from google.pubsub_v1 import types

from jorel import parse_config
from jorel.dev.broker import Broker
from jorel.dev.resources import create_resources


async def test_an_ingress_subscription_never_expires():
    config = parse_config("project-id: p\ningress-subscription: input\ndefault: {topic-name: out}")
    async with Broker() as broker, grpc.aio.insecure_channel(broker.address) as channel:
        await create_resources(channel, [config])
        get = channel.unary_unary(
            "/google.pubsub.v1.Subscriber/GetSubscription",
            types.GetSubscriptionRequest.serialize,
            types.Subscription.deserialize,
        )
        ingress = await get(types.GetSubscriptionRequest(subscription=config.subscription_named(None)))
        output = await get(types.GetSubscriptionRequest(subscription="projects/p/subscriptions/out-subs"))
    assert "expiration_policy" in ingress
    assert "ttl" not in ingress.expiration_policy
    assert output.expiration_policy.ttl == timedelta(days=31)
