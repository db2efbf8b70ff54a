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
parser.add_argument("--gap", type=float, default=5, help="the least seconds between faults")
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
    # The first quarter has only faults that must make nothing late. After that nearly every moment has an excuse.
    calm = options.faults // 4
    order = schedule(faults.HARMLESS, calm, options.seed) + schedule(faults.ALL, options.faults - calm, options.seed)
    verdict = uvloop.run(campaign.run(options.messages, order, options.gap))
say(", ".join(f"{count} {name}" for name, count in sorted(campaign.injected.items())))
say(f"{len(campaign.workload.inputs):,} inputs, {verdict.outputs:,} outputs, of which {verdict.repeats:,} were repeats")
say(f"{verdict.timed:,} outputs had no excuse to be late, and the latest of them was {verdict.latest:.2f} s late")
for promise, count in verdict.broken.items():
    say(f"BROKEN: {promise} ({count:,}), such as {verdict.examples[promise]}")
say("Some promises were broken." if verdict.broken else "None lost, early, late or counted twice.")
sys.exit(bool(verdict.broken))
