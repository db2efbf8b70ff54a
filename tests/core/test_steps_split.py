from jorel.core.effects import Outcome
from tests.support.steps import reasons, through, values


def test_each_element_becomes_a_message_with_its_exact_bytes_and_the_attributes():
    run = through("- split: data.items", b'{"items": [0.10, {"id": 18446744073709551615}]}', b'{"items": []}', a="b")
    assert [output.data for output in run.outputs] == [b"0.10", b'{"id": 18446744073709551615}']
    assert (run.each("a"), run.outcomes[Outcome.FILTERED]) == (["b", "b"], 1)


def test_the_array_may_be_computed():
    steps = """- split: "data.to.map(user, {'user': user, 'text': data.text})" """
    assert values(through(steps, {"to": [1, 2], "text": "hi"})) == [{"user": n, "text": "hi"} for n in (1, 2)]


def test_one_bad_element_makes_the_whole_input_one_dead_letter():
    run = through("- split: data\n- set: {data: 6 / data}", [1, 0, 2], [3], {"not": "an array"})
    assert (values(run), [letter.message.data for letter in run.dead]) == ([2], [b"[1, 0, 2]", b'{"not": "an array"}'])
    assert "not an array" in reasons(run)[1]


def test_elements_enter_a_window_in_the_arrays_order():
    run = through("- split: data\n- window: {type: count, size: 6, format: json}", [9, 8, 7, 6], [5, 4, 3, 2] * 2)
    assert values(run) == [[9, 8, 7, 6, 5, 4], [3, 2, 5, 4, 3, 2]]
