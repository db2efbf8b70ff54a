"""Jor-El with a fault planted in it, to show that the checker can fail: python -m tests.chaos.mutants NAME run"""

import sys
from dataclasses import replace

from jorel.cli import main
from jorel.connectors.pubsub.subscriber import Batch, Subscriber
from jorel.core import watermark
from jorel.store.outbox import due


def ack_before_commit():
    take = Subscriber.take

    async def take_and_ack(self):
        if batch := await take(self):
            self.ack(batch)
            batch = Batch(batch.messages, [])
        return batch

    Subscriber.take = take_and_ack


def ignore_lease_terms():
    """A claim takes rows as if no other term held them."""
    free_stretches = due.free_stretches
    due.free_stretches = lambda search, end: free_stretches(replace(search, leased=[]), end)


def wait_for_stragglers():
    """One late message holds the watermark back."""
    watermark._LAGGING_MESSAGES, watermark._LAGGING_SHARE, watermark._STRAGGLER_SHARE = 1, 0, 0


if __name__ == "__main__":
    globals()[sys.argv.pop(1)]()
    main()
