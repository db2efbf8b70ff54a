"""Every table. Times are microseconds since the Unix epoch, by the database's clock.

Whatever comes from a message is bytes, because text refuses NUL. Messages and states are MessagePack.
"""

from typing import Any

from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

from jorel.store.db.revision import SCHEMA

metadata = MetaData(schema=SCHEMA)
Name = Text(collation="C")


def _required(name: str, kind: Any, *more: Any, **options: Any) -> Column[Any]:
    return Column(name, kind, *more, nullable=False, autoincrement=bool(more), **options)


pipelines = Table(
    "pipelines",
    metadata,
    _required("name", Name, primary_key=True),
    _required(
        "dedup_clock", BigInteger, comment="The time for which input has been read, by which receipts and marks age"
    ),
    _required("reported_at", BigInteger),
    _required("read_at", BigInteger),
    _required("held_since", BigInteger),
    *(
        _required(name, BigInteger, server_default=text("0"))
        for name in (
            *("gap_start", "gap_end", "gap_silence", "backlog_until"),
            *("lag", "lag_reader", "lag_until", "held_until", "furthest_behind"),
        )
    ),
    _required(
        "corrected_time", BigInteger, server_default=text("0"), comment="When a replica last found the clock behind"
    ),
    _required("timekeeper", BigInteger, server_default=text("0"), comment="The replica that wakes for due times"),
    _required("kept_until", BigInteger, server_default=text("0")),
    _required("feeds", ARRAY(Text), server_default=text("'{}'")),
    _required("catch_up_limit", BigInteger),
    _required("trace_window", BigInteger),
    Column("dead_letter_topic", Text),
    comment="What decides each pipeline's watermark, and the settings of the replica that started last",
)

registry = Table(
    "registry",
    metadata,
    _required("pipeline", Name, primary_key=True),
    _required("owner", Name),
    Column("version", Integer),
    _required("outline", LargeBinary),
    Column("plugins", LargeBinary, comment="The plugin versions that its stored state was last migrated to"),
    _required("filed_at", BigInteger, server_default=text("0")),
    _required("running_at", BigInteger, server_default=text("0")),
    Column("attention", Text),
    _required("attention_at", BigInteger, server_default=text("0")),
    comment="Whether the file or the API owns each pipeline, and what replicas last reported of it",
)

pipeline_versions = Table(
    "pipeline_versions",
    metadata,
    _required("pipeline", Name, primary_key=True),
    _required("version", Integer, primary_key=True),
    _required("created", BigInteger),
    _required("note", Text),
    _required("document", LargeBinary),
    _required("plugins", LargeBinary, comment="The plugin versions that its settings are written for"),
    comment="Every version of each managed pipeline",
)

routes = Table(
    "routes",
    metadata,
    _required("pipeline", Name, primary_key=True),
    _required("name", Name, primary_key=True),
    _required("paused", Boolean, server_default=text("false")),
    _required("next_send", BigInteger, server_default=text("0")),
    _required(
        "held_until", BigInteger, server_default=text("0"), comment="Until when its rate limit last kept a message back"
    ),
    comment="Whether a route is paused, and when its rate limit next allows a message",
)

allowances = Table(
    "allowances",
    metadata,
    _required("id", BigInteger, primary_key=True),
    _required("next_send", BigInteger),
    _required("pipeline", Name),
    Index("allowances_by_age", "pipeline", "next_send"),
    comment="When a route's rate limit next allows a message of one value; id is a hash of the two",
)

rate_queues = Table(
    "rate_queues",
    metadata,
    _required("id", BigInteger, primary_key=True),
    *(_required(name, BigInteger) for name in ("lane", "rate_group", "wake")),
    Index("rate_queues_by_wake", "lane", "wake"),
    comment="When to look at a lane's rows that wait for one value's rate limit; id is a hash of the two",
)

route_versions = Table(
    "route_versions",
    metadata,
    _required("version", LargeBinary, primary_key=True),
    _required("pipeline", Name),
    _required("definition", LargeBinary),
    comment="Each route with a window as it was configured, by content hash, for the windows that it opened",
)

schedules = Table(
    "schedules",
    metadata,
    _required("pipeline", Name, primary_key=True),
    _required("name", Name, primary_key=True),
    _required("timing", Name),
    _required("ticked", BigInteger),
    comment="Each schedule's cron and time zone, and the time up to which its ticks are done",
)

bookmarks = Table(
    "bookmarks",
    metadata,
    _required("pipeline", Name, primary_key=True),
    _required("name", Name, primary_key=True),
    _required("state", LargeBinary),
    comment="How far each source's file has been read",
)

receipts = Table(
    "receipts",
    metadata,
    _required("number", BigInteger, Identity()),
    _required("origin", BigInteger, comment="A hash of the pipeline and the source"),
    _required("period", BigInteger),
    _required("received", BigInteger, comment="By the pipeline's dedup_clock"),
    _required("shard", Integer),
    _required("pipeline", Name),
    _required("ids", ARRAY(BigInteger), comment="A hash of each input's id"),
    _required("details", LargeBinary, comment="Six bytes of each input's publish time and content"),
    CheckConstraint("octet_length(details) = 6 * cardinality(ids)", name="receipts_are_whole"),
    Index("receipts_by_period", "origin", "period", "shard"),
    Index("receipts_by_age", "pipeline", "received"),
    comment="The inputs of one batch and one period of publish time, which have taken effect",
)

dedup_ids = Table(
    "dedup_ids",
    metadata,
    _required("received", BigInteger),
    _required("id", LargeBinary, primary_key=True),
    _required("pipeline", Name),
    Index("dedup_ids_by_age", "pipeline", "received"),
    comment="Hashes of the jorel-dedup-ids that are taken; received is by the pipeline's dedup_clock",
)

lanes = Table(
    "lanes",
    metadata,
    _required("id", BigInteger, primary_key=True),
    _required("pipeline", Name),
    _required("route", Name),
    _required("destination", Name),
    _required("kind", Name),
    _required("failures", Integer, server_default=text("0")),
    _required("retry_at", BigInteger, server_default=text("0")),
    Column("error", Text),
    comment="The parts of the outbox, each with its own backoff",
)

outbox = Table(
    "outbox",
    metadata,
    _required("lane", BigInteger, primary_key=True),
    _required("due", BigInteger),
    Column("order_group", BigInteger, comment="Rows that share one go out in order, one request at a time"),
    Column("series", BigInteger, comment="A newer row can supersede one that shares this"),
    _required("sort_key", LargeBinary, primary_key=True, comment="When it may go, and then the jorel-id"),
    _required("position", LargeBinary),
    Column("key", LargeBinary),
    _required("message", LargeBinary),
    Column("exempt", LargeBinary, comment="Controls up to this position do not reach it"),
    Column("attempts", Integer, comment="How many calls with it have failed"),
    Column("error", Text),
    Column("rate_group", BigInteger, comment="Shared by the rows that have one value of their route's rate-limit-by"),
    Column("released", BigInteger, comment="When it stopped waiting for that value's rate limit"),
    Index(
        "outbox_queued",
        *("lane", "rate_group", "due"),
        text("substr(sort_key, 9)"),
        postgresql_where=text("get_byte(sort_key, 0) = 64"),
    ),
    Index("outbox_retrying", "lane", "sort_key", postgresql_where=text("attempts > 0")),
    Index("outbox_by_series", "series", postgresql_where=text("series IS NOT NULL")),
    Index(
        "outbox_in_order",
        *("lane", "order_group", "due", "position"),
        text("substr(sort_key, 9)"),
        postgresql_where=text("order_group IS NOT NULL"),
    ),
    Index("outbox_by_key", "key", postgresql_where=text("key IS NOT NULL")),
    comment="Outputs that wait to be published",
)

leases = Table(
    "leases",
    metadata,
    _required("term", BigInteger, primary_key=True),
    _required("lane", BigInteger),
    _required("expires", BigInteger),
    _required("first", LargeBinary),
    _required("last", LargeBinary),
    _required("order_groups", ARRAY(BigInteger)),
    Index("leases_by_lane", "lane", "expires"),
    Index("leases_by_expiry", "expires"),
    comment="What is in flight: the sort keys from first to last or, in an ordered lane, these order groups",
)

keys = Table(
    "keys",
    metadata,
    Column("wake", BigInteger),
    Column("idle_since", BigInteger),
    _required("key", LargeBinary, primary_key=True),
    _required("pipeline", Name),
    _required("state", LargeBinary),
    Column("final_wake", BigInteger, comment="When its last window is due, if that is over a minute after its wake"),
    Index(
        "keys_by_final_wake",
        "pipeline",
        "final_wake",
        postgresql_where=text("final_wake IS NOT NULL AND wake IS NOT NULL"),
    ),
    Index("keys_by_wake", "pipeline", "wake", postgresql_where=text("wake IS NOT NULL")),
    Index("keys_by_age", "pipeline", "idle_since", postgresql_where=text("idle_since IS NOT NULL")),
    comment="Each key's control marks and open windows; idle_since is by the pipeline's dedup_clock",
)

members = Table(
    "members",
    metadata,
    _required("arrival", BigInteger, Identity(cache=100)),
    _required("queue", BigInteger),
    _required("key", LargeBinary),
    _required("rank", LargeBinary),
    _required("pipeline", Name),
    _required("member", LargeBinary),
    Index("members_in_order", "key", "queue", "rank", "arrival"),
    comment="Members of open windows that are too many or too large for their key's row",
)

handovers = Table(
    "handovers",
    metadata,
    _required("id", BigInteger, Identity(), primary_key=True),
    _required("pipeline", Name),
    _required("effects", LargeBinary),
    _required("messages", Integer, server_default=text("1")),
    comment="What windows have fired, on its way to keys that the timer did not hold",
)

tallies = Table(
    "tallies",
    metadata,
    _required("minute", BigInteger, primary_key=True),
    _required("pipeline", Name, primary_key=True),
    _required("route", Name, primary_key=True),
    _required("name", Name, primary_key=True),
    _required("count", BigInteger),
    comment="Counts of what waits and of what happened",
)

tally_changes = Table(
    "tally_changes",
    metadata,
    _required("id", BigInteger, Identity(), primary_key=True),
    _required("changes", LargeBinary),
    comment="Each transaction's changes to the tallies, until they are added up",
)

events = Table(
    "events",
    metadata,
    _required("id", BigInteger, Identity()),
    _required("at", BigInteger),
    _required("pipeline", Name),
    _required("entries", LargeBinary),
    Index("events_by_age", "pipeline", "at"),
    comment="What each transaction did to keyed messages, until it is packed",
)

# After `events`, so that deleting a pipeline also finds the blocks of a pack that was being made.
event_blocks = Table(
    "event_blocks",
    metadata,
    _required("at", BigInteger, comment="The time of its newest event"),
    _required("shard", Integer),
    _required("pipeline", Name),
    _required("tags", LargeBinary, comment="Three bytes of the hash of each of its keys"),
    _required("body", LargeBinary),
    Index("event_blocks_by_age", "pipeline", "at"),
    Index("event_blocks_by_shard", "shard", "pipeline", "at"),
    comment="The events of many transactions, for the keys of one shard",
)

dead_letters = Table(
    "dead_letters",
    metadata,
    _required("id", BigInteger, Identity(), primary_key=True),
    _required("created", BigInteger),
    _required("pipeline", Name),
    _required("route", Name),
    _required("stage", Name),
    _required("resume_at", Name),
    _required("reason", Text),
    _required("cancelled", Boolean),
    Column("key", LargeBinary),
    _required("position", LargeBinary),
    _required("message", LargeBinary),
    Index("dead_letters_by_key", "key", postgresql_where=text("key IS NOT NULL")),
    Index("dead_letters_by_route", "route", "id"),
    comment="Messages that could not go on, kept whole until they are replayed or purged",
)

audit = Table(
    "audit",
    metadata,
    _required("id", BigInteger, primary_key=True),
    *(_required(name, BigInteger) for name in ("at", "count")),
    _required("is_logged", Boolean),
    *(_required(name, Text) for name in ("who", "action", "target")),
    *(Column(name, Text) for name in ("in_pipeline", "route")),
    _required("keys", ARRAY(LargeBinary), comment="Those that it named, which are hashes"),
    Index("audit_by_time", "at", "id"),
    Index("audit_to_log", "at", postgresql_where=text("NOT is_logged")),
    comment="What operators did. It outlives its pipeline, and holds no message content",
)
