"""Holds what came out against what went in. Each finding names the promise that it breaks."""

import json
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from tests.chaos.lateness import CERTAIN, LATEST, Excuses, is_near
from tests.chaos.pacing import check_limits, check_spread
from tests.chaos.repeats import check_repeats, seconds
from tests.chaos.workload import KEYED, SPREAD

_GATHERED = ("aggregated", "paired")
_SUPERSEDING = ("debounced", "replaced")
_NOT_SENT_AS_IT_IS = ("summed", "cancel", "damaged", "repeated", "unsubscribed", *_SUPERSEDING)


@dataclass
class Verdict:
    broken: Counter = field(default_factory=Counter)
    examples: dict = field(default_factory=dict)
    outputs: int = 0
    repeats: int = 0
    timed: int = 0  # outputs that no fault gave leave to be late
    latest: float = 0  # of those

    def fail(self, promise, example):
        self.broken[promise] += 1
        self.examples.setdefault(promise, example)

    def judge_time(self, output, ready, excuses):
        late = excuses.lateness(ready, output.at, keyed=output.kind in KEYED)
        if late > LATEST:
            self.fail("late", f"by {late:.1f} s: {output}")
        if late == output.at - ready:
            self.timed, self.latest = self.timed + 1, max(self.latest, late)


def check(inputs, outputs, disruptions, delays=()):
    """Both lists are of spans of time. In `disruptions` a replica or Postgres was dead or stalled, and in `delays`
    the guarantees let a fault hold work up."""
    verdict, excuses = Verdict(), Excuses(delays)
    firsts = _first_copies(outputs, disruptions, verdict)
    of_kind = defaultdict(list)
    for output in firsts:
        of_kind[output.kind].append(output)
    check_repeats(inputs, of_kind["repeated"], excuses, verdict)
    check_spread(inputs, of_kind["spread"], verdict)
    check_limits(inputs, of_kind["limited"], disruptions, verdict)
    _check_pairs(inputs, of_kind["paired"], verdict)
    firsts = [output for output in firsts if output.kind != "repeated"]
    out_at = {}  # each input's place among the outputs
    totals = Counter()
    for place, output in enumerate(firsts):
        if output.kind == "summed":
            body = json.loads(output.data)
            totals[output.attributes["aggregation-id"], seconds(output.attributes["jorel-window-start"])] += body
            if output.at < seconds(output.attributes["jorel-window-end"]):
                verdict.fail("early", output)
            continue
        hastened = output.attributes.get("jorel-trigger") in ("max-count", "until")
        for number in _numbers_in(output):
            if inputs[number].kind != output.kind:
                verdict.fail("misrouted", output)
            if output.at < inputs[number].due and not hastened:
                verdict.fail("early", (inputs[number], output))
            if out_at.setdefault(number, place) != place:
                verdict.fail("counted twice", (inputs[number], output))
    _check_each_input(inputs, out_at, verdict)
    _check_superseded(inputs, out_at, excuses, verdict)
    _check_times(inputs, firsts, excuses, verdict)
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
        if not (before.answer_lost or is_near(disruptions, before.at) or is_near(disruptions, output.at)):
            verdict.fail("a repeat with no crash, stall or lost answer", (before, output))
    return firsts


def _check_each_input(inputs, out_at, verdict):
    for number, each in enumerate(inputs):
        if each.acked is None:
            verdict.fail("never acked", each)
        if each.cancel:
            if number in out_at and each.cancel.acked and each.cancel.acked < each.due - CERTAIN:
                verdict.fail("sent though cancelled", each)
        elif each.kind not in _NOT_SENT_AS_IT_IS and number not in out_at:
            verdict.fail("lost", each)


def _check_superseded(inputs, out_at, excuses, verdict):
    """Each one either went out, or was superseded by a later one before it had to.

    So on an overloaded machine, one that is superseded while it is over `LATEST` late counts as lost too.
    """
    by_key = defaultdict(list)
    for number, each in enumerate(inputs):
        if each.kind in _SUPERSEDING:
            by_key[each.key].append((each, number in out_at))
    for line in by_key.values():
        for (each, went_out), (later, _) in zip(line, [*line[1:], (None, False)], strict=True):
            certain = each.due - CERTAIN * (each.kind == "replaced")
            if went_out and later and later.acked and later.acked < certain:
                verdict.fail("sent though superseded", each)
            if not went_out and (not later or excuses.lateness(each.ready, later.due, keyed=True) > LATEST):
                verdict.fail("lost", each)


def _check_pairs(inputs, outputs, verdict):
    """A window fires on `until` exactly if it has both halves, which it must if both came within its `max-wait`."""
    for output in outputs:
        first, *rest = members = [inputs[number] for number in _numbers_in(output)]
        is_whole = [each.amount for each in members] == [1, 2] and rest[0] is first.partner
        if output.attributes["jorel-trigger"] != ("until" if is_whole else "max-wait") or (rest and not is_whole):
            verdict.fail("a wrong trigger", output)
        if rest and rest[0].published > first.due:
            verdict.fail("joined after max-wait", output)
        halves = (first, first.partner)
        if not rest and all(each and each.acked and each.acked < first.due - CERTAIN for each in halves):
            verdict.fail("timed out though complete", output)


def _check_times(inputs, firsts, excuses, verdict):
    summed = defaultdict(list)
    for each in inputs:
        if each.kind == "summed":
            summed[each.key, each.published // 2 * 2].append(each.offered)
    for output in firsts:
        if output.kind == "summed":
            start = seconds(output.attributes["jorel-window-start"])
            offered = summed[output.attributes["aggregation-id"], start]
            ready = max([start + 2, *(at for at in offered if at < output.at)])
        else:
            members = [inputs[number] for number in _numbers_in(output)]
            if any(each.harmed for each in members):
                continue
            ready = max(each.offered for each in members)
            if output.attributes.get("jorel-trigger") != "until":
                ready = max(ready, *(each.due + SPREAD * (each.kind == "spread") for each in members))
        verdict.judge_time(output, ready, excuses)


def _check_order(inputs, out_at, verdict):
    lines = defaultdict(list)
    for number in out_at:
        if (each := inputs[number]).kind == "ordered":
            lines[each.key].append((round(each.due, 6), number))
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


def _numbers_in(output):
    body = json.loads(output.data)
    return [number for number, _ in (body if output.kind in _GATHERED else [body])]
