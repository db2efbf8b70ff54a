"""Effects of a timer's turn that name keys which it did not hold. A later transaction locks those, and commits them."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from jorel.core.destination import parse_destination
from jorel.core.effects import DeadLetter, Effects
from jorel.core.envelope import Envelope
from jorel.core.key_state import Arrival, Member
from jorel.store import dead_letters
from jorel.store.db import snapshots
from jorel.store.db.arrays import bigints
from jorel.store.db.codec import Damaged, decoder, encode, intact
from jorel.store.db.connections import Transaction
from jorel.store.stored import AsOf, HandedOver, if_it_fits

_ROWS_TAKEN = 500
_BYTES_TAKEN = 4_000_000


class _Handover(msgspec.Struct, array_like=True):
    arrivals: list[Arrival]
    sends: list[tuple[str, str, list[Envelope]]] = []  # each with its route and destination
    dead: list[DeadLetter] = []

    def messages(self) -> list[tuple[str, Envelope, Member | None]]:
        """Each with its route, which an arrival does not tell."""
        return [
            *(("", each.member.message, each.member) for each in self.arrivals),
            *((route, message, None) for route, _, messages in self.sends for message in messages),
            *((letter.route, letter.envelope, None) for letter in self.dead),
        ]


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


async def page(tx: Transaction, pipelines: list[str], as_of: AsOf, after: int) -> tuple[list[HandedOver], int | None]:
    """The messages of the next rows, without locks, and the last id if there was any."""
    rows = await tx.rows(
        f"""
        SELECT id, pipeline, {snapshots.written_by(as_of.snapshot)}, {if_it_fits("effects", "id")} FROM handovers
        WHERE id > %s AND pipeline = ANY (%s) ORDER BY id LIMIT {_ROWS_TAKEN}
        """,
        after,
        pipelines,
    )
    rows = [row for row in rows if row[-1] is not None]
    found = [
        HandedOver(encode(number), pipeline, route, message.due, message, True, is_counted, number, index, member)
        for number, pipeline, is_counted, stored in rows
        for index, (route, message, member) in enumerate(intact(_decode(stored), _Handover([])).messages())
    ]
    return found, rows[-1][0] if rows else None


async def replace_messages(
    tx: Transaction, changes: Sequence[tuple[HandedOver, Envelope | Member | None]]
) -> list[HandedOver]:
    """Puts the second of each pair in place of the first, or nothing. Returns those that were still there."""
    by_row = defaultdict(list)
    for found, rest in changes:
        by_row[found.id].append((found, rest))
    taken = []
    locking = "SELECT id, effects FROM handovers WHERE id = ANY (%s) ORDER BY id FOR UPDATE"
    for number, stored in await tx.rows(locking, bigints(list(by_row))):
        if isinstance(old := _decode(stored), Damaged):
            continue
        current: list[Any] = [member or message for _, message, member in old.messages()]
        for found, rest in by_row[number]:
            if current[found.index : found.index + 1] == [found.member or found.message]:
                current[found.index] = rest
                taken.append(found)
        kept = iter(current)  # in the order of `messages`
        new = _Handover(
            [replace(arrival, member=each) for arrival in old.arrivals if (each := next(kept))],
            [(route, to, left) for route, to, sent in old.sends if (left := [*filter(None, islice(kept, len(sent)))])],
            [replace(letter, envelope=each) for letter in old.dead if (each := next(kept))],
        )
        update = "UPDATE handovers SET effects = %s, messages = %s WHERE id = %s"
        tx.write(update, encode(new), len(new.messages()), number)
    return taken
