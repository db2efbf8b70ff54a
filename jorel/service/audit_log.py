"""Logging operators' actions. A replica does it, so that those of the command are in the service's log too."""

import asyncio
import itertools

import structlog

from jorel.operations.audit import entry_of
from jorel.service.storage import Storage
from jorel.store import audit

log = structlog.get_logger()

_EVERY = 1.0
_PRUNE_EVERY = 60  # rounds


async def log_actions(storage: Storage) -> None:
    for count in itertools.count():
        for row in await storage.run_often(audit.take_unlogged):
            log.info("an operator acted", **entry_of(row).model_dump(mode="json"))
        if not count % _PRUNE_EVERY:
            await storage.run(audit.prune)
        await asyncio.sleep(_EVERY)
