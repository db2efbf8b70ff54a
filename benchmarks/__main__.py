import argparse
import inspect
import json
import os
import statistics
import sys
import textwrap
from pathlib import Path

import uvloop

from benchmarks.cases import CASES, DEFAULT_RATES, GROUPS, WITH_PEERS
from benchmarks.stage import Shortfall
from benchmarks.systems import SYSTEMS

_NAMED = {
    "seconds": "of steady traffic",
    "replicas": "of each system",
    "hold": "the seconds for which a backlog is delayed",
    "dedup_window": "of the soak, in seconds; a sixth of its length by default",
    "trace_window": "the same",
}


def positive(text):
    if int(text) < 1:
        raise ValueError(text)
    return int(text)


def setting(text):
    name, _, value = text.partition("=")
    return name.replace("-", "_"), json.loads(value)


def takes(case):
    return inspect.signature(CASES[case]).parameters.keys() - {"system"}


def parse():
    groups = (f"{group}: {', '.join(cases)}" for group, cases in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="make bench",
        description="Run nothing beside it.",
        epilog="\n".join(textwrap.fill(each, subsequent_indent="  ", break_on_hyphens=False) for each in groups),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", default=["races"], help="cases or groups from below; by default, races")
    who = parser.add_mutually_exclusive_group()
    who.add_argument("--systems", nargs="+", choices=SYSTEMS, metavar="NAME", help=f"to race: {', '.join(SYSTEMS)}")
    who.add_argument("--peers", nargs="*", choices=list(SYSTEMS)[1:], metavar="NAME", help="to race, besides jorel")
    parser.set_defaults(peers=["graphile-worker", "bullmq"])
    add("--rate", nargs="+", type=positive, help="messages a second, with a run for each; where ceiling starts")
    for name, meaning in _NAMED.items():
        add(f"--{name.replace('_', '-')}", type=positive, metavar="N", help=meaning)
    add("--set", action="append", type=setting, default=[], metavar="NAME=NUMBER", help="such as count or waiting")
    add("--runs", type=positive, default=1, help="the systems take turns, and the median is reported")
    add("--save", type=Path, help="a JSON file to add the figures to")
    options = parser.parse_args()
    options.cases = [case for name in options.cases for case in GROUPS.get(name, [name])]
    if unknown := set(options.cases) - CASES.keys():
        parser.error(f"no such case: {', '.join(sorted(unknown))}")
    options.set = {name: value for name in [*_NAMED, "rate"] if (value := getattr(options, name))} | dict(options.set)
    if unused := options.set.keys() - {name for case in options.cases for name in takes(case)}:
        parser.error(f"none of these cases takes: {', '.join(sorted(unused))}")
    return options


def race(name, case, systems, runs, parameters):
    """Prints and returns each system's medians. One that fails has none, and the others go on."""
    results = {system: [] for system in systems}
    for run in range(1, runs + 1):
        for system in systems:
            if (each := results[system]) is None:
                continue
            try:
                each.append(uvloop.run(case(system, **parameters)))
            except Shortfall as shortfall:
                print(f"{name:19} {system:16}FAILED: {shortfall}", flush=True)
                results[system] = None
                continue
            if run == runs:
                results[system] = {key: round(statistics.median(one[key] for one in each), 2) for key in each[0]}
                shown = (f"{v:,.{(abs(v) < 100) + (abs(v) < 10)}f} {key}" for key, v in results[system].items())
                print(f"{name:19} {system:16}{' | '.join(shown)}", flush=True)
    return {system: medians or {} for system, medians in results.items()}


def main():
    options, failed = parse(), False
    os.environ.update(GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
    for case in options.cases:
        systems = (options.systems or ["jorel", *options.peers]) if case in WITH_PEERS else ["jorel"]
        given = {"pace": min(SYSTEMS[system].pace for system in systems)} | options.set
        given = {name: value for name, value in given.items() if name in takes(case)}
        rates = given.pop("rate", None) or DEFAULT_RATES.get(case)
        for rate in rates if isinstance(rates, list) else [rates]:
            parameters = given | ({"rate": rate} if rate else {})
            name = " ".join([case, *(f"{key}={parameters[key]}" for key in ("rate", "replicas") if key in parameters)])
            medians = race(name, CASES[case], systems, options.runs, parameters)
            failed |= not all(medians.values())
            if options.save:
                saved = json.loads(options.save.read_text()) if options.save.exists() else {}
                options.save.write_text(json.dumps(saved | {name: medians}, indent=1) + "\n")
    return failed


sys.exit(main())
