"""An operator's selection of single messages, and what cancelling or flushing them does.

1. It leaves no mark, so it reaches only what is stored, and spares the other messages of a key.
2. A member is due when its window is. Without a cancelled member, the window goes on as if that had never come.
3. A flushed member fires its window, and a flushed repeat gives one tick more.
4. A flushed output supersedes the older outputs of its series that it would overtake (`outputs.py`).
"""

import re
from collections import defaultdict
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from jorel.core import outputs
from jorel.core.effects import Effects, Outcome
from jorel.core.envelope import Envelope
from jorel.core.expressions.expression import Expression
from jorel.core.expressions.source import NOT_CODE
from jorel.core.failure import StepFailed
from jorel.core.key_state import KeyState, Member, Queue
from jorel.core.outputs import Revision, WaitingOutput

LAST_TIME = 2**56 - 1  # in the year 4253, later than anything is due

_UNREADABLE = b"\xff"  # neither text nor JSON
# A field's name is a literal too, since a body or its attributes can be keyed by an id. A method's name is not.
_LITERAL = re.compile(
    rf"{NOT_CODE.pattern}|(?P<name>\b[A-Za-z_]\w*+(?![\"']))|(?P<field>\.\??\s*[A-Za-z_]\w*+(?!\s*\())"
    r"|\.?\d(?:[eE][-+]\d|\w|\.\d)*",
    re.DOTALL,
)
_FIRST_EQUALITY = re.compile(
    r"""(?P<path>(?:data|attributes)(?:\.\w+|\['[^'\\]*'\]|\["[^"\\]*"\])+)\s*==\s*"""
    r"""(?P<literal>'[^'\\]*'|"[^"\\]*"|\d+)\s*(?:&&[^|?]*)?"""
)


class Condition(Expression):
    """Most start with `field == literal`, which rules out most messages at a quarter of the interpreter's cost."""

    def __init__(self, source: str) -> None:
        super().__init__(source, "bool")
        found = _FIRST_EQUALITY.fullmatch(self.source)
        self._equality = found and (Expression(found["path"]), Expression(found["literal"]).constant)

    def holds(self, message: Envelope) -> bool:
        if self._equality:
            field, wanted = self._equality
            try:
                if type(value := field.of(message)) is type(wanted) and value != wanted:
                    return False
            except StepFailed:
                pass  # the rest of the condition may still decide it
        return super().holds(message)


class Selector(Struct, frozen=True):
    pipelines: list[str]
    route: str | None = None
    where: Expression | None = None
    start: int = 0  # due times from this one
    end: int = LAST_TIME  # up to, but without, this one
    is_timed: bool = False  # then it leaves out windows that have no due time

    def covers(self, route: str, due: int | None) -> bool:
        is_in_time = not self.is_timed or (due is not None and self.start <= due < self.end)
        return is_in_time and self.route in (None, route)

    def holds(self, message: Envelope) -> bool | None:
        """None if the condition cannot be evaluated on it."""
        try:
            return self.where is None or self.where.holds(message)
        except StepFailed:
            return None


def without_literals(source: str) -> str:
    """The shape of a condition, with nothing left that could be looked for in a message."""
    return " ".join(_LITERAL.sub(lambda found: found["name"] or ("._" if found["field"] else "_"), source).split())


def as_judged(member: Member) -> Envelope:
    """A summary has its members' shared attributes. Its empty body is not theirs, so no condition may go by that."""
    is_reduced = member.summary_of and not member.message.data
    return replace(member.message, data=_UNREADABLE) if is_reduced else member.message


def take_out(state: KeyState, queue: Queue, gone: int, effects: Effects, now: int) -> None:
    """Mends a queue that has lost so many members."""
    effects.members_added[queue.route] -= gone
    queue.checked = b""
    queue.look_again(now)
    if not queue.members and not queue.stored:
        state.queues = [each for each in state.queues if each is not queue]
        effects.windows_added[queue.route] -= 1


def flush_outputs(
    chosen: Sequence[WaitingOutput], of_their_series: Sequence[WaitingOutput], effects: Effects, now: int
) -> Revision:
    hastened = {output.row: output for output in chosen if output.due > now}
    rivals = defaultdict(list)
    for output in of_their_series:
        rivals[output.series, output.route, output.destination].append(output)
    revision = Revision()
    for series in rivals.values():
        if any(output.row in hastened for output in series):
            stored = {output.row: output for output in series}
            flushed = [replace(output, due=now) if output.row in hastened else output for output in series]
            revision.removed += [stored[output.row] for output in outputs.stale_among(flushed, now)]
    for output in revision.removed:
        effects.note(Outcome.SUPERSEDED, output.route, [output])
        hastened.pop(output.row, None)
    revision.hastened = [(output, now) for output in hastened.values()]
    return revision
