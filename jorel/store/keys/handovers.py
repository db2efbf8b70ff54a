"""Effects of a timer's turn that name keys which it did not hold. A later transaction locks those, and commits them."""

import msgspec

from jorel.core.destination import parse_destination
from jorel.core.effects import DeadLetter, Effects
from jorel.core.envelope import Envelope
from jorel.core.key_state import Arrival
from jorel.store import dead_letters
from jorel.store.db.codec import Damaged, decoder, encode
from jorel.store.db.connections import Transaction

_ROWS_TAKEN = 500
_BYTES_TAKEN = 4_000_000


class _Handover(msgspec.Struct, array_like=True):
    arrivals: list[Arrival]
    sends: list[tuple[str, str, list[Envelope]]] = []  # each with its route and destination
    dead: list[DeadLetter] = []


_decode = decoder(_Handover)


def add(tx: Transaction, pipeline: str, effects: Effects) -> None:
    sends = [(route, str(destination), messages) for (route, destination), messages in effects.sends.items()]
    tx.write(
        "INSERT INTO handovers (pipeline, effects, messages) VALUES (%s, %s, %s)",
        pipeline,
        encode(_Handover(effects.arrivals, sends, effects.dead)),
        len(effects.arrivals) + len(effects.dead) + sum(map(len, effects.sends.values())),
    )


async def oldest(tx: Transaction, pipeline: str, *, take: bool) -> Effects | None:
    """Replicas that take them wait for each other, so that a later output cannot overtake an earlier one."""
    rows = await tx.rows(
        f"""
        SELECT id, effects FROM (
            SELECT *, sum(octet_length(effects)) OVER (ROWS UNBOUNDED PRECEDING) - octet_length(effects) AS before
            FROM (
                SELECT id, effects FROM handovers WHERE pipeline = %s ORDER BY id LIMIT %s {"FOR UPDATE" * take}
            ) oldest
        ) sized
        WHERE before < %s
        """,
        pipeline,
        _ROWS_TAKEN,
        _BYTES_TAKEN,
    )
    if not rows:
        return None
    decoded = [_decode(stored) for _, stored in rows]
    if take:
        dead_letters.set_aside(tx, pipeline, "a handover", [each for each in decoded if isinstance(each, Damaged)])
        tx.write("DELETE FROM handovers WHERE id = ANY (%s)", [number for number, _ in rows])
    effects = Effects()
    for handover in [each for each in decoded if not isinstance(each, Damaged)]:
        effects.arrivals += handover.arrivals
        effects.dead += handover.dead
        for route, destination, messages in handover.sends:
            effects.sends[route, parse_destination(destination)] += messages
    return effects


async def count(tx: Transaction, pipeline: str) -> int:
    """How many messages they hold."""
    return int(await tx.value("SELECT sum(messages) FROM handovers WHERE id > 0 AND pipeline = %s", pipeline) or 0)
