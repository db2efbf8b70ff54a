"""Routes as they were configured, so that any replica can finish a window under the config that opened it."""

from collections.abc import Set

from jorel.config.build import VERSION_BYTES, rebuild_windows
from jorel.core.pipeline import Pipeline
from jorel.store.arrays import byteas
from jorel.store.database import Transaction


async def register(tx: Transaction, pipeline: Pipeline) -> None:
    versions = sorted(pipeline.definitions)
    await tx.execute(
        """
        INSERT INTO route_versions (pipeline, version, definition) SELECT %s, unnest(%s), unnest(%s)
        ON CONFLICT DO NOTHING
        """,
        pipeline.name,
        byteas(versions),
        byteas([pipeline.definitions[version] for version in versions]),
    )


async def missing(tx: Transaction, pipeline: Pipeline, versions: Set[bytes]) -> dict[bytes, bytes]:
    """The definitions of those window versions that the pipeline has not loaded."""
    if not (wanted := {version[:VERSION_BYTES] for version in versions - pipeline.windows.keys()}):
        return {}
    return dict(
        await tx.rows("SELECT version, definition FROM route_versions WHERE version = ANY (%s)", byteas(list(wanted)))
    )


def load(pipeline: Pipeline, definitions: dict[bytes, bytes]) -> dict[bytes, bytes]:
    """Returns the definitions that had to be migrated."""
    migrated = {}
    for version, definition in definitions.items():
        builder, present = rebuild_windows(pipeline, version, definition)
        pipeline.windows.update(builder.windows)
        pipeline.remotes.update(builder.remotes)
        pipeline.may_block |= builder.may_block
        if present != definition:
            migrated[version] = present
    return migrated
