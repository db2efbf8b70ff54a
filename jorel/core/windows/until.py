"""A window's `until`: a condition on all its members, which is tried each time that one more joins them."""

import re
from collections.abc import Sequence
from typing import Any

from msgspec import Raw, json

from jorel.core.envelope import Envelope
from jorel.core.expressions.body import checked_json
from jorel.core.expressions.editor import MessageEditor
from jorel.core.expressions.expression import Expression
from jorel.core.failure import StepFailed
from jorel.core.json_text import BOM
from jorel.core.key_state import Member

# Each try reads every member, so a window with `until` fires once it holds this much.
MAX_MEMBERS = 250
MAX_BYTES = 1_000_000


class Until(Expression):
    """It sees the members as the body of one message."""

    variable = re.compile(r"(?<!\w)(members)\b")

    def __init__(self, source: str, *types: str) -> None:
        try:
            super().__init__(source, *types)
        except ValueError as error:
            reason, _, _ = str(error).partition("; ")  # the hints are for expressions over one message
            if "undeclared reference" not in reason:
                raise
            raise ValueError(f"{reason}; until sees only members, as in members.exists(m, has(m.data.paid))") from None

    def is_met(self, members: Sequence[Member], forms: dict[int, bytes]) -> bool:
        """`forms` keeps each member's JSON from one try to the next."""
        for member in members:
            if id(member) not in forms:
                forms[id(member)] = _form_of(member.message)
        body = b"[%b]" % b",".join([forms[id(member)] for member in members])
        try:
            return self.holds(Envelope(body, {}, "", 0, b""))
        except StepFailed as failure:
            raise StepFailed(f"until: {failure.reason}") from None

    def _compile(self, source: str) -> Any:
        return self._environment.over_members().compile(source)

    def _read(self, name: str, editor: MessageEditor) -> Any:
        self._fields = None
        return super()._read("data", editor)


def _form_of(message: Envelope) -> bytes:
    try:
        checked_json(message.data)
    except StepFailed:
        return json.encode({"data": None, "attributes": message.attributes})
    return json.encode({"data": Raw(message.data.removeprefix(BOM)), "attributes": message.attributes})
