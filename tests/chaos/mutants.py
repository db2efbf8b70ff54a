"""Jor-El with a fault planted in it, to show that the checker can fail: python -m tests.chaos.mutants NAME run"""

import sys

from jorel.cli import main
from jorel.core import watermark
from jorel.service.ingest import Ingest
from jorel.store.outbox import claim


def ack_before_commit():
    async def work(self, source):
        while batch := await source.take():
            source.ack(batch)
            await self.store(source.origin, batch.messages)

    Ingest._work = work


def ignore_lease_terms():
    """A claim takes rows as if no other term held them."""
    in_free_stretch = claim.in_free_stretch
    claim.in_free_stretch = lambda tx, search, _: in_free_stretch(tx, search, [])


def wait_for_stragglers():
    """One late message holds the watermark back."""
    watermark._LAGGING_MESSAGES, watermark._LAGGING_SHARE, watermark._STRAGGLER_SHARE = 1, 0, 0


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
