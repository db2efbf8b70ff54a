"""The loop that packs the history of keyed messages."""

import asyncio
from collections.abc import Mapping

from jorel.service.running import RunningPipeline
from jorel.service.storage import Storage
from jorel.store.history import packing

_LOOK_EVERY = 5.0


async def pack_history(storage: Storage, pipelines: Mapping[str, RunningPipeline]) -> None:
    pause = _LOOK_EVERY
    while True:
        await asyncio.sleep(pause)
        due = await storage.run(packing.due, [running.pipeline for running in pipelines.values()])
        packed = [await storage.run(packing.pack, each.pipeline) for name in due if (each := pipelines.get(name))]
        pause = 0 if any(packed) else _LOOK_EVERY
