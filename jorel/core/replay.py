"""What a replay does with each kind of dead letter."""

from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from jorel.core.destination import parse_destination
from jorel.core.effects import DeadLetter, Effects, Stage
from jorel.core.envelope import Envelope
from jorel.core.failure import StepFailed
from jorel.core.pipeline import Pipeline
from jorel.core.routing import route_batch
from jorel.core.steps.base import StepContext, isolated, run_steps
from jorel.core.windows.step import WindowStep


def with_new_delay(letter: DeadLetter, now: int) -> DeadLetter:
    """A mended `delay` counts from the replay. The input keeps its position, so a cancel still reaches it."""
    return replace(letter, envelope=replace(letter.envelope, delay_from=now)) if letter.stage is Stage.INPUT else letter


def replay_effects(letters: Sequence[DeadLetter], pipeline: Callable[[], Pipeline], now: int) -> Effects:
    """Each goes on from where it failed, so that nothing before that point happens twice. Outputs need no config."""
    context = StepContext(now, replaying=True)
    effects, inputs = context.effects, []
    for letter in sorted(letters, key=lambda letter: letter.envelope.position):
        message = letter.envelope
        if letter.stage is Stage.OUTPUT:
            effects.sends[letter.route, parse_destination(letter.resume_at)].append(message)
        elif letter.stage is Stage.DAMAGED:
            effects.dead.append(letter)
        elif letter.stage is Stage.INPUT:
            inputs.append(message)
        elif letter.stage is Stage.REMOTE:
            if remote := pipeline().remotes_by_name.get(letter.resume_at):
                remote.run([replace(message, due=max(message.due, now))], context)
            else:
                reason = f"the config no longer has its remote step in route {letter.route!r}"
                effects.dead.append(replace(letter, reason=reason))
        elif window := pipeline().windows_by_name.get(letter.resume_at):
            _resume(letter, window, context)
        else:
            # From the start, the steps before its window would change and send it a second time.
            reason = f"the config no longer has its window in route {letter.route!r}"
            effects.dead.append(replace(letter, reason=reason))
    for routed in route_batch(pipeline(), inputs, StepContext(now, replaying=True)) if inputs else ():
        effects.add(routed.effects)
    for letter in effects.dead:
        if letter.stage is Stage.INPUT:  # the next replay has not mended it
            letter.envelope = replace(letter.envelope, delay_from=0)
    # What is overdue falls due now, so that it does not expire for the time that it lay dead.
    for messages in effects.sends.values():
        messages[:] = [replace(message, due=max(message.due, now)) for message in messages]
    return effects


def _resume(letter: DeadLetter, window: WindowStep, context: StepContext) -> None:
    def dead_again(_: Envelope, failure: StepFailed) -> list[Envelope]:
        context.effects.dead.append(replace(letter, reason=str(failure)))
        return []

    context.growth = 0
    steps = [window] if letter.stage is Stage.MEMBER else window.then
    isolated(partial(run_steps, steps), [letter.envelope], context, dead_again)
