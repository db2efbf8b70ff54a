"""Cancelling, flushing and erasing what a scan has chosen. The rules are in `core/selection.py`.

Each function takes one pipeline's messages of one kind, locks only those, and leaves any that have changed since the
scan. Keys come before outbox rows, and the effects go through the one commit.
"""

from collections import defaultdict
from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from msgspec.structs import replace

from jorel.core import selection
from jorel.core.dead_letters import COPIES_ROUTE
from jorel.core.effects import Effects, Outcome
from jorel.core.envelope import Envelope, Reference
from jorel.core.key_state import Member, Queue
from jorel.core.outputs import Revision
from jorel.core.windows.arrive import put_away
from jorel.store import dead_letters
from jorel.store.commit import commit
from jorel.store.db.connections import Transaction
from jorel.store.keys import handovers, members
from jorel.store.keys.rows import lock_keys
from jorel.store.outbox import listing, revise
from jorel.store.outbox.in_flight import count_leased
from jorel.store.stored import Chosen, HandedOver, Stored, StoredLetter, StoredMember, StoredOutput


class Verb(StrEnum):
    CANCEL = "cancel"
    FLUSH = "flush"
    ERASE = "erase"


class Taken(NamedTuple):
    messages: list[Stored]
    in_flight: int = 0


async def take(tx: Transaction, verb: Verb, chosen: Sequence[Chosen], at: bytes) -> Taken:
    """`at` is the operator's position."""
    pipeline, rests = chosen[0].stored.pipeline, {id(stored): rest for stored, rest in chosen if rest}
    if outputs := [each for each, _ in chosen if isinstance(each, StoredOutput)]:
        return await _outputs(tx, pipeline, verb, outputs, rests)
    if found := [each for each, _ in chosen if isinstance(each, StoredMember)]:
        return await _members(tx, pipeline, verb, found, rests, at)
    if letters := [each for each, _ in chosen if isinstance(each, StoredLetter)]:
        return await _letters(tx, pipeline, letters, rests)
    return await _handed_over(tx, pipeline, [each for each, _ in chosen if isinstance(each, HandedOver)], rests)


_Rests = dict[int, Envelope | Member]  # by the identity of the stored message


async def _outputs(tx: Transaction, pipeline: str, verb: Verb, chosen: list[StoredOutput], rests: _Rests) -> Taken:
    effects = Effects()
    held = await lock_keys(tx, pipeline, {key for each in chosen if id(each) in rests and (key := each.message.key)})
    locked = await revise.lock_named(tx, pipeline, [(each.lane, each.place) for each in chosen])
    taken, waiting = [each for each in chosen if each.place in locked], list(locked.values())
    if verb is Verb.FLUSH:
        rivals = await revise.lock_series(tx, pipeline, [each.series for each in waiting if each.series])
        revision = selection.flush_outputs(waiting, rivals, effects, tx.now)
    else:
        revision = Revision(removed=waiting)
        for each in taken:
            if isinstance(rest := rests.get(id(each)), Envelope):  # a new output, since one jorel-id has one body
                effects.sends[each.route, each.lane.destination].append(replace(rest, due=locked[each.place].due))
            else:
                _note_dropped(effects, verb, each)
    await revise.apply_whole(tx, pipeline, revision)
    in_flight = 0 if verb is Verb.FLUSH else await count_leased(tx, [each.name for each in taken])
    await commit(tx, pipeline, effects, held=held)
    return Taken([*taken], in_flight)


async def _members(
    tx: Transaction, pipeline: str, verb: Verb, chosen: list[StoredMember], rests: _Rests, at: bytes
) -> Taken:
    by_key: dict[bytes, dict[int, list[StoredMember]]] = defaultdict(lambda: defaultdict(list))
    for each in chosen:
        by_key[each.at.key][each.at.number].append(each)
    held, effects = await lock_keys(tx, pipeline, by_key.keys()), Effects()
    in_table = [each.at for each in chosen if each.at.arrival >= 0 and each.at.key in held.rows]
    deleted = set() if verb is Verb.FLUSH else await members.delete(tx, in_table)
    taken: list[Stored] = []
    for key in held.rows:
        state = held[key]
        for queue in [queue for queue in state.queues if queue.number in by_key[key]]:
            its = by_key[key][queue.number]
            if verb is Verb.FLUSH:
                # A queue's number can be used again, once its key's row has been deleted.
                taken += (its := [each for each in its if queue.oldest <= each.message.position < at])
                if its:
                    queue.flush_at(at, tx.now)
            elif gone := [each for each in its if _remove(queue, each, deleted)]:
                taken += gone
                kept = [rest for each in gone if isinstance(rest := rests.get(id(each)), Member)]
                queue.members += kept
                selection.take_out(state, queue, len(gone) - len(kept), effects, tx.now)
                if kept:
                    put_away(key, state, queue, held, tx.now)
                for each in gone:
                    if id(each) not in rests and ((summary := each.member.summary_of) is None or summary.held):
                        _note_dropped(effects, verb, each)
        held.save(key, state)
    await commit(tx, pipeline, effects, held=held)
    return Taken(taken)


def _remove(queue: Queue, found: StoredMember, deleted: set[int]) -> bool:
    if found.at.arrival in deleted:
        queue.stored -= 1
        queue.stored_bytes -= found.member.bulk
        return True
    for index, member in enumerate(queue.members):
        if member.message == found.message and member.summary_of == found.member.summary_of:
            del queue.members[index]
            return True
    return False


async def _letters(tx: Transaction, pipeline: str, chosen: list[StoredLetter], rests: _Rests) -> Taken:
    ids = await dead_letters.lock(tx, [each.id for each in chosen])
    taken = [each for each in chosen if each.id in ids]
    # A copy need not meet the selector: it has another route and time, and may lack the body.
    contents = {(each.message.position, body) for each in taken for body in (each.message.data, b"")}
    copies = await listing.at_positions(tx, pipeline, COPIES_ROUTE, [each.message.position for each in taken])
    named = [(lane, sort_key) for lane, sort_key, copy in copies if (copy.position, copy.data) in contents]
    locked = await revise.lock_named(tx, pipeline, named)
    await revise.apply_whole(tx, pipeline, Revision(removed=list(locked.values())))
    await dead_letters.remove(tx, list(ids), cancelled_too=True)
    kept = [
        replace(each.letter, envelope=rest, reason=f"{each.letter.reason.partition(': ')[0]}: (erased)")
        for each in taken
        if isinstance(rest := rests.get(id(each)), Envelope)
    ]
    dead_letters.add(tx, pipeline, kept)
    return Taken([*taken])


async def _handed_over(tx: Transaction, pipeline: str, chosen: list[HandedOver], rests: _Rests) -> Taken:
    taken, effects = await handovers.replace_messages(tx, [(each, rests.get(id(each))) for each in chosen]), Effects()
    for each in taken:
        if id(each) not in rests:
            _note_dropped(effects, Verb.ERASE, each)
    await commit(tx, pipeline, effects)
    return Taken([*taken])


def _note_dropped(effects: Effects, verb: Verb, stored: Stored) -> None:
    """What is erased counts as cancelled too, but with no key, so that it starts no new history."""
    key = None if verb is Verb.ERASE else stored.message.key
    effects.note(Outcome.CANCELLED, stored.route, [Reference(key, stored.message.position, stored.due or 0)])
