"""Migrating what a pipeline has stored, before it runs. It is one transaction, so a failure changes nothing."""

from collections.abc import Mapping, Sequence

from jorel.config import Config
from jorel.config.managed import parse_stored
from jorel.config.outline import outline_of
from jorel.core.pipeline import Pipeline
from jorel.core.windows.model import KeyState, Member, Queue
from jorel.core.windows.plugin import PluginReducer
from jorel.store import catalog, health, keys, versions
from jorel.store.arrays import bigints, byteas
from jorel.store.codec import decode_arrival, decode_member, decode_state, encode
from jorel.store.database import Transaction

_KEYS_A_PAGE = 500

First = tuple[bytes, KeyState, Queue, Member]  # a queue's first member is the one that holds a reducer's state


async def load_managed(tx: Transaction, file: Config, name: str, number: int) -> Config | None:
    """None if that version has given way to another, as it does once its settings are migrated."""
    stored = await catalog.version(tx, name, number)
    assert stored
    await _take_turn(tx, name)
    if await _present_version(tx, name) != number:
        return None
    label = f"{name}@{number}"
    config, document = await tx.meanwhile(lambda: parse_stored(stored.document, stored.plugins, file, label))
    if config.pipeline.plugins == stored.plugins:
        return config
    await catalog.take_turn(tx)
    if await _present_version(tx, name) == number:
        note = f"version {number}, migrated"
        await catalog.add_version(tx, name, document, config.pipeline.plugins, outline_of(config), note)
    return None


async def migrate(tx: Transaction, pipeline: Pipeline, thorough: bool) -> int:
    """Returns how many keys it changed. Unless `thorough`, it looks only if a plugin's version has moved."""
    await _take_turn(tx, pipeline.name)
    recorded = (await catalog.entries(tx))[pipeline.name].plugins
    if not thorough and all(recorded.get(name, 0) == version for name, version in pipeline.plugins.items()):
        return 0
    changed, after, clock = 0, b"", (await health.read(tx, pipeline.name)).clock_at(tx.now)
    while rows := await tx.rows(
        "SELECT key, state FROM keys WHERE key > %s AND pipeline = %s AND idle_since IS NULL ORDER BY key LIMIT %s",
        after,
        pipeline.name,
        _KEYS_A_PAGE,
    ):
        after = rows[-1][0]
        firsts = await _firsts(tx, pipeline, {key: decode_state(state) for key, state in rows})
        if stale := {first[0] for first in firsts if _is_stale(pipeline, first)}:
            await _migrate_keys(tx, pipeline, await keys.lock(tx, stale, clock))
            changed += len(stale)
    waiting = await tx.rows("SELECT arrival FROM handovers WHERE pipeline = %s ORDER BY id LIMIT 100", pipeline.name)
    await _load(tx, pipeline, [decode_arrival(arrival).member for (arrival,) in waiting])
    await tx.execute(
        "UPDATE catalog SET plugins = %s WHERE pipeline = %s", encode(recorded | pipeline.plugins), pipeline.name
    )
    return changed


async def _take_turn(tx: Transaction, name: str) -> None:
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('jorel migrates'), hashtext(%s))", name)


async def _present_version(tx: Transaction, name: str) -> object:
    return await tx.value("SELECT version FROM catalog WHERE pipeline = %s", name)


async def _firsts(tx: Transaction, pipeline: Pipeline, states: Mapping[bytes, KeyState]) -> list[First]:
    queues = {(key, queue.number): queue for key, state in states.items() for queue in state.queues}
    stored = [name for name, queue in queues.items() if queue.stored]
    rows = await tx.rows(
        """
        SELECT wanted.key, wanted.queue, member FROM (SELECT unnest(%s), unnest(%s)) AS wanted (key, queue), LATERAL (
            SELECT member FROM members WHERE key = wanted.key AND queue = wanted.queue ORDER BY rank, arrival LIMIT 1
        ) first
        """,
        byteas([key for key, _ in stored]),
        bigints([number for _, number in stored]),
    )
    members = {name: queue.members[0] for name, queue in queues.items() if queue.members}
    members |= {(key, number): decode_member(member) for key, number, member in rows}
    await _load(tx, pipeline, [*members.values(), *(each for queue in queues.values() for each in queue.members)])
    return [(name[0], states[name[0]], queues[name], member) for name, member in members.items()]


async def _load(tx: Transaction, pipeline: Pipeline, members: Sequence[Member]) -> None:
    """Loads the routes that they wait in, and stores any whose settings were migrated."""
    if definitions := await versions.missing(tx, pipeline, {member.version for member in members}):
        for version, definition in (await tx.meanwhile(lambda: versions.load(pipeline, definitions))).items():
            await tx.execute("UPDATE route_versions SET definition = %s WHERE version = %s", definition, version)


def _is_stale(pipeline: Pipeline, first: First) -> bool:
    _, _, queue, member = first
    window = pipeline.windows[member.version]
    if not isinstance(reducer := window.reducer, PluginReducer):
        return False
    return queue.shape != window.shape or bool(member.pane and member.value and reducer.is_stale(member.value))


async def _migrate_keys(tx: Transaction, pipeline: Pipeline, locked: keys.Locked) -> None:
    states = {key: locked[key] for key in locked.rows}
    stale = [first for first in await _firsts(tx, pipeline, states) if _is_stale(pipeline, first)]

    def migrate_all() -> None:
        for first in stale:
            _migrate_window(pipeline, first)

    await tx.meanwhile(migrate_all)
    for key, _, queue, member in stale:
        if queue.stored and member.pane:
            await tx.execute(
                "UPDATE members SET member = %s WHERE key = %s AND queue = %s AND rank = ''",
                encode(member),
                key,
                queue.number,
            )
    for key, state in states.items():
        locked.save(key, state)
    await locked.write(tx)


def _migrate_window(pipeline: Pipeline, first: First) -> None:
    _, state, queue, member = first
    window = pipeline.windows[member.version]
    assert isinstance(window.reducer, PluginReducer)
    if member.pane and member.value:
        before, member.value = member.bulk, window.reducer.migrated(member.value)
        queue.stored_bytes += member.bulk - before if queue.stored else 0
    # New members find their window by its shape, which the migrated settings are part of.
    if not any(each.shape == window.shape and each.slot == queue.slot for each in state.queues):
        queue.shape = window.shape
