"""Aggregates of the events and of the messages."""

from __future__ import annotations

from typing import Final

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as sql

from qcluster.spark.audit.events import is_event
from qcluster.spark.audit.verdicts import FLAGS

PERCENTILES: Final = {"p50_ms": 0.5, "p90_ms": 0.9, "p99_ms": 0.99, "p999_ms": 0.999}
FATES: Final = ("delivered", "dropped", "dead-lettered", "waiting", "unknown", "lost")


def summary(messages: DataFrame) -> DataFrame:
    """One row of totals."""
    return messages.agg(
        sql.count("published_at").alias("published"),
        *(sql.count_if(flag).alias(flag) for flag in ("confirmed", "nacked")),
        *(sql.count_if(sql.col("fate") == fate).alias(fate.replace("-", "_")) for fate in FATES),
        *(sql.count_if(flag).alias(flag) for flag in FLAGS),
    )


def latency(messages: DataFrame) -> DataFrame:
    """From publish to first delivery, for each queue."""
    timed = messages.where(sql.col("latency_ms").isNotNull())
    return timed.groupBy("queue").agg(
        sql.count("*").alias("messages"), *_percentiles(), sql.max("latency_ms").alias("max_ms")
    )


def timeline(events: DataFrame, messages: DataFrame, step_s: float = 1.0) -> DataFrame:
    """Rates a second, and the latency of what was first delivered, in each step of time that had any."""
    step_us = round(step_s * 1e6)

    def step_of(column: str) -> Column:
        return sql.timestamp_micros(sql.unix_micros(column) - sql.unix_micros(column) % step_us).alias("time")

    kinds = {"published_per_s": "publish", "confirmed_per_s": "confirm", "delivered_per_s": "deliver"}
    rates = (
        events.where(is_event(*kinds.values()))
        .groupBy(step_of("time"))
        .agg(*((sql.count_if(is_event(kind)) / step_s).alias(name) for name, kind in kinds.items()))
    )
    delays = messages.where(sql.col("latency_ms").isNotNull()).groupBy(step_of("delivered_at")).agg(*_percentiles())
    return rates.join(delays, "time", "left")


def fairness(events: DataFrame) -> DataFrame:
    """Each consumer's share of its queue, and Jain's index: 1 if shares are equal, 1/n if one consumer got all."""
    counts = (
        events.where(is_event("deliver")).groupBy("queue", "member", "consumer").agg(sql.count("*").alias("deliveries"))
    )
    queue = Window.partitionBy("queue")
    count = sql.col("deliveries").cast("double")
    total, consumers = sql.sum(count).over(queue), sql.count("*").over(queue)
    return counts.select(
        "*",
        (count / total).alias("share"),
        consumers.alias("consumers"),
        (total * total / (consumers * sql.sum(count * count).over(queue))).alias("jain_index"),
    )


def traffic(events: DataFrame, messages: DataFrame) -> DataFrame:
    """For each pair of members: messages published on one and first delivered on the other, and relays between them."""
    ends = messages.where(sql.col("latency_ms").isNotNull()).select(
        sql.col("published_on").alias("source"), sql.col("delivered_on").alias("target"), sql.lit(False).alias("hop")
    )
    hops = events.where(is_event("relay")).select("member", "peer", sql.lit(True))
    return (
        ends.union(hops)
        .groupBy("source", "target")
        .agg(sql.count_if(~sql.col("hop")).alias("delivered"), sql.count_if("hop").alias("relayed"))
    )


def faults(events: DataFrame) -> DataFrame:
    """Each fault, the members that it touched, and its end, if that is known."""
    begins = is_event("fault", "down")
    # In a history one recovery ends every fault. In a trace each member tells of each other one.
    changes = events.where(begins | is_event("recovered", "up")).select(
        "time",
        "position",
        begins.alias("begins"),
        sql.coalesce("peer", sql.lit("")).alias("subject"),
        sql.coalesce("reason", "event").alias("fault"),
        sql.coalesce("members", sql.array("peer")).alias("members"),
    )
    # Each outage is numbered by the recoveries before it.
    so_far = Window.partitionBy("subject").orderBy("time", "position").rowsBetween(Window.unboundedPreceding, -1)
    outages = changes.withColumn("outage", sql.count_if(~sql.col("begins")).over(so_far))
    end = sql.max(sql.when(~sql.col("begins"), sql.col("time"))).over(Window.partitionBy("subject", "outage"))
    witnessed = (
        outages.withColumn("ended_at", end)
        .where("begins")
        .groupBy("subject", "outage", "fault", "members", "ended_at")
        .agg(sql.min("time").alias("began_at"))
    )
    columns = ["fault", "members", "began_at", "ended_at"]
    overflows = events.where(is_event("gap")).select(sql.lit("trace gap"), sql.array("member"), "since", "time")
    return witnessed.select(*columns).union(overflows)


def _percentiles() -> list[Column]:
    # Spark works out identical aggregates once.
    values = sql.percentile_approx("latency_ms", list(PERCENTILES.values()))
    return [values[index].alias(name) for index, name in enumerate(PERCENTILES)]
