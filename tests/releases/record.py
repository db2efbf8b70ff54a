"""Records today's format, once for each release that changes it: python -m tests.releases.record FOLDER

The folder holds config.yaml and managed.yaml, and gains a dump and a backup with every kind of stored state.
"""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from jorel.config import load_config
from jorel.core.effects import DeadLetter, Stage
from jorel.core.envelope import Envelope, position
from jorel.core.times import SECOND, parse_instant
from jorel.dev.cluster import Cluster
from jorel.dev.programs import find_programs
from jorel.store import tallies
from jorel.store.history import packing
from jorel.store.ingest import bookmarks, schedules
from jorel.store.keys import firing
from jorel.store.outbox import lanes
from jorel.store.outbox.settle import Result
from tests.support.stepped_store import SteppedStore

THEN = parse_instant("2025-06-01T00:00:00Z")
_ids = itertools.count(1)


def message(data, ordering_key="", **attributes):
    attributes = {name.replace("_", "-"): value for name, value in {"delay": "60", **attributes}.items()}
    return Envelope(str(data).encode(), attributes, ordering_key, THEN, position(THEN, str(next(_ids))))


def keyed(message_type, *bodies, delay="60"):
    return [message(data, message_type=message_type, aggregation_id="key", delay=delay) for data in bodies]


async def fill(url, folder):
    store = SteppedStore(url)
    store.now, store.source = THEN, load_config(folder / "config.yaml").subscription_named(None)
    await store.start(pipeline := load_config(folder / "config.yaml").pipeline)
    await store.run(schedules.register, pipeline)
    await store.receive(
        [
            *keyed("kept", 100, 200, delay="0"),
            *keyed("sliding", 1, 2, delay="0"),
            *keyed("failing", "member", delay="0"),
        ]
    )
    await store.run_until(THEN)
    await store.run(tallies.fold, 0)
    store.now += pipeline.trace_window  # so that a pack is due
    await store.run(packing.pack, pipeline)
    store.now = THEN
    await store.receive(
        [
            message("plain \0 é", jorel_dedup_id="taken"),
            message("keyed", aggregation_id="order"),
            message("first in order", "line"),
            message("second in order", "line"),
            message("input", delay="soon"),
            message("", aggregation_id="paid", jorel_control="cancel"),
            message("", aggregation_id="hurried", jorel_control="flush"),
            message("refused", delay="0"),
            message("leased", delay="0"),
            *keyed("last", "stale", "staler"),
            *keyed("all", *range(6)),
            *keyed("kept", 300),
            *keyed("chained", 20, 22),
            *keyed("paused", "resumed"),
            *keyed("series", "debounced", delay="0"),
        ]
    )
    await store.receive(keyed("last", "fresh"))
    store.now += SECOND
    await store.run(firing.fire_due, store.routes, 100)
    [lane] = [lane for lane, due, _ in await store.run(lanes.ready_times) if due <= store.now]
    refused = await store.claim(lane, 1)
    await store.claim(lane, 1)
    letter = DeadLetter(refused.messages[0], "the topic refused it", lane.route, Stage.OUTPUT, str(lane.destination))
    await store.settle(refused, Result(dead={0: letter}, error="and then it failed"))
    await store.receive([message(f"limited {n}", message_type="limited", delay="0") for n in range(3)])
    store.obeys_limits = True
    await store.claim(next(lane for lane in await store.lanes() if lane.route == "limited"))
    await store.run(bookmarks.update, pipeline.name, "file", lambda mark, now: mark.reserved(0, 10, b"holder", now))
    await store.database.aclose()


def main(folder):
    with tempfile.TemporaryDirectory() as scratch, Cluster(Path(scratch)) as cluster:

        def jorel(*arguments):
            environment = os.environ | {"JOR_EL_POSTGRES_URL": cluster.url}
            subprocess.run([sys.executable, "-m", "jorel", *arguments], cwd=folder, env=environment, check=True)

        asyncio.run(fill(cluster.url, folder))
        jorel("pause", "paused")
        jorel("pipelines", "apply", "managed.yaml")
        jorel("backup", "backup.jorel")
        command = [find_programs() / "pg_dump", "--schema=jorel", "--inserts", "--no-owner", cluster.url]
        lines = subprocess.check_output(command, text=True).splitlines()
        (folder / "dump.sql").write_text(
            "".join(f"{line}\n" for line in lines if line and not line.startswith(("--", "\\")))
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
