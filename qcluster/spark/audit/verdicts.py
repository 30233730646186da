"""One row for each message in each queue, with what became of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from qcluster.spark.audit.events import is_event

KEY: Final = ["publisher", "number", "queue"]
FLAGS: Final = ("duplicated", "unflagged", "reordered", "misplaced")
# The messages that the broker keeps in order for a lone consumer.
_LANE: Final = ["publisher", "channel", "priority", "queue"]
_SLICE_BITS: Final = 18
# Competing consumers, and members' clocks, may put a message this far behind a later one.
_SLACK: Final = "INTERVAL 1 SECOND"


def history_messages(events: DataFrame) -> DataFrame:
    """A history is complete and ends with a drain, so what was confirmed and not delivered is lost."""
    lone = events.where(is_event("queue") & (sql.size("members") == 1)).select("queue")
    judged = _judge(journeys(events), lone, sql.lit("lost")).join(_misplaced(events), KEY, "left")
    return judged.withColumn("misplaced", sql.col("misplaced").isNotNull())


def trace_messages(events: DataFrame) -> DataFrame:
    """A trace may have gaps, and may end with messages in the queues. So a loss needs evidence."""
    consuming = events.where(is_event("deliver")).groupBy("queue").agg(sql.count_distinct("member").alias("members"))
    lone = consuming.where(sql.col("members") == 1).select("queue")
    found = journeys(events)
    # A settlement proves a delivery whose event fell into a gap.
    fate = sql.when(sql.col("settled"), "delivered").otherwise(sql.col("explanation"))
    judged = _judge(found.join(_explain_missing(found, events), KEY, "left"), lone, fate)
    return judged.withColumn("misplaced", sql.lit(False))


def anomalies(messages: DataFrame) -> DataFrame:
    """The messages that were lost or have one of the flags, once for each reason."""
    kinds = {"lost": sql.col("fate") == "lost"} | {flag: sql.col(flag) for flag in FLAGS}
    found = sql.array_compact(sql.array(*(sql.when(test, kind) for kind, test in kinds.items())))
    return messages.select(sql.explode(found).alias("anomaly"), "*")


def journeys(events: DataFrame) -> DataFrame:
    """The facts about each message. The verdicts read this several times, so it is worth persisting."""

    def of(kind: str, column: str) -> Column:
        return sql.min(sql.when(is_event(kind), sql.col(column)))

    is_delivery = is_event("deliver")
    # Every reader of a stream gets every message, which is no repeat.
    is_taken = is_delivery & sql.col("offset").isNull()
    delivery = sql.struct("time", "position", "redelivered", "member", "consumer")
    return (
        events.where(is_event("publish", "confirm", "nack", "deliver", "ack", "reject", "drop", "dead-letter"))
        .groupBy(*KEY)
        .agg(
            of("publish", "time").alias("published_at"),
            of("publish", "member").alias("published_on"),
            sql.coalesce(of("publish", "channel"), sql.lit(0)).alias("channel"),
            sql.coalesce(of("publish", "priority"), sql.lit(0)).alias("priority"),
            sql.bool_or(is_event("confirm")).alias("confirmed"),
            sql.bool_or(is_event("nack")).alias("nacked"),
            sql.count_if(is_delivery).alias("deliveries"),
            sql.count_if(is_taken).alias("takings"),
            sql.count_if(is_taken & ~sql.col("redelivered")).alias("unflagged_takings"),
            sql.min(sql.when(is_delivery, delivery)).alias("first"),
            sql.bool_or(is_event("ack", "reject")).alias("settled"),
            sql.min(sql.when(is_event("drop", "dead-letter"), sql.col("event"))).alias("removal"),
        )
    )


def gaps(events: DataFrame) -> DataFrame:
    """The spans in which a message may have left a queue without an event. A null is every queue, or no end."""
    # Members start a trace at slightly different times.
    recorded = events.where(is_event("gap", "purge", "delete", "start")).select(
        sql.coalesce("since", "time").alias("gap_from"), sql.col("time").alias("gap_to"), sql.col("queue").alias("only")
    )
    # A member that is killed or cut off cannot record the gap after its last event.
    runs = events.groupBy("member", "run").agg(sql.min("time").alias("began"), sql.max("time").alias("gap_from"))
    downs = events.where(is_event("down")).groupBy(sql.col("peer").alias("member")).agg(sql.max("time").alias("down"))
    unrecorded = (
        runs.withColumn("gap_to", sql.lead("began").over(Window.partitionBy("member").orderBy("began", "gap_from")))
        .join(downs, "member", "left")
        .where(sql.col("gap_to").isNotNull() | (sql.col("down") + sql.expr(_SLACK) >= sql.col("gap_from")))
    )
    return recorded.unionByName(unrecorded.select("gap_from", "gap_to"), allowMissingColumns=True)


def _judge(found: DataFrame, lone_queues: DataFrame, missing_fate: Column) -> DataFrame:
    fate = (
        sql.when(sql.col("deliveries") > 0, "delivered")
        .when(sql.col("removal") == "drop", "dropped")
        .when(sql.col("removal") == "dead-letter", "dead-lettered")
        .when(sql.col("confirmed"), missing_fate)
        .when(sql.col("nacked"), "nacked")
        .otherwise("unconfirmed")
    )
    return found.join(_overtaken(found, lone_queues), KEY, "left").select(
        *KEY,
        fate.alias("fate"),
        "confirmed",
        "nacked",
        "deliveries",
        (sql.col("takings") > 1).alias("duplicated"),
        (sql.col("unflagged_takings") > 1).alias("unflagged"),
        sql.col("overtaken_by").isNotNull().alias("reordered"),
        "overtaken_by",
        "published_at",
        "published_on",
        sql.col("first.time").alias("delivered_at"),
        sql.col("first.member").alias("delivered_on"),
        sql.col("first.consumer").alias("consumer"),
        ((sql.unix_micros("first.time") - sql.unix_micros("published_at")) / 1000).alias("latency_ms"),
    )


def _overtaken(found: DataFrame, lone_queues: DataFrame) -> DataFrame:
    """First delivered, unflagged, to a lone consumer after a later message of the same lane."""
    judged = found.where((sql.col("channel") > 0) & ~sql.col("first.redelivered")).join(lone_queues, "queue", "semi")
    arrivals = judged.select(*_LANE, "number", sql.col("first.position").alias("step"), sql.col("number").alias("seen"))
    highest = _running(arrivals, _LANE, sql.max, sql.greatest)
    return highest.where(sql.col("number") < sql.col("seen")).select(*KEY, sql.col("seen").alias("overtaken_by"))


def _misplaced(events: DataFrame) -> DataFrame:
    """In a stream: seen at two offsets, at that of another message, or not at the one that its reader was due."""
    reads = events.where(is_event("deliver") & sql.col("offset").isNotNull()).select(
        *KEY, "consumer", "offset", sql.col("position").alias("step"), sql.struct("position", "offset").alias("seen")
    )
    message = sql.struct("publisher", "number")
    is_misplaced = (
        (sql.col("offset") != sql.coalesce(sql.col("seen.offset") + 1, sql.lit(0)))
        | (sql.col("offset") != sql.first("offset").over(Window.partitionBy(*KEY).orderBy("step")))
        | (message != sql.first(message).over(Window.partitionBy("queue", "offset").orderBy("step")))
    )
    after_previous = _running(reads, ["consumer", "queue"], sql.max, sql.greatest)
    return after_previous.select(*KEY, is_misplaced.alias("misplaced")).where("misplaced").distinct()


def _explain_missing(found: DataFrame, events: DataFrame) -> DataFrame:
    """A message is lost if its queue went on to a later one of its lane, and no gap could hide where it went."""
    is_missing = sql.col("confirmed") & sql.col("first").isNull() & ~sql.col("settled") & sql.col("removal").isNull()
    newest_first = found.select(
        *_LANE,
        "number",
        "published_at",
        is_missing.alias("is_missing"),
        (-sql.col("number")).alias("step"),
        sql.col("first.time").alias("seen"),
    )
    missing = _running(newest_first, _LANE, sql.min, sql.least).where("is_missing")
    due = sql.col("seen") + sql.expr(_SLACK)
    hides = (
        sql.coalesce(sql.col("only") == sql.col("queue"), sql.lit(True))
        & sql.coalesce(sql.col("gap_to") + sql.expr(_SLACK) >= sql.col("published_at"), sql.lit(True))
        & sql.coalesce(sql.col("gap_from") <= due, sql.lit(True))
    )
    # Without its publish, a message has no lane to be judged in.
    is_unknown = sql.col("gap_from").isNotNull() | sql.col("published_at").isNull()
    return (
        missing.join(gaps(events), hides, "left")
        .crossJoin(events.agg(sql.max("time").alias("ended")))
        .groupBy(*KEY)
        .agg(sql.bool_or(is_unknown).alias("is_unknown"), sql.bool_or(due <= sql.col("ended")).alias("is_overdue"))
        .select(
            *KEY,
            sql.when(sql.col("is_unknown"), "unknown")
            .when(sql.col("is_overdue"), "lost")
            .otherwise("waiting")
            .alias("explanation"),
        )
    )


def _running(
    rows: DataFrame, lane: list[str], best: Callable[[str], Column], better: Callable[..., Column]
) -> DataFrame:
    """Replaces `seen` with the best of it in the earlier rows of the lane, by `step`.

    One lane may be the whole input. So rows meet only those of their slice, and the best of each earlier slice.
    """
    sliced = rows.withColumn("slice", sql.shiftright("step", _SLICE_BITS))
    earlier = Window.partitionBy(*lane).orderBy("slice").rowsBetween(Window.unboundedPreceding, -1)
    carried = (
        sliced.groupBy(*lane, "slice")
        .agg(best("seen").alias("seen"))
        .select(*lane, "slice", best("seen").over(earlier).alias("carried"))
    )
    within = Window.partitionBy(*lane, "slice").orderBy("step").rowsBetween(Window.unboundedPreceding, -1)
    return sliced.join(carried, [*lane, "slice"]).withColumn("seen", better(best("seen").over(within), "carried"))
