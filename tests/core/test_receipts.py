"""Which inputs are redeliveries."""

from hypothesis import given
from hypothesis import strategies as st

from jorel.core.envelope import published
from jorel.core.message import Message
from jorel.core.receipts import PUBSUB_DRIFT, Receipts
from tests.support.timeline import START

END_OF_A_PERIOD = (START >> 21) + 1 << 21
times = st.integers(END_OF_A_PERIOD - 2 * PUBSUB_DRIFT, END_OF_A_PERIOD + 2 * PUBSUB_DRIFT)
ids = st.sampled_from(["1", "2", "11", "1011", "2011"])
contents = st.sampled_from([Message(b"a"), Message(b"b"), Message(b"a", {"n": "1"}), Message(b"a", {"n": "2"})])


@given(st.tuples(contents, times, ids), st.tuples(contents, times, ids), st.sampled_from([0, PUBSUB_DRIFT]))
def test_an_input_repeats_another_by_the_one_rule_in_any_batch_and_across_periods(first, second, drift):
    apart = abs(first[1] - second[1])
    same = first[2] == second[2] and (apart == 0 or (apart <= drift and first[0] == second[0]))
    earlier, later = published(*first), published(*second)
    expected = {later.position} if same else set()
    assert Receipts([later], drift).repeats(Receipts([earlier], drift).to_file(set())) == expected
    assert Receipts([earlier, later], drift).repeats([]) == expected
