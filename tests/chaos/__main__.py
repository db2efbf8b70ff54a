import argparse
import os
import sys
import tempfile
import time
from pathlib import Path

import uvloop

from tests.chaos import faults
from tests.chaos.campaign import Campaign, schedule

parser = argparse.ArgumentParser(prog="make chaos", description="Inject faults into three replicas under load.")
parser.add_argument("--messages", type=int, default=1_000_000)
parser.add_argument("--faults", type=int, default=200)
parser.add_argument("--gap", type=float, default=1.5, help="the least seconds between faults")
parser.add_argument("--seed", type=int, default=1, help="fixes the load and the order of faults, but not their timing")
parser.add_argument("--logs", type=Path, help="a new folder in which to keep the replicas' logs and the database")
options = parser.parse_args()
os.environ.update(NO_GCE_CHECK="true", GRPC_VERBOSITY="NONE", GRPC_ENABLE_FORK_SUPPORT="0")
started = time.monotonic()


def say(text):
    print(f"{time.monotonic() - started:5.0f} s  {text}", flush=True)


if not faults.FAKETIME:
    say("no replica gets a wrong clock, since libfaketime is missing (apt-get install libfaketime)")
with tempfile.TemporaryDirectory(prefix="jorel-chaos-") as scratch:
    folder = (options.logs or Path(scratch)).absolute()
    folder.mkdir(exist_ok=not options.logs)
    campaign = Campaign(folder, options.seed, say=say)
    verdict = uvloop.run(
        campaign.run(options.messages, schedule(faults.ALL, options.faults, options.seed), options.gap)
    )
say(", ".join(f"{count} {name}" for name, count in sorted(campaign.injected.items())))
say(f"{len(campaign.workload.inputs):,} inputs, {verdict.outputs:,} outputs, of which {verdict.repeats:,} were repeats")
for promise, count in verdict.broken.items():
    say(f"BROKEN: {promise} ({count:,}), such as {verdict.examples[promise]}")
say("Some promises were broken." if verdict.broken else "None lost, none early, none counted twice.")
sys.exit(bool(verdict.broken))
