"""The systems that race, and how each is started."""

import sys
from pathlib import Path
from typing import NamedTuple

PEERS = Path(__file__).parents[1] / ".jorel/peers"
# Postgres syncs its log before it answers, so Redis must too.
REDIS = ["redis-server", "--bind", "127.0.0.1", "--appendonly", "yes", "--appendfsync", "always", "--save", ""]


class System(NamedTuple):
    command: list
    pace: int  # it stores at least this many a second. The slowest in a race sets the hold for all
    on_redis: bool = False


SYSTEMS = {
    "jorel": System([sys.executable, "-m", "jorel", "run"], 10_000),
    "graphile-worker": System(["node", PEERS / "graphile_worker.mjs"], 7_000),
    "bullmq": System(["node", PEERS / "bullmq.mjs"], 3_500, on_redis=True),
    "pg-boss": System(["node", PEERS / "pg_boss.mjs"], 6_000),
    "pgqueuer": System([PEERS / "venv/bin/python", PEERS / "with_pgqueuer.py"], 2_500),
    "apscheduler": System([PEERS / "venv/bin/python", PEERS / "with_apscheduler.py"], 200),
}
