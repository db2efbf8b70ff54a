"""The checker's account of repeats: each ticks on time until a later repeat or a cancel on its key ends it."""

import json
import math
from collections import defaultdict

from jorel.core.times import parse_instant
from tests.chaos.lateness import CERTAIN, LATEST


def seconds(instant):
    return parse_instant(instant) / 1e6


def check_repeats(inputs, outputs, excuses, verdict):
    """Takes the first copy of each tick."""
    ticks = defaultdict(dict)  # for each repeat, when the tick that ends each period went out
    for output in outputs:
        each = inputs[number := json.loads(output.data)[0]]
        time = seconds(output.attributes["jorel-tick"])
        periods = round((time - each.published) / each.delay) if each.kind == "repeated" else 0
        if periods < 1 or abs(each.published + periods * each.delay - time) > 1e-5:
            verdict.fail("a tick at a wrong time", (each, output))
            continue
        if periods in ticks[number]:
            verdict.fail("a tick with two ids", (each, output))
        if output.at < time:
            verdict.fail("early", (each, output))
        verdict.judge_time(output, max(time, each.offered), excuses)
        ticks[number].setdefault(periods, output.at)
    ends = {}  # by key, when the next repeat or cancel was published, and when any later one was first acked
    for number in reversed(range(len(inputs))):
        if (each := inputs[number]).kind in ("repeated", "unsubscribed"):
            published, acked = ends.get(each.key, (math.inf, math.inf))
            if each.kind == "repeated":
                _check_one(each, ticks[number], published, acked, excuses, verdict)
            ends[each.key] = each.published, min(acked, each.acked or math.inf)


def _check_one(repeat, ticks, end_published, end_acked, excuses, verdict):
    if ticks and repeat.published + max(ticks) * repeat.delay > end_acked + CERTAIN:
        verdict.fail("a repeat outlived its end", repeat)
    if repeat.alive_at and max(ticks.values(), default=0) < repeat.alive_at:
        verdict.fail("lost", repeat)
    owed = 1  # the next tick is this one or an earlier one, since only those that were missed may be left out
    for periods in [*sorted(ticks), math.inf]:
        ready = max(repeat.published + owed * repeat.delay, repeat.offered)
        if periods > owed and excuses.lateness(ready, end_published, keyed=True) > LATEST:
            verdict.fail("a lost tick", f"tick {owed} of {repeat}")
        if periods in ticks:
            owed = max(periods, (ticks[periods] - repeat.published) // repeat.delay) + 1
