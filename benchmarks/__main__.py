import argparse
import json
import os
import statistics
import sys
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import races, scale
from benchmarks.stage import SYSTEMS, Shortfall

RACES = {
    "burst": races.burst,
    "debounce": races.debounce,
    "own-keys": partial(races.debounce, count=50_000, keys=50_000),
    "cancellable": races.cancellable,
    "punctual": races.punctual,
    "20B": partial(races.burst, size=20),
    "6kB": partial(races.burst, count=20_000, size=6_000),
    "1MB": partial(races.burst, count=100, size=1_000_000),
    "two-replicas": partial(races.burst, replicas=2),
}
ALONE = {
    "one-key": partial(races.debounce, keys=1),
    "three-replicas": partial(races.debounce, replicas=3),
    "all-1000": partial(races.aggregate, members=1_000),
    "all-10000": partial(races.aggregate, members=10_000),
    "steps": races.with_steps,
    "stuck-topic": scale.stuck_topic,
    "routes": scale.many_routes,
    "ordering-keys": scale.ordering_keys,
    "slow-network": scale.slow_network,
    "idle": scale.idle,
    "idle-pipelines": partial(scale.idle, pipelines=20),
    "flood": scale.beside_a_flood,
}
LONG = {
    "blocked-vacuum": scale.blocked_vacuum,
    "one-instant": scale.one_instant,
    "ten-million": scale.ten_million,
    "catch-up": scale.catch_up,
    "crowded-key": scale.crowded_key,
    "soak": scale.soak,
    "original": scale.original,
}
CASES = RACES | ALONE | LONG

parser = argparse.ArgumentParser(prog="make bench", description="Run nothing beside it.")
parser.add_argument(
    "cases", nargs="*", metavar="CASE", help=f"{', '.join(CASES)}; by default all but the last {len(LONG)}"
)
parser.add_argument("--peers", nargs="*", choices=list(SYSTEMS)[1:], default=["graphile-worker"])
parser.add_argument("--runs", type=int, default=1, help="the systems take turns, and the median is reported")
parser.add_argument(
    "--set", action="append", default=[], metavar="NAME=NUMBER", help="a case's parameter, such as count"
)
parser.add_argument("--save", type=Path, help="a JSON file to add the figures to")
options = parser.parse_args()
if unknown := set(options.cases) - CASES.keys():
    parser.error(f"no such case: {', '.join(sorted(unknown))}")
parameters = {name: json.loads(value) for name, _, value in (each.partition("=") for each in options.set)}
os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")

failed = False
for case in options.cases or [*RACES, *ALONE]:
    runs = {system: [] for system in ["jorel", *(options.peers if case in RACES else [])]}
    try:
        for system in [*runs] * options.runs:
            runs[system].append(uvloop.run(CASES[case](system, **parameters)))
    except Shortfall as shortfall:
        print(f"{case:15}{system:16}FAILED: {shortfall}", flush=True)
        failed = True
        continue
    medians = {
        system: {name: round(statistics.median(run[name] for run in each), 1) for name in each[0]}
        for system, each in runs.items()
    }
    for system, figures in medians.items():
        print(
            f"{case:15}{system:16}",
            *(f"{value:9,.{int(abs(value) < 100)}f} {name}" for name, value in figures.items()),
            flush=True,
        )
    if options.save:
        saved = json.loads(options.save.read_text()) if options.save.exists() else {}
        options.save.write_text(json.dumps(saved | {case: medians}, indent=1) + "\n")
sys.exit(failed)
