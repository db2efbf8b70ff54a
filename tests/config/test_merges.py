import pytest

from jorel.config.reading.document import Unreadable, read_document


@pytest.mark.parametrize("innermost", ["{}", "{a: 1}"])
def test_merges_that_multiply_are_refused(innermost):
    levels = [f"l{n}: &l{n} {{<<: [{', '.join([f'*l{n - 1}'] * 20)}]}}" for n in range(1, 8)]
    with pytest.raises(Unreadable) as refusal:
        read_document("\n".join([f"l0: &l0 {innermost}", *levels]))
    assert "<< merges" in refusal.value.reason


def test_many_plain_merges_are_read():
    lines = ["base: &base {a: 1, b: 2}", *(f"r{n}: {{<<: *base, b: 3}}" for n in range(1000))]
    assert read_document("\n".join(lines)).value["r999"] == {"a": "1", "b": "3"}
