"""Deleting a pipeline: replicas stop it first, so that nothing is stored between the last count and the end."""

import asyncio
from collections import Counter

from jorel.admin import tallies
from jorel.admin.pipeline_plan import holdings
from jorel.admin.pipelines import entry_named
from jorel.admin.views import View
from jorel.core.times import SECOND
from jorel.errors import JorelError
from jorel.store import catalog
from jorel.store.catalog import Entry, Owner
from jorel.store.database import Database, Transaction
from jorel.store.ledger import TOTAL, Gauge, Ledger
from jorel.store.tables import metadata

_QUIET = 3 * catalog.REPORT_EVERY  # with no report for this long, no replica runs it
_ROWS_AT_ONCE = 50_000
# Replicas remember which lanes have a row, and history and totals outlive a pipeline.
_KEPT = ("lanes", "pipeline_versions", "tallies", "catalog")
_OF_ITS_LANES = "lane IN (SELECT id FROM lanes WHERE pipeline = %s)"
_DELETED = {"outbox": _OF_ITS_LANES, "leases": _OF_ITS_LANES} | {
    table.name: "pipeline = %s"
    for table in metadata.tables.values()
    if "pipeline" in table.c and table.name not in _KEPT
}


class Deleted(View):
    name: str
    waiting: int
    in_windows: int
    dead_letters: int


async def delete(database: Database, name: str, *, force: bool = False) -> Deleted:
    """Returns what was dropped with it. If it is cut short, the pipeline stays stopped until it is run again."""
    entry = await database.run(_stop, name, force)
    while not await database.run(_is_quiet, name):
        await asyncio.sleep(catalog.REPORT_EVERY / SECOND / 2)
    dropped = await database.run(_held, name)
    if not force and (refusal := _refusal(dropped)):
        await database.run(_resume, entry)
        raise JorelError(refusal)
    for table, condition in _DELETED.items():
        while await database.run(_delete_some, name, table, condition) == _ROWS_AT_ONCE:
            pass
    await database.run(_forget, name)
    return dropped


async def _stop(tx: Transaction, name: str, force: bool) -> Entry:
    await catalog.take_turn(tx)
    entry, entries = await entry_named(tx, name), await catalog.entries(tx)
    if entry.in_file:
        raise JorelError(f"pipeline {name!r} is in a running replica's config file: remove it there first")
    if not force:
        for other, outline in (await catalog.outlines(tx)).items():
            if name in outline.feeds and (entries[other].version or entries[other].in_file):
                raise JorelError(f"pipeline {other!r} feeds {name!r}: change that one first, or use --force")
        if refusal := _refusal(await _held(tx, name)):
            raise JorelError(refusal)
    await catalog.set_owner(tx, name, Owner.API, None)
    return entry


async def _stopped_entry(tx: Transaction, name: str) -> Entry:
    await catalog.take_turn(tx)
    entry = await entry_named(tx, name)
    if entry.version or entry.owner is Owner.FILE:
        raise JorelError(f"pipeline {name!r} was applied again while it was being deleted")
    return entry


async def _is_quiet(tx: Transaction, name: str) -> bool:
    return tx.now - (await _stopped_entry(tx, name)).running_at > _QUIET


async def _resume(tx: Transaction, entry: Entry) -> None:
    await _stopped_entry(tx, entry.name)
    await catalog.set_owner(tx, entry.name, entry.owner, entry.version)


async def _held(tx: Transaction, name: str) -> Deleted:
    total = sum((counts for route, counts in (await holdings(tx)).items() if route[0] == name), Counter[str]())
    between = await tx.value("SELECT count(*) FROM handovers WHERE id > 0 AND pipeline = %s", name)
    return Deleted(
        name=name,
        waiting=total[Gauge.WAITING],
        in_windows=total[Gauge.MEMBERS] + between,
        dead_letters=total[Gauge.DEAD_LETTERS],
    )


def _refusal(held: Deleted) -> str | None:
    if not (held.waiting or held.in_windows or held.dead_letters):
        return None
    return (
        f"pipeline {held.name!r} still holds messages ({held.waiting:,} waiting, {held.in_windows:,} in windows, "
        f"{held.dead_letters:,} dead): let it drain, or drop them with --force"
    )


async def _delete_some(tx: Transaction, name: str, table: str, condition: str) -> int:
    await _stopped_entry(tx, name)
    return await tx.execute(
        f"DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM {table} WHERE {condition} LIMIT %s))",
        name,
        _ROWS_AT_ONCE,
    )


async def _forget(tx: Transaction, name: str) -> None:
    await _stopped_entry(tx, name)
    for tally, count in (await tallies.read(tx, TOTAL, 2**62)).items():
        if tally.pipeline == name and tally.name in list(Gauge):
            Ledger.of(tx, name).count(tally.route, tally.name, -count, tally.minute)
    await tx.execute("UPDATE lanes SET failures = 0, retry_at = 0, error = NULL WHERE pipeline = %s", name)
    await tx.execute("DELETE FROM pipelines WHERE name = %s", name)
    await tx.execute("DELETE FROM catalog WHERE pipeline = %s", name)
