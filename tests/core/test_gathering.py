from jorel.core.gathering import Gathered, first_due
from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext
from tests.support.timeline import START, TICK, control, pipeline, published, route

PIPELINE = pipeline(route("no"), route("last", message_type="edit"))


def routed(*inputs):
    [part] = route_batch(PIPELINE, list(inputs), StepContext(START))
    return part


def gathered(*parts):
    group = Gathered()
    for part in parts:
        group.add(part, set())
    return group


def test_input_may_wait_until_the_first_thing_that_it_asks_for_is_due():
    def due(*inputs):
        at = first_due(routed(*inputs).effects, PIPELINE.windows)
        return at and (at - START) // TICK

    assert due(published("a", 0, 50), published("b", 1, 20, message_type="edit")) == 21
    assert due(published("a", 0, 50), control("flush", 3)) == 3
    assert due(control("cancel", 3)) is None


def test_a_gathered_cancel_holds_back_only_what_falls_due_after_it_on_its_key():
    cancel, other = routed(control("cancel", 5)), routed(published("x", 6, key="other"))
    group, key = gathered(cancel, other), cancel.effects.marks[0].key
    assert group.may_change(key, START + 5 * TICK)
    assert not group.may_change(key, START + 4 * TICK)
    assert not group.may_change(*other.effects.keys_named(), START + 9 * TICK)


def test_parts_are_joined_in_order_and_a_redelivery_starts_another_group():
    group = gathered(routed(published("late", 2)), routed(published("early", 1)))
    assert [each.data for each in group.joined().inputs] == [b"early", b"late"]
    assert group.takes(routed(published("new", 2)))
    assert not group.takes(routed(published("late", 2)))
