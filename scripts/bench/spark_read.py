"""How fast Spark reads a stream, beside a source that only hands it ready-made Arrow batches of the same rows.

python scripts/bench/spark_read.py [--messages 2000000] [--runs 3] [--members 3] [--headers 0]
"""

from __future__ import annotations

import argparse
import statistics
import sys
import time
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition

from qcluster.spark.readers import BatchReader
from qcluster.spark.schema import SCHEMA
from qcluster.spark.session import start_session
from qcluster.spark.subscription import Subscription
from qcluster.testing import LocalCluster
from qcluster.wire import message

STREAM = "benchmark"
BODY_BYTES = 100
GOAL = 0.7


class ReadyMade(DataSourceReader):
    """Repeats one batch, over partitions of the same sizes as the stream's."""

    def __init__(self, batch: pa.RecordBatch, sizes: list[int]) -> None:
        self._batch = batch
        self._sizes = sizes

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(size) for size in self._sizes]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        for at in range(0, partition.value, len(self._batch)):
            yield self._batch.slice(0, partition.value - at)


def register_ready_made(spark: SparkSession, options: dict[str, str]) -> None:
    stream = BatchReader(Subscription(options))
    parts = stream.partitions()
    reader = ReadyMade(next(stream.read(parts[0])), [part.end - part.start for part in parts])

    class ready(DataSource):  # noqa: N801 - it is the format's name
        def schema(self):
            return SCHEMA

        def reader(self, schema):
            return reader

    spark.dataSource.register(ready)


def fill(spark: SparkSession, options: dict[str, str], count: int, headers: int) -> float:
    """Through the sink. Returns messages a second."""
    spark.read.format("qcluster").options(**options, exchange="amq.fanout").load()
    rows = spark.range(count).select(sql.lpad(sql.col("id").cast("string"), BODY_BYTES, "0").alias("value"))
    if headers:
        pairs = [
            part for index in range(headers) for part in (sql.lit(f"header-{index}"), sql.right("value", sql.lit(8)))
        ]
        rows = rows.withColumn("headers", sql.create_map(*pairs))
    started = time.perf_counter()
    rows.write.format("qcluster").options(uri=options["uri"], exchange="amq.fanout").mode("append").save()
    return count / (time.perf_counter() - started)


def rate(rows: DataFrame, count: int) -> float:
    started = time.perf_counter()
    found = tuple(rows.agg(sql.count("offset"), sql.sum(sql.length("value"))).collect()[0])
    elapsed_s = time.perf_counter() - started
    if found != (count, count * BODY_BYTES):
        sys.exit(f"read {found[0]} rows and {found[1]} bytes, of {count} messages")
    return count / elapsed_s


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name, default in {"messages": 2_000_000, "runs": 3, "members": 3, "headers": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help=f"default: {default}")
    arguments = parser.parse_args()
    if message.__file__.endswith(".py"):
        print("warning: this qcluster is not compiled")

    with LocalCluster(arguments.members) as cluster, start_session(name="read benchmark") as spark:
        options = {"uri": ",".join(member.http_url for member in cluster.members), "subscribe": STREAM}
        print(f"sink: {fill(spark, options, arguments.messages, arguments.headers):,.0f} messages a second")
        register_ready_made(spark, options)
        sources = {
            "ready-made": spark.read.format("ready"),
            "qcluster": spark.read.format("qcluster").options(**options),
        }
        rates: dict[str, list[float]] = {name: [] for name in sources}
        # In turns, after one round that warms the JVM.
        for _ in range(1 + arguments.runs):
            for name, source in sources.items():
                rates[name].append(rate(source.load(), arguments.messages))
    medians = {name: statistics.median(found[1:]) for name, found in rates.items()}
    for name, found in rates.items():
        print(f"{name}: {medians[name]:,.0f} rows a second ({', '.join(f'{each:,.0f}' for each in found[1:])})")
    print(f"ratio: {medians['qcluster'] / medians['ready-made']:.2f}; the goal is {GOAL}")


if __name__ == "__main__":
    main()
