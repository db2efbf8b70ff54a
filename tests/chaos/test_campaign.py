import pytest

from tests.chaos import faults
from tests.chaos.broker import Output
from tests.chaos.campaign import Campaign, schedule
from tests.chaos.checker import check
from tests.chaos.workload import Input


@pytest.mark.alone
async def test_every_promise_holds_through_one_fault_of_each_kind(tmp_path):
    verdict = await Campaign(tmp_path, seed=1).run(12_000, schedule(faults.ALL, len(faults.ALL), seed=1), gap=1)
    assert verdict.examples == {}
    assert verdict.outputs > 4_000


@pytest.mark.alone
async def test_faults_that_are_aimed_at_some_messages_make_no_others_late(tmp_path):
    verdict = await Campaign(tmp_path, seed=4).run(1_200, faults.HARMLESS, gap=2)
    assert verdict.examples == {}
    assert verdict.timed > 100


async def test_the_checker_catches_a_wait_for_stragglers(tmp_path):
    verdict = await Campaign(tmp_path, seed=5, mutant="wait_for_stragglers").run(2_000, [faults.lose_acks], gap=10)
    assert verdict.broken["late"]


async def test_the_checker_catches_an_ack_before_the_commit(tmp_path):
    campaign = Campaign(tmp_path, seed=2, mutant="ack_before_commit")
    verdict = await campaign.run(2_000, [faults.kill_while_postgres_is_silent], gap=2)
    assert verdict.broken["lost"]


async def test_the_checker_catches_a_lease_term_that_is_ignored(tmp_path):
    verdict = await Campaign(tmp_path, seed=3, mutant="ignore_lease_terms").run(4_000, [faults.reorder], gap=2)
    assert verdict.broken["a repeat with no crash, stall or lost answer"]


def test_the_checker_names_each_broken_promise():
    inputs = [
        Input("plain", "", 5, published=10, acked=11),
        Input("ordered", "line", 1, published=10, acked=10),
        Input("ordered", "line", 2, published=10, acked=10),
        Input("cancelled", "order", 4, published=10, acked=10, cancel=Input("cancel", "order", 0, acked=11)),
        Input("summed", "tenant", 0, amount=7, published=10, acked=10),
    ]
    sent = [(14, 0, "a"), (20, 0, "b"), (20, 2, "c"), (20, 1, "d"), (20, 3, "e")]
    outputs = [Output(at, inputs[n].kind, b"[%d,0]" % n, {"jorel-id": name}, False) for at, n, name in sent]
    broken = check(inputs, outputs, []).broken
    expected = {"early": 1, "counted twice": 1, "out of order": 1, "sent though cancelled": 1, "lost": 1, "late": 3}
    assert broken == expected


def test_the_checker_accounts_for_each_debounced_message():
    def broken(times, sent, delays=()):
        inputs = [Input("debounced", "key", 1, published=at, acked=at) for at in times]
        outputs = [Output(times[n] + 1, "debounced", b"[%d,0]" % n, {"jorel-id": str(n)}, False) for n in sent]
        return check(inputs, outputs, [], delays).broken

    assert broken([10, 10.5, 30], [1, 2]) == {}
    assert broken([10, 10.5, 30], [0, 1, 2]) == {"sent though superseded": 1}
    assert broken([10, 10.5, 30], [1]) == {"lost": 1}
    assert broken([10, 10.5, 30], [2]) == {"lost": 1}
    assert broken([10, 10.5, 30], [2], delays=[(11, 29)]) == {}
