"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table(
        "pipelines",
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("clock", sa.BigInteger(), nullable=False),
        sa.Column("beat_at", sa.BigInteger(), nullable=False),
        sa.Column("caught_up_at", sa.BigInteger(), nullable=False),
        sa.Column("behind_at", sa.BigInteger(), nullable=False),
        sa.Column("held_since", sa.BigInteger(), nullable=True),
        sa.Column("catch_up_limit", sa.BigInteger(), nullable=False),
        sa.Column("trace_window", sa.BigInteger(), nullable=False),
        sa.Column("dead_letter_topic", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
        schema="jorel",
        comment="How far ingest has got on any replica, and the settings of the replica that started last",
    )
    op.create_table(
        "catalog",
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("owner", sa.Text(collation="C"), nullable=False),
        sa.Column("version", sa.Integer(), nullable=True),
        sa.Column("outline", sa.LargeBinary(), nullable=False),
        sa.Column(
            "plugins",
            sa.LargeBinary(),
            nullable=True,
            comment="The plugin versions that its stored state was last migrated to",
        ),
        sa.Column("in_file_at", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("running_at", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("attention", sa.Text(), nullable=True),
        sa.Column("attention_at", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("pipeline"),
        schema="jorel",
        comment="Whether the file or the API owns each pipeline, and what replicas last reported of it",
    )
    op.create_table(
        "pipeline_versions",
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("version", sa.Integer(), nullable=False),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("note", sa.Text(), nullable=False),
        sa.Column("document", sa.LargeBinary(), nullable=False),
        sa.Column(
            "plugins", sa.LargeBinary(), nullable=False, comment="The plugin versions that its settings are written for"
        ),
        sa.PrimaryKeyConstraint("pipeline", "version"),
        schema="jorel",
        comment="Every version of each managed pipeline",
    )
    op.create_table(
        "routes",
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("paused", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("next_slot", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("pipeline", "name"),
        schema="jorel",
        comment="Whether a route is paused, and when its rate limit next allows a message",
    )
    op.create_table(
        "route_versions",
        sa.Column("version", sa.LargeBinary(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("definition", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("version"),
        schema="jorel",
        comment="Each route with a window as it was configured, by content hash, for the windows that it opened",
    )
    op.create_table(
        "schedules",
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("timing", sa.Text(collation="C"), nullable=False),
        sa.Column("ticked", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("pipeline", "name"),
        schema="jorel",
        comment="Each schedule's cron and time zone, and the time up to which its ticks are done",
    )
    op.create_table(
        "bookmarks",
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("pipeline", "name"),
        schema="jorel",
        comment="How far each source's file has been read",
    )
    op.create_table(
        "receipts",
        sa.Column("received", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("entries", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="jorel",
        comment="Inputs that have taken effect, neighbours sharing a row; received is by the pipeline's clock",
    )
    op.create_index("receipts_by_age", "receipts", ["pipeline", "received"], schema="jorel")
    op.create_table(
        "dedup_ids",
        sa.Column("received", sa.BigInteger(), nullable=False),
        sa.Column("id", sa.LargeBinary(), autoincrement=False, nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="jorel",
        comment="Hashes of the jorel-dedup-ids that are taken; received is by the pipeline's clock",
    )
    op.create_index("dedup_ids_by_age", "dedup_ids", ["pipeline", "received"], schema="jorel")
    op.create_table(
        "lanes",
        sa.Column("id", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("route", sa.Text(collation="C"), nullable=False),
        sa.Column("topic", sa.Text(collation="C"), nullable=False),
        sa.Column("kind", sa.Text(collation="C"), nullable=False),
        sa.Column("failures", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("retry_at", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.Column("error", sa.Text(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
        schema="jorel",
        comment="The queues of the outbox, each with its own backoff",
    )
    op.create_table(
        "outbox",
        sa.Column("lane", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("due", sa.BigInteger(), nullable=False),
        sa.Column(
            "sequence",
            sa.BigInteger(),
            nullable=True,
            comment="Rows that share one go out in order, one request at a time",
        ),
        sa.Column("series", sa.BigInteger(), nullable=True, comment="A newer row can supersede one that shares this"),
        sa.Column("place", sa.LargeBinary(), nullable=False, comment="The due time and then the jorel-id"),
        sa.Column("position", sa.LargeBinary(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=True),
        sa.Column("message", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("lane", "place"),
        schema="jorel",
        comment="Outputs that wait to be published",
    )
    op.create_index("outbox_by_key", "outbox", ["key"], schema="jorel", postgresql_where=sa.text("key IS NOT NULL"))
    op.create_index(
        "outbox_in_order",
        "outbox",
        ["lane", "due", "position", "place"],
        schema="jorel",
        postgresql_where=sa.text("sequence IS NOT NULL"),
    )
    op.create_table(
        "leases",
        sa.Column("term", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("lane", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("expires", sa.BigInteger(), nullable=False),
        sa.Column("first", sa.LargeBinary(), nullable=False),
        sa.Column("last", sa.LargeBinary(), nullable=False),
        sa.Column("sequences", sa.ARRAY(sa.BigInteger()), nullable=False),
        sa.PrimaryKeyConstraint("term"),
        schema="jorel",
        comment="What is being published: the places from first to last or, in an ordered lane, these sequences",
    )
    op.create_index("leases_by_expiry", "leases", ["expires"], schema="jorel")
    op.create_index("leases_by_lane", "leases", ["lane"], schema="jorel")
    op.create_table(
        "keys",
        sa.Column("wake", sa.BigInteger(), nullable=True),
        sa.Column("idle_since", sa.BigInteger(), nullable=True),
        sa.Column("latest", sa.BigInteger(), nullable=True),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("state", sa.LargeBinary(), nullable=False),
        sa.Column(
            "version",
            sa.LargeBinary(),
            nullable=True,
            comment="With after, until and latest: the terms on which a member can take over",
        ),
        sa.Column("takeovers", sa.Integer(), server_default=sa.text("0"), nullable=False),
        sa.Column("until", sa.BigInteger(), nullable=True),
        sa.Column("after", sa.LargeBinary(), nullable=True),
        sa.Column(
            "newest", sa.LargeBinary(), nullable=True, comment="Where there are terms, the waiting member's message"
        ),
        sa.PrimaryKeyConstraint("key"),
        schema="jorel",
        comment="Each key's control marks and open windows; idle_since is by the pipeline's clock",
    )
    op.create_index(
        "keys_by_age",
        "keys",
        ["pipeline", "idle_since"],
        schema="jorel",
        postgresql_where=sa.text("idle_since IS NOT NULL"),
    )
    op.create_index(
        "keys_by_wake", "keys", ["pipeline", "wake"], schema="jorel", postgresql_where=sa.text("wake IS NOT NULL")
    )
    op.create_table(
        "members",
        sa.Column("arrival", sa.BigInteger(), sa.Identity(always=False, cache=100), autoincrement=True, nullable=False),
        sa.Column("queue", sa.BigInteger(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=False),
        sa.Column("rank", sa.LargeBinary(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("member", sa.LargeBinary(), nullable=False),
        schema="jorel",
        comment="Members of open windows that are too many or too large for their key's row",
    )
    op.create_index("members_in_order", "members", ["key", "queue", "rank", "arrival"], schema="jorel")
    op.create_table(
        "handovers",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), autoincrement=True, nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("arrival", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="jorel",
        comment="Outputs of one window on their way into the next",
    )
    op.create_table(
        "tallies",
        sa.Column("minute", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("route", sa.Text(collation="C"), nullable=False),
        sa.Column("name", sa.Text(collation="C"), nullable=False),
        sa.Column("count", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("minute", "pipeline", "route", "name"),
        schema="jorel",
        comment="Counts of what waits and of what happened",
    )
    op.create_table(
        "tally_changes",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), autoincrement=True, nullable=False),
        sa.Column("changes", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="jorel",
        comment="Each transaction's changes to the tallies, until they are added up",
    )
    op.create_table(
        "events",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), autoincrement=True, nullable=False),
        sa.Column("at", sa.BigInteger(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("key_tags", sa.ARRAY(sa.Integer()), nullable=False),
        sa.Column("key_buckets", sa.ARRAY(sa.Integer()), nullable=False),
        sa.Column("entries", sa.LargeBinary(), nullable=False),
        schema="jorel",
        comment="What each transaction did to keyed messages",
    )
    op.create_index("events_by_age", "events", ["pipeline", "at"], schema="jorel")
    op.create_index(
        "events_by_key",
        "events",
        ["key_buckets"],
        schema="jorel",
        postgresql_using="gin",
        postgresql_with={"gin_pending_list_limit": 256},
    )
    op.create_table(
        "dead_letters",
        sa.Column("id", sa.BigInteger(), sa.Identity(always=False), autoincrement=True, nullable=False),
        sa.Column("created", sa.BigInteger(), nullable=False),
        sa.Column("pipeline", sa.Text(collation="C"), nullable=False),
        sa.Column("route", sa.Text(collation="C"), nullable=False),
        sa.Column("stage", sa.Text(collation="C"), nullable=False),
        sa.Column("place", sa.Text(collation="C"), nullable=False),
        sa.Column("reason", sa.Text(), nullable=False),
        sa.Column("cancelled", sa.Boolean(), nullable=False),
        sa.Column("key", sa.LargeBinary(), nullable=True),
        sa.Column("position", sa.LargeBinary(), nullable=False),
        sa.Column("message", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        schema="jorel",
        comment="Messages that could not go on, kept whole until they are replayed or purged",
    )
    op.create_index(
        "dead_letters_by_key", "dead_letters", ["key"], schema="jorel", postgresql_where=sa.text("key IS NOT NULL")
    )
    op.create_index("dead_letters_by_route", "dead_letters", ["route", "id"], schema="jorel")
    # These turn over far faster than the defaults expect, and truncating one would lock out its writers.
    for table in (
        "receipts",
        "dedup_ids",
        "outbox",
        "leases",
        "keys",
        "members",
        "handovers",
        "pipelines",
        "routes",
        "lanes",
        "tally_changes",
        "tallies",
        "events",
    ):
        op.execute(
            f"ALTER TABLE jorel.{table} SET (autovacuum_vacuum_scale_factor = 0.02, "
            "autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_limit = 2000, vacuum_truncate = false)"
        )
    # A batch rewrites every row of a page at once. With room for that, no index is touched.
    op.execute("ALTER TABLE jorel.keys SET (fillfactor = 45)")
    # Compressing what is about to be deleted costs more than it saves.
    for table, column in (
        ("outbox", "message"),
        ("members", "member"),
        ("keys", "state"),
        ("keys", "newest"),
        ("handovers", "arrival"),
        ("events", "entries"),
        ("events", "key_tags"),
        ("events", "key_buckets"),
        ("tally_changes", "changes"),
    ):
        op.execute(f"ALTER TABLE jorel.{table} ALTER {column} SET STORAGE EXTERNAL")
