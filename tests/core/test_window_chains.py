"""Windows among other steps: one after another, inside switch and try, and with steps that fail."""

from jorel.core.effects import Stage
from tests.support.steps import event, firings, played, reasons, replayed, through, values
from tests.support.timeline import control

PAIRS = "window: {type: count, size: 2, reducer: {sum: data}}"


def refusing(total, window=PAIRS):
    return f"""
    - send: archive
    - {window}
    - send: copy
    - switch: [{{when: data == {total}, steps: [fail: refused]}}]
    """


def test_a_debounce_feeds_a_batch_on_another_key():
    steps = """
    - delay: 300ms
    - window: {type: debounce, reducer: last}
    - window: {type: periodic, size: 1s, key: "'all'", format: json}
    """
    run = played(steps, event(1, 0, "a"), event(2, 10, "b"), event(3, 20, "a"), event(4, 90, "b"))
    assert firings(run) == [(100, [2, 3], "period"), (200, [4], "period")]
    assert run.each("aggregation-id") == ["all", "all"]


def test_a_later_window_takes_the_earlier_ones_key():
    steps = f"- window: {{type: count, size: 1, key: data % 2, reducer: {{sum: data}}}}\n- {PAIRS}"
    run = through(steps, 1, 2, 3, 4, key=None)
    assert sorted(zip(run.each("aggregation-id"), values(run), strict=True)) == [("0", 6), ("1", 4)]


def test_one_flush_goes_through_two_windows():
    steps = "- window: {type: global, reducer: {sum: data}}\n- window: {type: global, format: json}"
    assert firings(played(steps, event(1, 1), event(2, 2), control("flush", 3))) == [(3, [3], "flush")]


def test_a_window_in_a_case_goes_on_through_its_case_and_then_the_route():
    steps = f"""
    - switch:
        - {{when: data < 10, steps: [{PAIRS}, set: {{data: -data}}]}}
        - {{when: data < 100, steps: [{PAIRS}]}}
    - set: {{data: data * 2}}
    """
    assert sorted(values(through(steps, 1, 10, 100, 2, 20))) == [-6, 60, 200]


def test_try_catches_failures_on_entering_a_window_and_after_it_but_not_past_its_own_end():
    steps = f"""
    - try:
        steps: [{PAIRS}, set: {{data: 60 / data}}]
        catch: [send: caught, filter: "false"]
    - switch: [{{when: data == 6, steps: [fail: refused]}}]
    """
    run = through(steps, 1, "x", 2, -1, 1, 4, 6)
    assert (values(run), values(run, "caught")) == ([20], ["x", 0])
    assert [letter.message.data for letter in run.dead] == [b"4", b"6"]


def test_after_a_window_its_members_are_the_dead_letters_and_a_replay_repeats_no_send():
    run = through(refusing(7), 1, 2, 3, 4, 5, 6)
    assert (values(run, "archive"), values(run, "copy"), values(run)) == ([1, 2, 3, 4, 5, 6], [3, 11], [3, 11])
    assert [(letter.message.data, letter.stage) for letter in run.dead] == [(b"3", Stage.MEMBER), (b"4", Stage.MEMBER)]
    assert reasons(run) == ["step 4.1.1 (fail): refused"] * 2

    again = replayed(refusing(7), run.dead)
    assert (again.outputs, len(again.dead)) == ([], 2)
    mended = replayed(refusing(0), again.dead)
    assert (values(mended, "archive"), values(mended, "copy"), values(mended)) == ([], [7], [7])


def test_with_keep_members_that_became_dead_letters_stay_out_of_the_total():
    window = "window: {type: global, trigger-every: 2, reducer: {sum: data}, on-trigger: keep}"
    run = through(refusing(15, window), 1, 2, 4, 8, 16, 32)
    assert (values(run), run.each("jorel-count")[-1]) == ([3, 51], "4")
    assert [letter.message.data for letter in run.dead] == [b"4", b"8"]


def test_where_members_were_already_reduced_the_result_is_the_dead_letter():
    window, total = "window: {type: session, size: 1s, reducer: {sum: data}}", 26_000
    steps = f"- {window}\n- fail: refused"
    [letter] = through(steps, *[1] * total).dead
    assert (letter.stage, letter.message.json()) == (Stage.RESULT, total)
    assert values(replayed(f"- {window}", [letter])) == [total]


def test_a_failure_after_the_second_window_replays_into_the_second():
    def steps(total):
        return f"- {PAIRS}\n- send: pairs\n- {PAIRS}\n- switch: [{{when: data == {total}, steps: [fail: refused]}}]"

    run = through(steps(10), 1, 2, 3, 4)
    assert values(run, "pairs") == [letter.message.json() for letter in run.dead] == [3, 7]
    mended = replayed(steps(0), run.dead)
    assert (values(mended, "pairs"), values(mended)) == ([], [10])


def test_a_member_whose_window_is_gone_from_the_config_is_not_sent_again_from_the_start():
    run = replayed("- send: archive", through(refusing(3), 1, 2).dead)
    assert run.outputs == [] and ["no longer has" in reason for reason in reasons(run)] == [True, True]
