"""switch, try, for-each and fail."""

from tests.support.steps import reasons, through, values


def test_a_message_takes_the_first_case_that_holds_and_goes_on_in_order():
    steps = """
    - switch:
        - {when: data > 10, steps: [send: big]}
        - {when: data > 5, steps: [set: {data: -data}]}
        - steps: [filter: data > 0]
    """
    run = through(steps, 1, 20, 0, 7, 30)
    assert (values(run), values(run, "big")) == ([1, 20, -7, 30], [20, 30])


def test_a_failure_undoes_that_messages_sends_and_keeps_its_input_whole():
    steps = """
    - send: archive
    - set: {data: data * 2}
    - switch: [{when: data == 4, steps: [fail: no fours]}]
    """
    run = through(steps, *range(40))
    assert values(run, "archive") == [n for n in range(40) if n != 2]
    assert values(run) == [2 * n for n in range(40) if n != 2]
    assert [(letter.message.data, letter.reason) for letter in run.dead] == [(b"2", "step 3.1.1 (fail): no fours")]


def test_try_gives_catch_the_message_as_it_came_and_undoes_the_failed_sends():
    steps = """
    - try:
        steps: [send: tried, set: {data: data - 1}, set: {data: 6 / data}]
        catch: [send: caught]
    """
    run = through(steps, 3, 1, 4)
    assert (values(run, "tried"), values(run, "caught"), values(run), run.dead) == ([3, 4], [1], [3, 1, 2], [])
    [caught] = [output for output in run.outputs if output.topic == "caught"]
    assert caught.attributes["jorel-error"].startswith("step 1.3 (set)")


def test_try_without_catch_passes_the_message_on_unchanged():
    [output] = through("- try: [decode: gzip]", b"plain").outputs
    assert (output.data, output.attributes) == (b"plain", {"aggregation-id": "k"})


def test_a_failure_in_catch_is_a_dead_letter_alone():
    run = through("- try: {steps: [filter: data.ok], catch: [fail: hopeless]}", {"ok": True}, {}, {"ok": True})
    assert (len(run.outputs), reasons(run)) == (2, ["step 1.catch.1 (fail): hopeless"])


def test_for_each_edits_drops_and_sends_elements():
    steps = """
    - for-each:
        in: data.items
        steps: [filter: data.n > 0, delete: data.secret, send: items]
    """
    run = through(steps, {"id": 1, "items": [{"n": 1, "secret": 1}, {"n": 0}, {"n": 2}]}, {"items": []}, {"items": 1})
    assert values(run) == [{"id": 1, "items": [{"n": 1}, {"n": 2}]}, {"items": []}]
    assert values(run, "items") == [{"n": 1}, {"n": 2}]
    assert reasons(run) == ["step 1 (for-each): data.items is not an array"]


def test_elements_keep_their_order_through_switch_and_try():
    inner = "switch: [{when: data > 2, steps: [set: {data: -data}]}], try: [set: {data: 12 / data}]"
    assert values(through(f"- for-each: {{in: data, steps: [{inner}]}}", [1, 0, 3, 2, 4])) == [[12, 0, -4, 6, -3]]
    assert values(through(f"- try: [split: data, {inner}]", [1, 0, 3, 2])) == [12, 0, -4, 6]
