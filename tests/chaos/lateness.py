"""How late an output was, leaving out the time for which the guarantees let a fault hold it up."""

from bisect import bisect_right

LATEST = 5.0  # seconds, which leaves room for a machine that also runs Postgres, Pub/Sub and other tests
CERTAIN = 0.15  # a control is sure to reach only what is due this much later
NEAR = 3.0  # seconds before a fault in which a publish may not yet have been recorded, and after it
CATCHING_UP = 18.0  # how long the watermark may stay behind once a fault's late input has been read


class Excuses:
    def __init__(self, spans):
        self._spans = {keyed: _merged(spans, CATCHING_UP * keyed) for keyed in (False, True)}

    def lateness(self, ready, at, *, keyed):
        spans, late = self._spans[keyed], at - ready
        for start, end in spans[max(0, bisect_right(spans, (ready,)) - 1) :]:
            if start >= at:
                break
            late -= max(0, min(end, at) - max(start, ready))
        return late


def is_near(disruptions, at):
    return any(start - NEAR < at < end + NEAR for start, end in disruptions)


def _merged(spans, longer_by):
    merged = []
    for start, end in sorted(spans):
        earlier_start, earlier_end = merged.pop() if merged and start <= merged[-1][1] else (start, end)
        merged.append((earlier_start, max(earlier_end, end + longer_by)))
    return merged
