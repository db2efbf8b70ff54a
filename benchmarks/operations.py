"""How quickly the operations answer with 1,000,000 outputs waiting, 100,000 windows and 100,000 dead letters.

    .venv/bin/python benchmarks/operations.py seed FOLDER
    .venv/bin/python benchmarks/operations.py select FOLDER
    .venv/bin/python benchmarks/operations.py measure FOLDER

FOLDER holds a private Postgres. Measuring replays the dead letters, so seed a new folder to measure again.
"""

import asyncio
import os
import random
import resource
import socket
import statistics
import subprocess
import sys
import time
from contextlib import aclosing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import uvicorn

from jorel.config import parse_config
from jorel.core.envelope import Envelope, position
from jorel.core.receipts import PUBSUB_DRIFT, Origin
from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext
from jorel.dev.cluster import Cluster
from jorel.operations import bulk, waiting
from jorel.operations.scan import last_of
from jorel.store import tallies
from jorel.store.db import startup
from jorel.store.db.connections import Database
from jorel.store.ingest import watermarks
from jorel.store.ingest.batches import ingest
from jorel.store.pipelines.route_versions import RouteVersions
from jorel.web.api import create_api
from jorel.web.tokens import Token

WAITING, WINDOWS, DEAD, BATCH, ROUTES, TRIES = 1_000_000, 100_000, 100_000, 2_000, 4, 10
CONFIG = f"""
project-id: benchmark
ingress-subscription: ingress-subs
default: {{topic-name: out}}
routing: [
  {", ".join(f"{{message-type: t{n}, topic-name: out}}" for n in range(1, ROUTES))},
  {{message-type: digest, topic-name: out, aggregation: all}}
]
"""
PIPELINE = parse_config(CONFIG).pipeline


async def seed(database: Database) -> None:
    """JSON bodies of 200 bytes, due over a day. A fifth have a key, and one key is in every batch."""
    await startup.upgrade(database)
    await database.run(watermarks.register, PIPELINE)
    draw = random.Random(1)
    for start in range(0, WAITING + WINDOWS + DEAD, BATCH):
        now, batch = database.clock.now(), []
        for number in range(start, start + BATCH):
            attributes = {"message-type": f"t{number % ROUTES}", "tenant": f"tenant-{number % 1000}"}
            if number < WAITING + WINDOWS:
                attributes["delay"] = str(draw.randrange(0, 86_400, 10))
            if not number % 5:
                attributes["aggregation-id"] = f"order-{number}" if number % BATCH else "hot"
            if WAITING <= number < WAITING + WINDOWS:
                attributes |= {"message-type": "digest", "aggregation-id": f"user-{number}"}
            body = b'{"customer": "c-%07d", "note": "%b"}' % (number, b"x" * 163)
            batch.append(Envelope(body, attributes, "", now, position(now, str(number))))
        for routed in route_batch(PIPELINE, batch, StepContext(now)):
            await database.run(ingest, RouteVersions(PIPELINE), Origin("seed", PUBSUB_DRIFT), routed)
        if not (start + BATCH) % (25 * BATCH):
            await _fold(database)


async def _fold(database: Database) -> None:
    """As a replica's housekeeping would."""
    while (await database.run(tallies.fold, 0))[1]:
        pass


async def select(database: Database) -> None:
    """CPU time is this process's, without Postgres's."""
    await _fold(database)
    start = datetime.now(UTC) + timedelta(hours=12)
    hour = {"due_after": start, "due_before": start + timedelta(hours=1)}
    for name, fields in {
        "outputs in an hour": hour | {"only": "outputs"},
        "outputs and members in an hour": hour,
        "the first windows": {"only": "windows"},
    }.items():
        times = []
        for _ in range(TRIES):
            started = _clocks()
            page = await waiting.waiting(database, waiting.WaitingQuery(**fields))
            times.append(_since(started))
        wall, cpu = (1000 * statistics.median(each) for each in zip(*times, strict=True))
        print(f"{name}, 100 of {page.total:,}: median {wall:.0f} ms, CPU {cpu:.0f} ms")
    for where in ("attributes.tenant == 'tenant-7'", "data.customer == 'c-0500005'", "data.note.contains('y')"):
        started = _clocks()
        found = await last_of(bulk.count(database, bulk.Counting(where=where)), in_one_call=False)
        wall, cpu = (found.looked_at / each for each in _since(started))
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(f"{where} selects {found.count:,}: {wall:,.0f} a second, {cpu:,.0f} a CPU second, peak {megabytes} MB")


def _clocks() -> tuple[float, float]:
    return time.perf_counter(), time.process_time()


def _since(started: tuple[float, float]) -> list[float]:
    return [now - then for now, then in zip(_clocks(), started, strict=True)]


async def measure(database: Database, folder: Path) -> None:
    app = create_api(database, [Token("token")], lambda _: PIPELINE)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        serving = asyncio.create_task(server.serve([listener]))
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/api/v1/"
        async with httpx.AsyncClient(base_url=url, headers={"authorization": "Bearer token"}, timeout=60) as client:
            routes = (await client.get("status")).json()["routes"]
            print({name: sum(each[name] for each in routes) for name in ("waiting", "overdue", "dead_letters")})
            for path in ("status", "charts", "waiting", "trace?id=order-500005", "trace?id=hot", "dead-letters"):
                times = []
                for _ in range(TRIES):
                    started = time.perf_counter()
                    (await client.get(path)).raise_for_status()
                    times.append(1000 * (time.perf_counter() - started))
                print(f"GET {path}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms")
        server.should_exit = True
        await serving
    (folder / "config.yaml").write_text(CONFIG)
    print(f"jorel --help: {min(_command(database, folder, '--help') for _ in range(3)):.2f} s")
    print(f"jorel status: {_command(database, folder, 'status'):.2f} s")
    seconds = _command(database, folder, "dead-letters", "replay", "--all", "--yes", "--set", "delay=1h")
    left = await database.run(lambda tx: tx.value("SELECT count(*) FROM dead_letters"))
    print(f"replay: {(sum(each['dead_letters'] for each in routes) - left) / seconds:,.0f} a second, start included")


def _command(database: Database, folder: Path, *arguments: str) -> float:
    started, variables = time.perf_counter(), os.environ | {"JOR_EL_POSTGRES_URL": database.url}
    command = [sys.executable, "-m", "jorel", *arguments]
    subprocess.run(command, cwd=folder, env=variables, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


async def main(step: str, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with Cluster(folder) as cluster:
        async with aclosing(Database(cluster.url)) as database:
            await (measure(database, folder) if step == "measure" else {"seed": seed, "select": select}[step](database))


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1], Path(sys.argv[2]).resolve()))
