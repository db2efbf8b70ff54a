"""A finished run's figures, as data and as text."""

import bisect
import itertools
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from jorel.dev.load.accounts import Accounts

_EDGES_MS = (0, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000)
_BUCKETS = ("early", *(f"{low}-{high} ms" for low, high in itertools.pairwise(_EDGES_MS)), f"{_EDGES_MS[-1]}+ ms")
_BAR_WIDTH = 40


def figures(accounts: Accounts) -> dict[str, Any]:
    lateness = sorted(round(seconds * 1000, 2) for seconds in accounts.lateness)
    cuts = [0, *(bisect.bisect_left(lateness, edge) for edge in _EDGES_MS), len(lateness)]
    histogram = {name: end - start for name, (start, end) in zip(_BUCKETS, itertools.pairwise(cuts), strict=True)}
    counts = {
        "sent": accounts.sent,
        "received": accounts.received,
        "lost": accounts.missing,
        "repeated": accounts.repeated,
        "early": histogram["early"],
    }
    if accounts.windows:
        counts |= {"windows": accounts.windows, "in_two_windows": accounts.in_two_windows}
    if accounts.foreign:
        counts["ignored"] = accounts.foreign
    return counts | {"lateness_ms": _spread(lateness), "histogram": histogram}


def _spread(ordered: Sequence[float]) -> dict[str, float]:
    if not ordered:
        return {}
    return {
        "mean": round(statistics.fmean(ordered), 2),
        "p50": ordered[math.ceil(len(ordered) * 0.5) - 1],
        "p99": ordered[math.ceil(len(ordered) * 0.99) - 1],
        "max": ordered[-1],
    }


def lines(report: dict[str, Any]) -> Iterator[str]:
    for name, value in report.items():
        if not isinstance(value, dict):
            yield f"{name.replace('_', ' '):<21}{value if isinstance(value, str) else format(value, ',')}"
    if not (spread := report.get("lateness_ms")):
        return
    yield f"{'lateness':<21}" + "  ".join(f"{name} {value:+,.1f} ms" for name, value in spread.items())
    yield ""
    buckets = list(report["histogram"].items())
    filled = [index for index, (_, count) in enumerate(buckets) if count]
    tallest = max(report["histogram"].values())
    for name, count in buckets[filled[0] : filled[-1] + 1]:
        yield f"{name:>14} {count:>10,}  {'#' * math.ceil(_BAR_WIDTH * count / tallest)}".rstrip()
