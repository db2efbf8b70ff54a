"""Times `jorel backup` and `jorel restore` on a private Postgres: python benchmarks/backup.py [MESSAGES]"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import aclosing
from pathlib import Path

import psycopg
from psycopg.conninfo import make_conninfo

from jorel.config.load import parse_config
from jorel.core.envelope import Envelope, position
from jorel.core.receipts import PUBSUB_DRIFT, Origin
from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext
from jorel.dev.cluster import Cluster
from jorel.store.db import startup
from jorel.store.db.connections import Database
from jorel.store.ingest import watermarks
from jorel.store.ingest.batches import ingest
from jorel.store.pipelines.route_versions import RouteVersions

BODY_BYTES = 200
BATCH = 5_000
PIPELINE = parse_config("{project-id: benchmark, ingress-subscription: ingress, default: {topic-name: out}}").pipeline

# A child's peak memory starts at its parent's, so a small process stands between this one and the command.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10))
"""


async def fill(url: str, count: int) -> None:
    async with aclosing(Database(url)) as database:
        await startup.upgrade(database)
        await database.run(watermarks.register, PIPELINE)
        for first in range(0, count, BATCH):
            now = database.clock.now()
            inputs = [
                Envelope(os.urandom(BODY_BYTES), {"delay": str(3600 + n % 3600)}, "", now, position(now, str(n)))
                for n in range(first, min(first + BATCH, count))
            ]
            for routed in route_batch(PIPELINE, inputs, StepContext(now)):
                await database.run(ingest, RouteVersions(PIPELINE), Origin("ingress", PUBSUB_DRIFT), routed)


def measure(command: str, file: Path, url: str) -> None:
    started = time.monotonic()
    output = subprocess.check_output(
        [sys.executable, "-c", PEAK, sys.executable, "-m", "jorel", command, file],
        env=os.environ | {"JOR_EL_POSTGRES_URL": url},
        text=True,
    )
    summary, peak = output.splitlines()
    print(f"{command}: {time.monotonic() - started:.1f} s, at most {peak} MiB in memory. {summary}")


def main(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder, Cluster(Path(folder, "postgres")) as cluster:
        asyncio.run(fill(cluster.url, count))
        with psycopg.connect(cluster.url, autocommit=True) as connection:
            connection.execute("CREATE DATABASE restored")
        file = Path(folder, "backup")
        measure("backup", file, cluster.url)
        measure("restore", file, make_conninfo(cluster.url, dbname="restored"))
        print(f"file: {file.stat().st_size / 1e6:,.0f} MB")
        cluster.crash()  # quicker than a checkpoint of data that nobody wants


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
