import base64
import json

import msgspec

from jorel.core.message import Message
from jorel.dev.load.accounts import Accounts
from jorel.dev.load.plan import Probe
from jorel.dev.load.report import figures


def probe(n, *, run="r", count=4, types=("",), keyed=False):
    return msgspec.json.encode(Probe(run, count, types, last_due=100, keyed=keyed, n=n, due=100))


def output(body, output_id="1", late_ms=0):
    return Message(body, {"jorel-id": output_id}, publish_time=100_000_000 + late_ms * 1000)


def test_loss_repeats_and_signed_lateness_are_counted_apart_from_other_traffic():
    accounts = Accounts({"t"}, lambda _: {"t"}, "r")
    accounts.record("t", [output(probe(n), late_ms=late) for n, late in [(0, -30), (1, 3), (2, 600), (2, 9000)]])
    accounts.record("t", [output(body) for body in (probe(3, run="older"), b"\xff", b"[1, {}]", b"{}")])
    report = figures(accounts)
    assert [report[name] for name in ("sent", "received", "lost", "repeated", "early", "ignored")] == [4, 3, 1, 1, 1, 4]
    assert report["lateness_ms"] == {"mean": 191, "p50": 3, "p99": 600, "max": 600}
    assert {name for name, count in report["histogram"].items() if count} == {"early", "2-5 ms", "500-1000 ms"}


def test_a_misrouted_message_is_lost():
    accounts = Accounts({"a", "b"}, lambda name: {name}, None)
    accounts.record("a", [output(probe(n, count=2, types=("a", "b"))) for n in (0, 1)])
    assert (accounts.sent, accounts.missing) == (2, 1)


def test_a_member_of_two_windows_is_told_from_a_repeated_window():
    members = [probe(n, keyed=True) for n in range(4)]
    envelope = json.dumps([{"data": base64.b64encode(body).decode()} for body in members[:2]]).encode()
    parsed = b"[" + b",".join(members[1:]) + b"]"
    accounts = Accounts({"t"}, lambda _: {"t"}, None)
    accounts.record("t", [output(envelope, "1"), output(envelope, "1"), output(parsed, "2")])
    assert (accounts.missing, accounts.windows, accounts.repeated, accounts.in_two_windows) == (0, 2, 2, 1)
