"""The transaction that an ack waits for: drop what has taken effect before, and commit the effects of the rest."""

from jorel.core.receipts import Origin, Receipts
from jorel.core.routing import Routed
from jorel.core.watermark import LagMeter
from jorel.store.commit import Committed, ask, commit
from jorel.store.db.connections import Transaction
from jorel.store.ingest import watermarks
from jorel.store.ingest.receipts import RecentReceipts, StoredReceipts, claim_dedup_ids
from jorel.store.pipelines.route_versions import RouteVersions


async def ingest(
    tx: Transaction,
    routes: RouteVersions,
    origin: Origin,
    routed: Routed,
    meter: LagMeter | None = None,
    recent: RecentReceipts | None = None,
) -> Committed:
    """`meter` is for a subscription, whose input can come long after its publish time."""
    pipeline = routes.pipeline
    receipts = StoredReceipts(pipeline, origin, Receipts(routed.inputs, origin.drift))
    # Few batches hold a duplicate, so the keys are asked for at once, unless dedup ids must be locked before them.
    asked = None if routed.dedup_ids else ask(tx, pipeline.name, routed.effects)
    redelivered = await receipts.look_up(tx, recent or RecentReceipts())
    taken = await claim_dedup_ids(tx, pipeline, routed.dedup_claims(redelivered))
    committed = await commit(tx, pipeline.name, routed.fresh_effects(redelivered, taken), routes.windows, asked=asked)
    if meter and (times := [each.publish_time for each in routed.inputs if each.position not in redelivered]):
        await watermarks.note_input(tx, pipeline.name, meter.read(times, tx.now))
    receipts.file(tx)
    return committed
