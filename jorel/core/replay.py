"""What a replay does with each kind of dead letter."""

from collections.abc import Callable, Sequence

from msgspec.structs import replace

from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Destination, Plan, Stage


def plan_replay(letters: Sequence[DeadLetter], pipeline: Callable[[], Pipeline], now: int) -> Plan:
    """An output goes to its own topic again, which takes no config. An input runs today's routes."""
    plan = Plan(now, replaying=True)
    inputs = []
    for letter in sorted(letters, key=lambda letter: letter.message.position):
        if letter.stage is Stage.OUTPUT:
            plan.sends[Destination(letter.route, letter.place)].append(letter.message)
        else:
            inputs.append(letter.message)
    if inputs:
        plan.adopt(pipeline().plan(inputs, now, replaying=True))
    # What is overdue falls due now, so that it does not expire for the time that it lay dead.
    for messages in plan.sends.values():
        messages[:] = [replace(message, due=max(message.due, now)) for message in messages]
    return plan
