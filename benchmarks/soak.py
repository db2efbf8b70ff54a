"""A long run of `orders`, which shows whether storage and memory level off."""

import asyncio
import time
from typing import NamedTuple

from benchmarks.ledger import Ledger
from benchmarks.orders import shop_day
from benchmarks.stage import CONFIG, Shortfall, spread, staged
from benchmarks.steady import PUBSUB_SECONDS, Sender

# With indexes and TOAST. Partitions count toward their parent.
_SIZES = """
SELECT coalesce(pg_partition_root(oid), oid::regclass)::text, coalesce(sum(pg_total_relation_size(oid)), 0)::bigint
FROM pg_class
WHERE relkind = 'r' AND relnamespace::regnamespace::text !~ '^(pg_|information_schema$)'
GROUP BY 1 ORDER BY 1
"""
_LEVEL = 0.02  # vacuum makes sizes wander, so growth under this share in a quarter of the run is none
_MOST_UNACKED = 1_000_000


class _Sample(NamedTuple):
    sent: int
    sizes: dict
    p99: float
    mb: float


def _sizes(stage):
    with stage.connect() as connection:
        return dict(connection.execute(_SIZES).fetchall())


async def _watch(stage, sender, ledger, seconds, every):
    samples, start = [], time.time()
    for number in range(1, int(seconds / every) + 1):
        await asyncio.sleep(start + number * every - time.time())
        if stage.ingress.unacked > _MOST_UNACKED:
            raise Shortfall(f"{stage.ingress.unacked:,} messages are unread")
        late, ledger.lateness = spread(ledger.lateness), []
        behind, sender.behind_ms = sender.behind_ms, 0.0
        now = _Sample(sender.sent, await asyncio.to_thread(_sizes, stage), late["p99 ms"], stage.memory_mb())
        samples.append(now)
        print(
            f"minute {number * every / 60:.4g}: {sum(now.sizes.values()) / 1e6:,.1f} MB stored, "
            f"replica {now.mb:.0f} MB, p99 {now.p99:,.0f} ms, load behind {behind:,.0f} ms\n   ",
            ", ".join(f"{table} {size / 1e6:,.2f}" for table, size in now.sizes.items()),
            flush=True,
        )
    return samples


def _report(samples, remembered):
    """Compares the peak of the last quarter with that of the quarter before."""
    quarter = len(samples) // 4
    earlier, last = samples[-2 * quarter : -quarter], samples[-quarter:]
    sent = last[-1].sent - earlier[-1].sent

    def row(name, size):
        before, after = max(map(size, earlier)), max(map(size, last))
        print(f"{name:28}{after / 1e6:10,.2f}{after / remembered:24,.1f}{(after - before) / sent:24,.1f}")
        return before, after

    print(f"{'table':28}{'MB':>10}{'B/msg in the window':>24}{'B/msg still gained':>24}")
    for table in last[-1].sizes:
        row(table, lambda sample, table=table: sample.sizes.get(table, 0))
    before, after = row("all", lambda sample: sum(sample.sizes.values()))
    growth = after / before - 1
    print(f"The size {'levelled off' if growth < _LEVEL else 'did NOT level off'}: {growth:+.1%} in the last quarter.")
    return {"stored MB": after / 1e6, "B/msg in the window": after / remembered, "% gained": 100 * growth}


async def soak(system, seconds=3600, rate=1_000, replicas=1, dedup_window=None, trace_window=None, every=60):
    """The windows are in seconds, and by default each passes six times. It prints `every` so many seconds."""
    dedup_window, trace_window = (each or max(1, round(seconds / 6)) for each in (dedup_window, trace_window))
    async with staged() as stage:
        stage.broker.latency, ledger = PUBSUB_SECONDS, Ledger()
        await stage.start(system, f"{CONFIG}dedup-window: {dedup_window}s\ntrace-window: {trace_window}s\n", replicas)
        sender, cpu = Sender(stage, ledger), stage.cpu_seconds()
        samples, _ = await asyncio.gather(
            _watch(stage, sender, ledger, seconds, min(every, seconds / 4)), sender.send(shop_day(rate, seconds))
        )
        await sender.finish()
        costs = stage.cpu_a_message(cpu, sender.sent)
    storage = _report(samples, rate * min(seconds, max(dedup_window, trace_window)))
    print(f"Of {sender.sent:,} sent:", ", ".join(f"{n:,} {name}" for name, n in ledger.faults.items()), flush=True)
    ledger.check()
    worst = max((sample.p99 for sample in samples if sample.p99 < float("inf")), default=float("inf"))
    return storage | costs | {"worst p99 ms": worst, "MB at the end": samples[-1].mb}
