"""Routes as they were configured, so that any replica can finish a window under the config that opened it."""

from collections.abc import Iterable, Set

from jorel.config.build.destinations import destinations_in
from jorel.config.build.routes import VERSION_BYTES, rebuild_route
from jorel.core.destination import Destination
from jorel.core.pipeline import Pipeline
from jorel.core.routing import repeat_window
from jorel.core.windows import repeat
from jorel.store.db.arrays import byteas
from jorel.store.db.codec import guarded, intact
from jorel.store.db.connections import Transaction


class RouteVersions:
    """A pipeline's window steps and remote steps, by version. Those of earlier configs join as they are met."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.windows, self.remotes = dict(pipeline.windows), dict(pipeline.remotes)

    async def load(self, tx: Transaction, versions: Set[bytes]) -> dict[bytes, bytes]:
        """Loads the routes of these steps. Returns the definitions whose plugin settings had to be migrated."""
        for version in versions - self.windows.keys():
            if (route := repeat.route_in(version)) is not None:
                self.windows[version] = repeat_window(self.pipeline, route)
        if not (missing := {each[:VERSION_BYTES] for each in versions - self.windows.keys() - self.remotes.keys()}):
            return {}
        stored = await tx.rows(
            "SELECT version, definition FROM route_versions WHERE version = ANY (%s)", byteas(list(missing))
        )
        rebuilt = await tx.meanwhile(lambda: [rebuild_route(self.pipeline, *each) for each in stored])
        migrated = {}
        for (version, definition), (builder, present) in zip(stored, rebuilt, strict=True):
            self.windows |= builder.windows
            self.remotes |= builder.remotes
            if present != definition:
                migrated[version] = present
        return migrated


async def register(tx: Transaction, pipeline: Pipeline) -> None:
    versions = sorted(pipeline.definitions)
    tx.write(
        """
        INSERT INTO route_versions (pipeline, version, definition) SELECT %s, unnest(%s), unnest(%s)
        ON CONFLICT DO NOTHING
        """,
        pipeline.name,
        byteas(versions),
        byteas([pipeline.definitions[version] for version in versions]),
    )


async def destinations_of(tx: Transaction, pipelines: list[str]) -> list[tuple[str, Iterable[Destination]]]:
    """Those of each stored definition, after its pipeline's name."""
    rows = await tx.rows("SELECT pipeline, definition FROM route_versions WHERE pipeline = ANY (%s)", pipelines)
    read = guarded(lambda definition: list(destinations_in(definition)))
    return [(pipeline, intact(read(definition), ())) for pipeline, definition in rows]


def rewrite(tx: Transaction, version: bytes, definition: bytes) -> None:
    tx.write("UPDATE route_versions SET definition = %s WHERE version = %s", definition, version)
