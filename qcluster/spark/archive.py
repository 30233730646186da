"""Streams to Parquet, and from there back to an exchange."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Final

from pyspark.sql import functions as sql
from pyspark.sql import types

from qcluster.spark.errors import PipelineError
from qcluster.spark.schema import SCHEMA

if TYPE_CHECKING:
    from pyspark.sql import Column, DataFrame, SparkSession
    from pyspark.sql.streaming.query import StreamingQuery

# Readers of Parquet pass over names that start with an underscore.
CHECKPOINT: Final = "_checkpoint"
# Spark's list of the files that committed batches wrote.
COMMIT_LOG: Final = "_spark_metadata"
ARCHIVE_SCHEMA: Final = types.StructType([*SCHEMA.fields, types.StructField("date", types.DateType())])
DAY_MS: Final = 86_400_000


def archive(messages: DataFrame) -> DataFrame:
    """The source's rows with their `date`, which is in UTC whatever the session's time zone."""
    return messages.withColumn("date", _date(sql.unix_millis("timestamp")))


def start_archive(messages: DataFrame, path: str, *, every_s: float | None = None) -> StreamingQuery:
    """Write a streaming read to `path`, going on from where the last run ended.

    It writes a batch `every_s` seconds, or without that, what the streams hold now, and ends.
    """
    spark = messages.sparkSession
    # Spark would number its batches from 0 again, and skip in silence those that the commit log has.
    if _has_files(spark, f"{path}/{COMMIT_LOG}") and not _has_files(spark, f"{path}/{CHECKPOINT}/offsets"):
        raise PipelineError(
            f"the archive {path} has lost its {CHECKPOINT}; restore that, or archive to a new directory"
        )
    writer = archive(messages).writeStream.format("parquet").partitionBy("stream", "date")
    if every_s is None:
        writer = writer.trigger(availableNow=True)
    else:
        writer = writer.trigger(processingTime=f"{round(every_s * 1000)} milliseconds")
    return writer.option("checkpointLocation", f"{path}/{CHECKPOINT}").start(path)


def read_archive(spark: SparkSession, path: str) -> DataFrame:
    if not _has_files(spark, path):
        raise PipelineError(f"there is no archive at {path}")
    # Left to guess, Spark would take a stream named 007 for the number 7.
    archived = spark.read.schema(ARCHIVE_SCHEMA).parquet(path)
    return archived.select(*ARCHIVE_SCHEMA.names)


def replay(
    archived: DataFrame, *, since_ms: int | None = None, until_ms: int | None = None, where: str | None = None
) -> DataFrame:
    """Rows for the sink, from `since_ms` up to `until_ms`. Each stream's are in one partition, in order."""
    time_ms = sql.unix_millis("timestamp")
    # The conditions on `date` spare Spark the other days' files.
    if since_ms is not None:
        archived = archived.where((time_ms >= since_ms) & (sql.col("date") >= _date(sql.lit(since_ms))))
    if until_ms is not None:
        archived = archived.where((time_ms < until_ms) & (sql.col("date") <= _date(sql.lit(until_ms))))
    if where is not None:
        archived = archived.where(where)
    # By time first, since the offsets of a stream that was made again start over.
    ordered = archived.repartition("stream").sortWithinPartitions("stream", "timestamp", "offset")
    # The broker refuses a user_id that is not the publisher's own.
    return ordered.drop("date", "user_id")


def _date(time_ms: Column) -> Column:
    return sql.date_from_unix_date(sql.floor(time_ms / DAY_MS).cast("int"))


def _has_files(spark: SparkSession, directory: str) -> bool:
    """Through Hadoop, so that it works wherever Spark can write."""
    session: Any = spark
    path = session._jvm.org.apache.hadoop.fs.Path(directory)
    files = path.getFileSystem(session._jsparkSession.sessionState().newHadoopConf())
    return bool(files.exists(path) and len(files.listStatus(path)))
