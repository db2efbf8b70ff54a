"""What a replica remembers of cancels, for the outputs that it holds before their time."""

import pytest
from msgspec.structs import replace

from jorel.core.effects import Control, Mark
from jorel.core.envelope import Envelope, position
from jorel.core.looking_ahead import RecentCancels

OUTPUT = Envelope(b"", {}, "", 5, position(5), key=b"order")


def after(*marks):
    cancels = RecentCancels()
    for key, at, control in marks:
        cancels.add([Mark(key, position(at), 0, control)])
    return cancels


@pytest.mark.parametrize(
    ("marks", "is_reached"),
    [
        ([(b"order", 6, Control.CANCEL)], True),
        ([(b"order", 6, Control.REPLACE)], True),
        ([(b"order", 6, Control.CANCEL), (b"order", 4, Control.CANCEL)], True),
        ([(b"order", 5, Control.REPLACE)], False),  # its own
        ([(b"order", 4, Control.CANCEL)], False),
        ([(b"order", 6, Control.FLUSH)], False),
        ([(b"other", 6, Control.CANCEL)], False),
    ],
)
def test_only_a_later_cancel_of_its_key_reaches_an_output(marks, is_reached):
    assert after(*marks).reach(OUTPUT) is is_reached


def test_none_reaches_an_output_that_is_exempt_or_has_no_key():
    cancels = after((b"order", 6, Control.CANCEL))
    assert not cancels.reach(replace(OUTPUT, exempt=position(6)))
    assert not cancels.reach(replace(OUTPUT, key=None))


@pytest.mark.parametrize(("later", "is_remembered"), [(2_000, True), (5_000, False)])
def test_old_cancels_are_forgotten(later, is_remembered):
    others = [(b"%d" % number, 7, Control.CANCEL) for number in range(later)]
    assert after((b"order", 6, Control.CANCEL), *others).reach(OUTPUT) is is_remembered
