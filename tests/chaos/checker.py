"""Holds what came out against what went in. Each finding names the promise that it breaks."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from jorel.core.times import parse_instant

_NEAR = 3.0  # seconds before a fault in which a publish may not yet have been recorded, and after it


@dataclass
class Verdict:
    broken: Counter = field(default_factory=Counter)
    examples: dict = field(default_factory=dict)
    outputs: int = 0
    repeats: int = 0

    def fail(self, promise, example):
        self.broken[promise] += 1
        self.examples.setdefault(promise, example)


def check(inputs, outputs, disruptions):
    """`disruptions` are the spans of time in which a replica or Postgres was dead or stalled."""
    verdict = Verdict()
    firsts = _first_copies(outputs, disruptions, verdict)
    out_at = {}  # each input's place among the outputs
    totals = Counter()
    for place, output in enumerate(firsts):
        body = json.loads(output.data)
        if output.kind == "summed":
            totals[output.attributes["aggregation-id"], _seconds(output.attributes["jorel-window-start"])] += body
            if output.at < _seconds(output.attributes["jorel-window-end"]):
                verdict.fail("early", output)
            continue
        limited = output.attributes.get("jorel-trigger") == "max-count"
        for number, _ in body if output.kind == "aggregated" else [body]:
            if inputs[number].kind != output.kind:
                verdict.fail("misrouted", output)
            if output.at < inputs[number].due and not limited:
                verdict.fail("early", (inputs[number], output))
            if out_at.setdefault(number, place) != place:
                verdict.fail("counted twice", (inputs[number], output))
    _check_each_input(inputs, out_at, verdict)
    _check_order(inputs, out_at, verdict)
    _check_sums(inputs, totals, verdict)
    return verdict


def _first_copies(outputs, disruptions, verdict):
    firsts, latest = [], {}
    for output in outputs:
        verdict.outputs += 1
        before = latest.get(output_id := output.attributes["jorel-id"])
        latest[output_id] = output
        if before is None:
            firsts.append(output)
            continue
        verdict.repeats += 1
        if (before.data, before.attributes) != (output.data, output.attributes):
            verdict.fail("a repeat that differs", (before, output))
        near = (start - _NEAR < at < end + _NEAR for start, end in disruptions for at in (before.at, output.at))
        if not before.answer_lost and not any(near):
            verdict.fail("a repeat with no crash, stall or lost answer", (before, output))
    return firsts


def _check_each_input(inputs, out_at, verdict):
    last_of_key = {each.key: number for number, each in enumerate(inputs) if each.kind == "debounced"}
    for number, each in enumerate(inputs):
        if each.acked is None:
            verdict.fail("never acked", each)
        if each.cancel:
            # A cancel is certain only if it is received before the due time.
            if number in out_at and each.cancel.acked and each.cancel.acked < each.due:
                verdict.fail("sent though cancelled", each)
        elif each.kind not in ("summed", "cancel") and number not in out_at:
            superseded = each.kind == "debounced" and last_of_key[each.key] != number
            if not superseded:
                verdict.fail("lost", each)


def _check_order(inputs, out_at, verdict):
    lines = defaultdict(list)
    for number in out_at:
        if inputs[number].kind == "ordered":
            lines[inputs[number].key].append((round(inputs[number].due, 6), number))
    for line in lines.values():
        must_follow = -1  # order is promised among stored messages: those that were acked before they were due
        for _, number in sorted(line):
            each = inputs[number]
            if out_at[number] < must_follow:
                verdict.fail("out of order", each)
            if each.acked and each.acked < each.due:
                must_follow = max(must_follow, out_at[number])


def _check_sums(inputs, totals, verdict):
    """The amounts are random and large, so a total is right only if it holds each one exactly once."""
    expected = Counter()
    for each in inputs:
        if each.kind == "summed":
            expected[each.key, each.published // 2 * 2] += each.amount
    for window in expected.keys() | totals.keys():
        if totals[window] != expected[window]:
            verdict.fail("lost" if totals[window] < expected[window] else "counted twice", f"the sum of {window}")


def _seconds(instant):
    return parse_instant(instant) / 1e6
