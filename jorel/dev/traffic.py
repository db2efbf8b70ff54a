"""Sending and reading messages by hand, for `publish`, `receive`, `load` and `demo`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable
from typing import Any

from jorel.config import Config
from jorel.connectors.pubsub.publisher import Publisher
from jorel.connectors.pubsub.subscriber import Subscriber
from jorel.connectors.pubsub.wire import Channel
from jorel.core import limits
from jorel.core.destination import PublishFailed, Topic
from jorel.core.message import Message
from jorel.errors import JorelError


async def send(channel: Channel, config: Config, messages: list[Message], subscription: str | None = None) -> str:
    """Publish to the topic of an ingress subscription, and return its path."""
    if not (topic := config.inputs.get(config.subscription_named(subscription))):
        raise JorelError(f"pipeline {config.name!r} reads no subscription: choose one that does with --pipeline")
    publisher = Publisher(channel)
    try:
        for request in limits.requests(messages):
            await publisher.publish(Topic(topic), request)
    except PublishFailed as error:
        raise JorelError(
            f"cannot publish to {topic}: {error} (is `jorel dev` running, or has `jorel setup` run?)"
        ) from None
    return topic


async def read(channel: Channel, subscription: str, handle: Callable[[list[Message]], None]) -> None:
    """Hand each delivery to `handle` and ack it, until cancelled."""
    subscriber = Subscriber(channel, subscription)
    running = asyncio.create_task(subscriber.run())

    async def drain() -> None:
        while batch := await subscriber.take():
            handle([each.opened() for each in batch.messages])
            subscriber.ack(batch)

    draining = asyncio.create_task(drain())
    try:
        await asyncio.wait([running, draining], return_when=asyncio.FIRST_COMPLETED)
    finally:
        subscriber.close()
        await asyncio.wait([running, draining], timeout=5, return_when=asyncio.FIRST_EXCEPTION)
        await _cancel([running, draining])


@contextlib.asynccontextmanager
async def alongside(*jobs: Coroutine[Any, Any, None]) -> AsyncIterator[None]:
    """Run jobs for as long as the block does. The first failure ends them all, and is raised as itself."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            yield
            for task in tasks:
                task.cancel()
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


async def wait_for(event: asyncio.Event, seconds: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()


async def _cancel(tasks: Iterable[asyncio.Task[None]]) -> None:
    for task in tasks:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome
