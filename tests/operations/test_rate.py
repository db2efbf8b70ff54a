from jorel.core.rate import Rate
from jorel.core.times import HOUR, MILLISECOND, SECOND

NOW = 1000 * HOUR


def test_a_claim_that_waited_for_its_lane_does_not_get_the_allowance_that_was_just_taken():
    rate = Rate(1, SECOND)
    taken = rate.next_send(NOW, NOW + MILLISECOND, 1)
    assert (rate.allows(taken, NOW - MILLISECOND), rate.allows(taken, NOW + SECOND)) == (0, 1)


def test_a_raised_limit_does_not_wait_for_the_old_limits_next_send():
    assert Rate(100, SECOND).allows(Rate(1, HOUR).next_send(0, NOW, 1), NOW + SECOND) == 1
