"""Everything that a replica needs, on this machine."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator
from pathlib import Path

from jorel.config import Config
from jorel.connectors.pubsub.wire import open_channel
from jorel.dev.broker import Broker
from jorel.dev.cluster import Cluster
from jorel.dev.resources import create_resources

STARTER_CONFIG = Path(__file__).with_name("starter.yaml")


@contextlib.asynccontextmanager
async def local_pubsub(config: Config, port: int, emulator_host: str | None = None) -> AsyncIterator[str]:
    """The built-in server, unless an emulator is named, with the config's resources. This process's clients use it."""
    async with contextlib.AsyncExitStack() as stack:
        host = emulator_host or (await stack.enter_async_context(Broker(port))).address
        os.environ["PUBSUB_EMULATOR_HOST"] = host
        async with open_channel() as channel:
            await create_resources(channel, config.all.values())
        yield host


@contextlib.asynccontextmanager
async def local_postgres(folder: Path, url: str | None = None) -> AsyncIterator[str]:
    """The given URL, or that of a private cluster. The cluster's own URL, exported after an earlier run, starts it."""
    cluster = Cluster(folder)
    if url and not cluster.is_named_by(url):
        yield url
        return
    await asyncio.to_thread(cluster.start)
    try:
        yield cluster.printable_url
    finally:
        await asyncio.to_thread(cluster.stop)
