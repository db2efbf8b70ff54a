"""Seeing every pipeline, and changing those that the API owns. `file` is always the replica's own config."""

from collections.abc import Callable
from datetime import datetime
from functools import cache

from jorel.config import Config
from jorel.config.managed import parse_managed, parse_stored
from jorel.config.outline import Outline, conflicts, outline_of
from jorel.config.reading.graph import unknown_names
from jorel.core.pipeline import Pipeline
from jorel.core.times import to_datetime
from jorel.errors import JorelError
from jorel.operations.audit import Action
from jorel.operations.inputs import NotFound
from jorel.operations.views import View
from jorel.store.db.connections import Database, Transaction
from jorel.store.ingest import watermarks
from jorel.store.pipelines import registry
from jorel.store.pipelines.registry import Entry, Owner, Version
from jorel.threads import in_thread


class PipelineView(View):
    name: str
    owner: Owner
    version: int | None
    """None for the file's, and for one that is being deleted."""
    in_file: bool
    """Whether the file of a running replica holds it."""
    attention: str | None
    """Why a replica cannot run it."""
    subscription: str | None
    """The first of `subscriptions`."""
    subscriptions: list[str]
    source: str | None
    """The kind of a source that is not a subscription."""
    routes: list[str]
    feeds: list[str]
    topics: list[str]
    sinks: list[str]


class VersionView(View):
    version: int
    created: datetime
    note: str
    current: bool


class DocumentView(VersionView):
    name: str
    document: str


class Changed(View):
    name: str
    version: int
    changed: bool


async def listing(database: Database) -> list[PipelineView]:
    async def read(tx: Transaction) -> list[PipelineView]:
        entries = await registry.entries(tx)
        return [view_of(entries[name], each) for name, each in (await registry.outlines(tx)).items() if name in entries]

    return await database.run(read)


def view_of(entry: Entry, outline: Outline) -> PipelineView:
    return PipelineView(
        name=entry.name,
        owner=entry.owner,
        version=entry.version,
        in_file=entry.in_file,
        attention=entry.attention,
        subscription=outline.subscription or None,
        subscriptions=outline.subscriptions,
        source=outline.source or None,
        routes=list(outline.routes),
        feeds=outline.feeds,
        topics=outline.topics,
        sinks=outline.sinks,
    )


async def history(database: Database, name: str) -> list[VersionView]:
    """Newest first. It outlives the pipeline, so that a rollback can bring a deleted one back."""
    return await database.run(_history, name)


async def show(database: Database, name: str, number: int | None = None) -> DocumentView:
    async def read(tx: Transaction) -> DocumentView:
        view, stored = await _version(tx, name, number)
        return DocumentView(**view.model_dump(), name=name, document=stored.document)

    return await database.run(read)


async def apply(
    database: Database, file: Config, document: str, *, take_over: bool = False, label: str = "document"
) -> Changed:
    config = await in_thread(lambda: parse_managed(document, file, label))
    return await database.run(_put, file, config, document, "applied", take_over)


async def rollback(database: Database, file: Config, name: str, number: int | None = None) -> Changed:
    """Applies an earlier version as a new one: by default, the one before the newest."""
    if number is None:
        if len(known := await history(database, name)) == 1 and known[0].current:
            raise JorelError(f"pipeline {name!r} has no earlier version")
        number = known[1 if known[0].current else 0].version
    _, stored = await database.run(_version, name, number)
    config, document = await in_thread(lambda: _parse(name, stored, file))
    return await database.run(_put, file, config, document, f"rolled back to version {number}", False)


async def release(database: Database, name: str) -> PipelineView:
    """Hands a managed pipeline, with all that it holds, to the replicas' file."""

    async def hand_over(tx: Transaction) -> None:
        await registry.lock(tx)
        if not (await entry_named(tx, name)).in_file:
            raise JorelError(f"no running replica has {name!r} in its file: deploy that first, or nothing would run it")
        await registry.set_owner(tx, name, Owner.FILE, None)
        await Action("release", name).record(tx, 1)

    await database.run(hand_over)
    return next(each for each in await listing(database) if each.name == name)


async def finder(database: Database, file: Callable[[], Config]) -> Callable[[str], Pipeline]:
    """Finds any pipeline by name. The file is read, and a pipeline built, only when it is asked for."""

    async def managed(tx: Transaction) -> dict[str, Version | None]:
        entries = (await registry.entries(tx)).values()
        return {each.name: await registry.version(tx, each.name, each.version) for each in entries if each.version}

    def find(name: str) -> Pipeline:
        version = stored.get(name)
        return (_parse(name, version, file())[0] if version else file().named(name)).pipeline

    stored = await database.run(managed)
    return cache(find)


async def entry_named(tx: Transaction, name: str) -> Entry:
    if not (entry := (await registry.entries(tx)).get(name)):
        raise NotFound(f"there is no pipeline {name!r}")
    return entry


async def live_outlines(tx: Transaction, file: Config) -> dict[str, Outline]:
    """Every pipeline that runs or is about to. A pipeline that no file holds any more is left out."""
    entries, stored = await registry.entries(tx), await registry.outlines(tx)
    running = {name: stored[name] for name, each in entries.items() if each.version or each.in_file}
    return {name: outline_of(each) for name, each in file.all.items()} | running


def graph_faults(name: str, outline: Outline, others: dict[str, Outline]) -> list[str]:
    unknown = unknown_names("pipeline", [((), fed) for fed in outline.feeds], {*others, name})
    return [*(reason for _, reason in unknown), *conflicts(name, outline, others)]


def is_the_files(name: str, entry: Entry | None, file: Config) -> bool:
    return entry.owner is Owner.FILE if entry else name in file.all


async def _put(tx: Transaction, file: Config, config: Config, document: str, note: str, take_over: bool) -> Changed:
    await registry.lock(tx)
    name, outline, plugins = config.name, outline_of(config), config.pipeline.plugins
    entry = (await registry.entries(tx)).get(name)
    if is_the_files(name, entry, file) and not take_over:
        raise JorelError(f"pipeline {name!r} belongs to the config file: change it there, or apply with --take-over")
    if faults := graph_faults(name, outline, await live_outlines(tx, file)):
        raise JorelError("\n".join(faults))
    present = await registry.version(tx, name, entry.version) if entry and entry.version else None
    if present and not present.damaged and (present.document, present.plugins) == (document, plugins):
        return Changed(name=name, version=present.number, changed=False)
    await watermarks.register(tx, config.pipeline)  # so that `status` lists it even if no replica can load it
    number = await registry.add_version(tx, name, document, plugins, outline, note)
    await Action("apply", name, target=f"version {number}, {note}").record(tx, 1)
    return Changed(name=name, version=number, changed=True)


def _parse(name: str, stored: Version, file: Config) -> tuple[Config, str]:
    stored.require_intact()
    return parse_stored(stored.document, stored.plugins, file, f"{name}@{stored.number}")


async def _history(tx: Transaction, name: str) -> list[VersionView]:
    entry = (await registry.entries(tx)).get(name)
    if not (notes := await registry.version_notes(tx, name)):
        raise NotFound(f"pipeline {name!r} belongs to the config file" if entry else f"there is no pipeline {name!r}")
    current = entry.version if entry else None
    return [
        VersionView(
            version=each.number, created=to_datetime(each.created), note=each.note, current=each.number == current
        )
        for each in notes
    ]


async def _version(tx: Transaction, name: str, number: int | None) -> tuple[VersionView, Version]:
    view = next((each for each in await _history(tx, name) if number in (None, each.version)), None)
    if not view or not (stored := await registry.version(tx, name, view.version)):
        raise NotFound(f"pipeline {name!r} has no version {number}")
    return view, stored
