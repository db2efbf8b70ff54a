from jorel.core.rate import Rate
from jorel.core.times import HOUR, MILLISECOND, SECOND

NOW = 1000 * HOUR


def test_a_claim_that_waited_for_its_lane_does_not_get_the_allowance_that_was_just_taken():
    rate = Rate(1, SECOND)
    _, taken = rate.take(1, NOW, NOW + MILLISECOND)
    assert (rate.take(9, taken, NOW - MILLISECOND)[0], rate.take(9, taken, NOW + SECOND)[0]) == (0, 1)


def test_a_raised_limit_does_not_wait_for_the_old_limits_next_send():
    assert Rate(100, SECOND).take(9, Rate(1, HOUR).take(1, 0, NOW)[1], NOW + SECOND)[0] == 1


def test_the_whole_rate_is_given_to_claims_that_are_far_apart_because_postgres_is():
    rate, next_send, total = Rate(500, SECOND), NOW, 0
    for now in range(NOW, NOW + 10 * SECOND + 1, 100 * MILLISECOND):
        allowed, next_send = rate.take(2_000, next_send, now, ahead=80 * MILLISECOND)
        total += allowed
    assert total == 5_001 + 40
