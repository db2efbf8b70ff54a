"""The checker's account of what must not all go at once. A fault can only make an output later, so none fails these."""

import json
import math
from collections import defaultdict

from tests.chaos.lateness import NEAR, is_near
from tests.chaos.workload import LIMIT, SPREAD

_SAVED_UP = 0.05  # seconds of unused allowance


def check_spread(inputs, outputs, verdict):
    """Half belong in the first half of the span. The margin is six standard deviations."""
    soon = sum(output.at < inputs[json.loads(output.data)[0]].due + SPREAD / 2 for output in outputs)
    if soon > len(outputs) / 2 + 3 * math.sqrt(len(outputs)):
        verdict.fail("not spread", f"{soon} of {len(outputs)} went in the first half")


def check_limits(inputs, outputs, disruptions, verdict):
    """An output's turn comes after it is ready, and shortly before it lands unless a replica was stalled."""
    by_value = defaultdict(list)
    for output in outputs:
        each = inputs[json.loads(output.data)[0]]
        soonest = each.ready if is_near(disruptions, output.at) else max(each.ready, output.at - NEAR)
        by_value[each.amount].append((soonest, output.at))
    for value, times in by_value.items():
        turn = -math.inf
        for soonest, at in zip(*map(sorted, zip(*times, strict=True)), strict=True):
            turn = max(soonest - _SAVED_UP, turn + 1 / LIMIT)
            if at < turn - 1e-3:
                verdict.fail("over the limit", f"an output for {value} went at {at}, {turn - at:.3f} s before its turn")
                break
