"""A pipeline's row: what its replicas report of its input, and the settings that work without its config."""

from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import astuple

from jorel.core.destination import Feed, Topic
from jorel.core.pipeline import Pipeline
from jorel.core.times import MILLISECOND
from jorel.core.watermark import NO_REPLICA, Input, Lateness, Reading, Watermark, watermark_of
from jorel.store.db.arrays import texts
from jorel.store.db.connections import Transaction
from jorel.store.db.wire import Statement
from jorel.store.outbox.sort_keys import IS_NOT_PARKED

_KEPT_FOR = 2_500 * MILLISECOND  # a timekeeper's place, which it renews every second
_READING = ", ".join(Reading.__struct_fields__)
_VALUES = ", ".join(["%s"] * len(Reading.__struct_fields__))
_READ = f"""
    SELECT catch_up_limit, trace_window, dead_letter_topic,
        EXISTS (SELECT FROM pipelines other WHERE other.name > '' AND pipelines.name = ANY (other.feeds)), {_READING}
    FROM pipelines WHERE name = %s
"""


class PipelineRow(NamedTuple):
    reading: Reading
    catch_up_limit: int
    trace_window: int
    dead_letter_topic: Topic | None
    is_fed: bool


class Report(NamedTuple):
    is_reading: bool
    silence: int  # the longest that its source may keep silent before a backlog


async def register(tx: Transaction, pipeline: Pipeline) -> None:
    feeds = {each.pipeline for route in pipeline.routes for each in route.destinations if isinstance(each, Feed)}
    tx.write(
        f"""
        INSERT INTO pipelines (name, catch_up_limit, trace_window, dead_letter_topic, feeds, {_READING})
        VALUES (%s, %s, %s, %s, %s, {_VALUES})
        ON CONFLICT (name) DO UPDATE SET catch_up_limit = excluded.catch_up_limit, trace_window = excluded.trace_window,
            dead_letter_topic = excluded.dead_letter_topic, feeds = excluded.feeds
        """,
        pipeline.name,
        pipeline.catch_up_limit,
        pipeline.trace_window,
        pipeline.dead_letter_topic and pipeline.dead_letter_topic.path,
        texts(sorted(feeds)),
        *astuple(Reading(tx.now, tx.now)),
    )
    tx.write(
        "INSERT INTO routes (pipeline, name) SELECT %s, unnest(%s) ON CONFLICT DO NOTHING",
        pipeline.name,
        texts(sorted(pipeline.routes_by_name)),
    )


def ask(tx: Transaction, pipeline: str) -> Statement:
    """Has the row read in the next round trip, for whatever needs it later in the transaction."""
    if not (asked := tx.remembered.get((ask, pipeline))):
        asked = tx.remembered[ask, pipeline] = tx.ask(_READ, pipeline)
    return asked


async def read(tx: Transaction, pipeline: str) -> PipelineRow:
    """As it was when this transaction first asked."""
    if not (found := tx.remembered.get((PipelineRow, pipeline))):
        [(catch_up_limit, trace_window, topic, is_fed, *reading)] = await tx.answer(ask(tx, pipeline))
        found = PipelineRow(Reading(*reading), catch_up_limit, trace_window, topic and Topic(topic), is_fed)
        tx.remembered[PipelineRow, pipeline] = found
    return found


async def dedup_clock(tx: Transaction, pipeline: str) -> int:
    """The clock by which receipts and marks age. It stands still while input is not being read."""
    return (await read(tx, pipeline)).reading.dedup_clock_at(tx.now)


async def watermark(tx: Transaction, pipeline: str) -> Watermark:
    row = await read(tx, pipeline)
    inputs = await all_inputs(tx) if row.is_fed else {pipeline: Input(row.reading, row.catch_up_limit, {})}
    return watermark_of(pipeline, inputs, tx.now)


async def report(tx: Transaction, reports: Mapping[str, Report]) -> dict[str, Watermark]:
    """Takes one for each pipeline that this replica runs. Returns how far behind they are, whatever their limits."""
    rows = await tx.rows(
        "SELECT name FROM pipelines WHERE name = ANY (%s) FOR NO KEY UPDATE SKIP LOCKED", texts(list(reports))
    )
    inputs = await all_inputs(tx)
    for (name,) in rows:
        inputs[name] = inputs[name]._replace(reading=inputs[name].reading.after_report(tx.now, *reports[name]))
    found = {name: watermark_of(name, inputs, tx.now, limited=False) for (name,) in rows}
    for name, watermark in found.items():
        _save(tx, name, inputs[name].reading.after_noting(watermark, tx.now))
    return found


async def keep_time(tx: Transaction, replica: int, pipelines: list[str]) -> dict[str, bool]:
    """Takes or renews the timekeeper's place where it can. Says for each pipeline whether this replica has it."""
    tx.write(
        """
        UPDATE pipelines SET timekeeper = %(replica)s, kept_until = %(until)s WHERE name = ANY (ARRAY(
            SELECT name FROM pipelines WHERE name = ANY (%(names)s)
                AND (timekeeper = %(replica)s OR kept_until NOT BETWEEN %(now)s AND %(until)s + %(lasts)s)
            FOR NO KEY UPDATE SKIP LOCKED
        ))
        """,
        replica=replica,
        names=texts(pipelines),
        now=tx.now,
        until=tx.now + _KEPT_FOR,
        lasts=_KEPT_FOR,
    )
    kept = "SELECT name, timekeeper = %s OR kept_until < %s FROM pipelines WHERE name = ANY (%s)"
    return dict(await tx.rows(kept, replica, tx.now, texts(pipelines)))


async def note_input(tx: Transaction, pipeline: str, lateness: Lateness) -> None:
    """Goes with the batch, so that a late batch's own outputs wait for the rest of its backlog."""
    if (await read(tx, pipeline)).reading.after_input(lateness, tx.now):
        latest = Reading(*await tx.row(f"SELECT {_READING} FROM pipelines WHERE name = %s FOR NO KEY UPDATE", pipeline))
        if changed := latest.after_input(lateness, tx.now):
            _save(tx, pipeline, changed)


async def all_inputs(tx: Transaction) -> dict[str, Input]:
    # A pipeline that no config holds any more feeds nothing. What a pause or a rate limit keeps back is not late.
    rows = await tx.rows(
        f"""
        SELECT name, catch_up_limit, ARRAY(
            SELECT (
                SELECT min(first.due) FROM lanes
                    JOIN routes ON (routes.pipeline, routes.name) = (lanes.pipeline, route),
                    LATERAL (
                        SELECT greatest(due, released, routes.held_until) AS due FROM outbox
                        WHERE lane = lanes.id AND {IS_NOT_PARKED} ORDER BY sort_key LIMIT 1
                    ) first
                WHERE lanes.pipeline = pipelines.name AND destination = 'pipeline:' || fed
                    AND NOT paused AND next_send < %(recently)s
            ) FROM unnest(feeds) fed
        ), CASE WHEN EXISTS (
            SELECT FROM registry WHERE pipeline = name AND version IS NULL AND filed_at < %(recently)s
        ) THEN '{{}}' ELSE feeds END, {_READING}
        FROM pipelines WHERE name > ''
        """,
        recently=tx.now - NO_REPLICA,
    )
    feeders: dict[str, dict[str, int | None]] = {name: {} for name, *_ in rows}
    for name, _, first_dues, feeds, *_ in rows:
        for fed, first_due in zip(feeds, first_dues, strict=False):
            feeders.get(fed, {})[name] = first_due
    return {name: Input(Reading(*reading), limit, feeders[name]) for name, limit, _, _, *reading in rows}


def _save(tx: Transaction, pipeline: str, reading: Reading) -> None:
    tx.write(f"UPDATE pipelines SET ({_READING}) = ({_VALUES}) WHERE name = %s", *astuple(reading), pipeline)
