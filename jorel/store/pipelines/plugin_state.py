"""Migrating plugins' stored state, before their pipeline runs. It is one transaction, so a failure changes nothing."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jorel.config import Config
from jorel.config.managed import parse_stored
from jorel.config.outline import outline_of
from jorel.core.effects import Effects
from jorel.core.key_state import KeyState, Member, Queue
from jorel.core.windows.plugin import PluginReducer
from jorel.core.windows.step import WindowStep
from jorel.store.commit import commit
from jorel.store.db.codec import decode_state, encode, intact
from jorel.store.db.connections import Transaction
from jorel.store.keys import handovers, members
from jorel.store.keys.rows import LockedKeys, lock_keys
from jorel.store.pipelines import registry, route_versions
from jorel.store.pipelines.route_versions import RouteVersions

_KEYS_A_PAGE = 500


class _Head(NamedTuple):
    """A queue with its first member, which is the one that can hold a reducer's state."""

    key: bytes
    state: KeyState
    queue: Queue
    member: Member
    step: WindowStep


async def load_managed(tx: Transaction, file: Config, name: str, number: int) -> Config | None:
    """None if that version has given way to another, as it does once its settings are migrated."""
    stored = await registry.version(tx, name, number)
    assert stored
    await _lock(tx, name)
    if (await registry.entries(tx))[name].version != number:
        return None
    stored.require_intact()
    label = f"{name}@{number}"
    config, document = await tx.meanwhile(lambda: parse_stored(stored.document, stored.plugins, file, label))
    if config.pipeline.plugins == stored.plugins:
        return config
    await registry.lock(tx)
    if (await registry.entries(tx))[name].version == number:
        note = f"version {number}, migrated"
        await registry.add_version(tx, name, document, config.pipeline.plugins, outline_of(config), note)
    return None


async def migrate(tx: Transaction, routes: RouteVersions, thorough: bool) -> int:
    """Returns how many keys it changed. Unless `thorough`, it looks only if a plugin's version has moved."""
    pipeline = routes.pipeline
    await _lock(tx, pipeline.name)
    recorded = (await registry.entries(tx))[pipeline.name].plugins
    if not thorough and all(recorded.get(name, 0) == version for name, version in pipeline.plugins.items()):
        return 0
    changed, after = 0, b""
    while rows := await tx.rows(
        "SELECT key, state FROM keys WHERE key > %s AND pipeline = %s AND idle_since IS NULL ORDER BY key LIMIT %s",
        after,
        pipeline.name,
        _KEYS_A_PAGE,
    ):
        states = {key: intact(decode_state(state), KeyState()) for key, state in rows}
        after = max(states)
        if stale := {head.key for head in await _stale_heads(tx, routes, states)}:
            await _migrate_keys(tx, routes, await lock_keys(tx, pipeline.name, stale))
            changed += len(stale)
    if waiting := await handovers.oldest(tx, pipeline.name, take=False):
        await _load(tx, routes, [arrival.member for arrival in waiting.arrivals])
    registry.set_plugins(tx, pipeline.name, {**recorded, **pipeline.plugins})
    return changed


async def _lock(tx: Transaction, name: str) -> None:
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('jorel migrates'), hashtext(%s))", name)


async def _stale_heads(tx: Transaction, routes: RouteVersions, states: Mapping[bytes, KeyState]) -> list[_Head]:
    queues = {(key, queue.number): queue for key, state in states.items() for queue in state.queues}
    pages, *_ = await members.read_pages(tx, [name for name, queue in queues.items() if queue.stored], limit=1)
    pages |= {name: queue.members for name, queue in queues.items() if queue.members}
    await _load(tx, routes, [member for page in pages.values() for member in page])
    heads = [
        _Head(key, states[key], queues[key, number], first, routes.windows[first.version])
        for (key, number), (first, *_) in pages.items()
    ]
    return list(filter(_is_stale, heads))


async def _load(tx: Transaction, routes: RouteVersions, waiting: Iterable[Member]) -> None:
    """Loads the routes that they wait in, and stores any whose settings were migrated."""
    for version, definition in (await routes.load(tx, {member.version for member in waiting})).items():
        route_versions.rewrite(tx, version, definition)


def _is_stale(head: _Head) -> bool:
    if not isinstance(reducer := head.step.reducer, PluginReducer):
        return False
    has_state = head.member.summary_of and head.member.value
    return head.queue.grouping != head.step.grouping or bool(has_state and reducer.is_stale(head.member.value))


async def _migrate_keys(tx: Transaction, routes: RouteVersions, locked: LockedKeys) -> None:
    states = {key: locked[key] for key in locked.rows}
    stale = await _stale_heads(tx, routes, states)
    await tx.meanwhile(lambda: list(map(_migrate_window, stale)))
    for head in stale:
        if head.queue.stored and head.member.summary_of:
            update = "UPDATE members SET member = %s WHERE key = %s AND queue = %s AND rank = ''"
            await tx.execute(update, encode(head.member), head.key, head.queue.number)
    for key, state in states.items():
        locked.save(key, state)
    await commit(tx, routes.pipeline.name, Effects(), held=locked)


def _migrate_window(head: _Head) -> None:
    _, state, queue, member, step = head
    assert isinstance(step.reducer, PluginReducer)
    if member.summary_of and member.value:
        before, member.value = member.bulk, step.reducer.migrated(member.value)
        queue.stored_bytes += member.bulk - before if queue.stored else 0
    # New members find their window by its grouping, which the migrated settings are part of.
    if not any(each.grouping == step.grouping and each.period == queue.period for each in state.queues):
        queue.grouping = step.grouping
