"""Deleting a pipeline: replicas stop it first, so that nothing is stored between the last count and the end."""

import asyncio
from collections import Counter

from jorel.core.times import SECOND
from jorel.errors import JorelError
from jorel.operations.audit import Action
from jorel.operations.pipeline_plan import holdings
from jorel.operations.pipelines import entry_named
from jorel.operations.views import View
from jorel.store.db.connections import Database, Transaction
from jorel.store.keys import handovers
from jorel.store.pipelines import deletion, registry
from jorel.store.pipelines.registry import Entry, Owner
from jorel.store.stats import Gauge

_QUIET = 3 * registry.REPORT_EVERY  # with no report for this long, no replica runs it


class Deleted(View):
    name: str
    waiting: int
    in_windows: int
    dead_letters: int


async def delete(database: Database, name: str, *, force: bool = False) -> Deleted:
    """Returns what was dropped with it. If it is cut short, the pipeline stays stopped until it is run again."""
    action = Action("delete", name)
    entry = await database.run(_stop, name, force, action)
    while not await database.run(_is_quiet, name):
        await asyncio.sleep(registry.REPORT_EVERY / SECOND / 2)
    dropped = await database.run(_held, name)
    if not force and (refusal := _refusal(dropped)):
        await database.run(_resume, entry)
        raise JorelError(refusal)
    await database.run(action.record, dropped.waiting + dropped.in_windows + dropped.dead_letters)
    for table in deletion.TABLES:
        while await database.run(_delete_some, name, table):
            pass
    await database.run(_forget, name)
    return dropped


async def _stop(tx: Transaction, name: str, force: bool, action: Action) -> Entry:
    await registry.lock(tx)
    entry, entries = await entry_named(tx, name), await registry.entries(tx)
    if entry.in_file:
        raise JorelError(f"pipeline {name!r} is in a running replica's config file: remove it there first")
    if not force:
        for other, outline in (await registry.outlines(tx)).items():
            if name in outline.feeds and (entries[other].version or entries[other].in_file):
                raise JorelError(f"pipeline {other!r} feeds {name!r}: change that one first, or use --force")
        if refusal := _refusal(await _held(tx, name)):
            raise JorelError(refusal)
    await registry.set_owner(tx, name, Owner.API, None)
    await action.record(tx, 0)
    return entry


async def _stopped_entry(tx: Transaction, name: str) -> Entry:
    await registry.lock(tx)
    entry = await entry_named(tx, name)
    if entry.version or entry.owner is Owner.FILE:
        raise JorelError(f"pipeline {name!r} was applied again while it was being deleted")
    return entry


async def _is_quiet(tx: Transaction, name: str) -> bool:
    return tx.now - (await _stopped_entry(tx, name)).running_at > _QUIET


async def _resume(tx: Transaction, entry: Entry) -> None:
    await _stopped_entry(tx, entry.name)
    await registry.set_owner(tx, entry.name, entry.owner, entry.version)


async def _held(tx: Transaction, name: str) -> Deleted:
    total = sum((counts for (owner, _), counts in (await holdings(tx)).items() if owner == name), Counter[str]())
    return Deleted(
        name=name,
        waiting=total[Gauge.WAITING],
        in_windows=total[Gauge.MEMBERS] + await handovers.count(tx, name),
        dead_letters=total[Gauge.DEAD_LETTERS],
    )


def _refusal(held: Deleted) -> str | None:
    if not (held.waiting or held.in_windows or held.dead_letters):
        return None
    return (
        f"pipeline {held.name!r} still holds messages ({held.waiting:,} waiting, {held.in_windows:,} in windows, "
        f"{held.dead_letters:,} dead): let it drain, or drop them with --force"
    )


async def _delete_some(tx: Transaction, name: str, table: str) -> bool:
    await _stopped_entry(tx, name)
    return await deletion.delete_some(tx, name, table)


async def _forget(tx: Transaction, name: str) -> None:
    await _stopped_entry(tx, name)
    await deletion.forget(tx, name)
