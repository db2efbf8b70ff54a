"""Who owns each pipeline, the file or the API, and the numbered versions of those that the API owns."""

from collections.abc import Mapping
from enum import StrEnum

import msgspec

from jorel.config.outline import Outline
from jorel.core.times import SECOND
from jorel.errors import JorelError
from jorel.store.db.arrays import texts
from jorel.store.db.codec import Damaged, clean, decoder, encode, guarded, intact
from jorel.store.db.connections import Transaction

REPORT_EVERY = SECOND
_FRESH = 5 * SECOND  # how long a replica's report counts

_decode_outline = decoder(Outline)
_decode_plugins = decoder(dict[str, int])
_decode_document = guarded(bytes.decode)
# These stand in for damaged values, which are worked out from the config and are written again with it.
_NO_OUTLINE = Outline("", "", [], [], [], {}, {})
_NO_PLUGINS: dict[str, int] = {}


class Owner(StrEnum):
    FILE = "file"
    API = "api"


class Entry(msgspec.Struct):
    name: str
    owner: Owner
    version: int | None  # None for the file's, and for one that is being deleted
    plugins: dict[str, int]  # the versions that its stored state was last migrated to
    in_file: bool  # whether a live replica's file holds it
    running_at: int
    attention: str | None


class VersionNote(msgspec.Struct):
    number: int
    created: int
    note: str


class Version(VersionNote):
    document: str
    plugins: dict[str, int]  # the versions that its plugins' settings are written for
    damaged: bool

    def require_intact(self) -> None:
        if self.damaged:
            raise JorelError(f"the stored version {self.number} is damaged: apply the pipeline again, or roll it back")


async def lock(tx: Transaction) -> None:
    """Changes go one at a time, so that two which are each sound cannot make a cycle together."""
    await tx.execute("SELECT pg_advisory_xact_lock(hashtext('jorel'), hashtext('registry'))")


async def entries(tx: Transaction) -> dict[str, Entry]:
    rows = await tx.rows(
        """
        SELECT pipeline, owner, version, plugins, filed_at > %(fresh)s, running_at,
            CASE WHEN attention_at > %(fresh)s THEN attention END
        FROM registry ORDER BY pipeline
        """,
        fresh=tx.now - _FRESH,
    )
    return {
        name: Entry(name, Owner(owner), version, intact(_decode_plugins(plugins or b""), _NO_PLUGINS), *reported)
        for name, owner, version, plugins, *reported in rows
    }


async def outlines(tx: Transaction, owner: Owner | None = None) -> dict[str, Outline]:
    rows = await tx.rows("SELECT pipeline, owner, outline FROM registry ORDER BY pipeline")
    return {
        name: intact(_decode_outline(outline), _NO_OUTLINE)
        for name, its_owner, outline in rows
        if owner in (None, its_owner)
    }


async def claim_for_file(tx: Transaction, name: str, outline: Outline) -> None:
    """It never takes what the API owns, so replicas with different files cannot make a pipeline flap."""
    await tx.execute(
        """
        INSERT INTO registry (pipeline, owner, outline, filed_at) VALUES (%s, 'file', %s, %s)
        ON CONFLICT (pipeline) DO UPDATE SET outline = excluded.outline WHERE registry.owner = 'file'
        """,
        name,
        encode(outline),
        tx.now,
    )


async def report(
    tx: Transaction, in_file: list[str], running: list[str], attention: Mapping[str, str | None]
) -> dict[str, Entry]:
    """One replica's view. A reason of None withdraws what it reported before."""
    await tx.begun()
    tx.write(
        """
        UPDATE registry SET
            filed_at = CASE WHEN pipeline = ANY (%(in_file)s) THEN %(now)s ELSE filed_at END,
            running_at = CASE WHEN pipeline = ANY (%(running)s) THEN %(now)s ELSE running_at END
        WHERE pipeline IN (
            SELECT pipeline FROM registry WHERE pipeline = ANY (%(in_file)s || %(running)s) ORDER BY pipeline FOR UPDATE
        )
        """,
        in_file=texts(in_file),
        running=texts(running),
        now=tx.now,
    )
    for name, reason in attention.items():
        await tx.execute(
            "UPDATE registry SET attention = %s, attention_at = %s WHERE pipeline = %s",
            reason and clean(reason),
            tx.now,
            name,
        )
    return await entries(tx)


async def add_version(
    tx: Transaction, name: str, document: str, plugins: Mapping[str, int], outline: Outline, note: str
) -> int:
    """Makes it the pipeline's present version, and the API its owner. The caller holds the lock."""
    number = await tx.value(
        """
        WITH added AS (
            INSERT INTO pipeline_versions (pipeline, version, created, note, document, plugins)
            SELECT %(name)s, coalesce(max(version), 0) + 1, %(now)s, %(note)s, %(document)s, %(plugins)s
            FROM pipeline_versions WHERE pipeline = %(name)s
            RETURNING version
        )
        INSERT INTO registry (pipeline, owner, version, outline) SELECT %(name)s, 'api', version, %(outline)s FROM added
        ON CONFLICT (pipeline) DO UPDATE SET owner = 'api', version = excluded.version, outline = excluded.outline
        RETURNING version
        """,
        name=name,
        now=tx.now,
        note=note,
        document=document.encode(),
        plugins=encode(plugins),
        outline=encode(outline),
    )
    return int(number)


async def version(tx: Transaction, name: str, number: int) -> Version | None:
    rows = await tx.rows(
        "SELECT created, note, document, plugins FROM pipeline_versions WHERE pipeline = %s AND version = %s",
        name,
        number,
    )
    for created, note, document, plugins in rows:
        written_for = _decode_plugins(plugins)
        damaged = isinstance(written_for, Damaged) or isinstance(_decode_document(document), Damaged)
        text = document.decode(errors="backslashreplace")
        return Version(number, created, note, text, intact(written_for, _NO_PLUGINS), damaged)
    return None


async def version_notes(tx: Transaction, name: str) -> list[VersionNote]:
    """Newest first."""
    return await tx.rows_of(
        VersionNote, "SELECT version, created, note FROM pipeline_versions WHERE pipeline = %s ORDER BY 1 DESC", name
    )


async def set_owner(tx: Transaction, name: str, owner: Owner, number: int | None) -> None:
    await tx.execute("UPDATE registry SET owner = %s, version = %s WHERE pipeline = %s", owner.value, number, name)


def set_plugins(tx: Transaction, name: str, plugins: Mapping[str, int]) -> None:
    tx.write("UPDATE registry SET plugins = %s WHERE pipeline = %s", encode(plugins), name)
