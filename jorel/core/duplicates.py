"""Which inputs of a batch have no effect, given what is on file."""

from collections.abc import Iterable, Set

from jorel.core.message import Message
from jorel.core.plan import Plan


def distinct_in_order(inputs: Iterable[Message]) -> list[Message]:
    distinct = {message.position: message for message in inputs}
    return [distinct[position] for position in sorted(distinct)]


def first_claims(plan: Plan, redelivered: Set[bytes]) -> dict[bytes, bytes]:
    """Each dedup id that the batch claims, with the position of its first claimant."""
    return {claim: position for position, claim in reversed(plan.dedup_ids.items()) if position not in redelivered}


def losers(plan: Plan, first: dict[bytes, bytes], taken: Set[bytes]) -> set[bytes]:
    """The positions of inputs whose dedup id was taken before, or by an earlier input of the batch."""
    return {position for position, claim in plan.dedup_ids.items() if claim in taken or first.get(claim) != position}
