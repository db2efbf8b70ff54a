"""What a replay does with each kind of dead letter."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from jorel.core.message import Message
from jorel.core.pipeline import Pipeline
from jorel.core.plan import DeadLetter, Destination, Plan, Stage
from jorel.core.steps.base import StepFailed, isolated, run_steps
from jorel.core.windows.window import Window


def plan_replay(letters: Sequence[DeadLetter], pipeline: Callable[[], Pipeline], now: int) -> Plan:
    """Each goes on from where it failed, so that nothing before that point happens twice. Outputs need no config."""
    plan = Plan(now, replaying=True)
    inputs = []
    for letter in sorted(letters, key=lambda letter: letter.message.position):
        if letter.stage is Stage.OUTPUT:
            plan.sends[Destination(letter.route, letter.place)].append(letter.message)
        elif letter.stage is Stage.INPUT:
            inputs.append(letter.message)
        elif letter.stage is Stage.REMOTE:
            if remote := pipeline().remotes_by_name.get(letter.place):
                remote.run([replace(letter.message, due=max(letter.message.due, now))], plan)
            else:
                reason = f"the config no longer has its remote step in route {letter.route!r}"
                plan.dead.append(replace(letter, reason=reason))
        elif letter.place not in pipeline().windows_by_name:
            # From the start, the steps before its window would change and send it a second time.
            plan.dead.append(replace(letter, reason=f"the config no longer has its window in route {letter.route!r}"))
        else:
            _resume(letter, pipeline().windows_by_name[letter.place], plan)
    if inputs:
        for part, _ in pipeline().plans(inputs, Plan(now, replaying=True)):
            plan.adopt(part)
    # What is overdue falls due now, so that it does not expire for the time that it lay dead.
    for messages in plan.sends.values():
        messages[:] = [replace(message, due=max(message.due, now)) for message in messages]
    return plan


def _resume(letter: DeadLetter, window: Window, plan: Plan) -> None:
    def bury(_: Message, failure: StepFailed) -> list[Message]:
        plan.dead.append(replace(letter, reason=str(failure)))
        return []

    plan.growth = 0
    isolated(
        partial(run_steps, [window] if letter.stage is Stage.MEMBER else window.then), [letter.message], plan, bury
    )
