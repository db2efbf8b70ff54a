"""Letting members take over their keys' `last` windows, on the terms that core/windows/takeover.py sets."""

from collections import Counter, defaultdict

from jorel.core.keys import keys_named
from jorel.core.message import Message
from jorel.core.plan import Outcome, Plan
from jorel.core.windows.model import INLINE_BYTES, Arrival, Catalog
from jorel.store.arrays import bigints, byteas
from jorel.store.codec import encode
from jorel.store.database import Transaction


async def take_over(tx: Transaction, windows: Catalog, plan: Plan) -> tuple[bool, int | None]:
    """Removes from the plan the arrivals that it stores. Returns whether it locked any key, and their earliest wake."""
    if not (candidates := _candidates(windows, plan)):
        return False, None
    messages = [arrival.member.message for arrival in candidates]
    keys, versions = [each.key for each in candidates], [each.member.version for each in candidates]
    rows = await tx.rows(
        """
        UPDATE keys SET newest = new.message, takeovers = takeovers + 1, after = new.position,
            until = least(new.due, latest), wake = least(wake, new.due)
        FROM (
            SELECT unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), unnest(%s), generate_series(0, %s)
            ORDER BY 1
        ) AS new (key, version, position, published, due, message, index),
        LATERAL (SELECT ctid, after FROM keys WHERE key = new.key OFFSET 0) old
        WHERE keys.ctid = old.ctid AND keys.after = old.after
            AND keys.version = new.version AND keys.after < new.position AND keys.until >= new.published
        RETURNING new.index, old.after, keys.wake
        """,
        byteas(keys),
        byteas(versions),
        byteas([message.position for message in messages]),
        bigints([message.publish_time for message in messages]),
        bigints([each.due if each.due > each.publish_time else each.publish_time for each in messages]),
        byteas(list(map(encode, messages))),
        len(candidates) - 1,
    )
    by_version, nothing = defaultdict(list), Message(b"").attributes
    for index, position, _ in rows:
        by_version[versions[index]].append(Message(b"", nothing, "", 0, position, 0, messages[index].key))
    for version, superseded in by_version.items():
        plan.outcomes[Outcome.SUPERSEDED, windows[version].route] += superseded
    stored = {keys[row[0]] for row in rows}
    plan.arrivals = [arrival for arrival in plan.arrivals if arrival.key not in stored]
    return bool(rows), min([row[2] for row in rows], default=None)


def _candidates(windows: Catalog, plan: Plan) -> list[Arrival]:
    """Small members that are all that the plan holds for their key."""
    versions = {version for version, window in windows.items() if window.patience is not None}
    found = [each for each in plan.arrivals if each.member.version in versions and each.member.bulk <= INLINE_BYTES]
    if not found:
        return []
    counts = Counter([arrival.key for arrival in plan.arrivals])
    counts.update(keys_named(Plan(plan.now, sends=plan.sends, controls=plan.controls, dead=plan.dead)))
    return [arrival for arrival in found if counts[arrival.key] == 1]
