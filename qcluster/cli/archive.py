"""`qcluster pipeline archive` and `replay`."""

from __future__ import annotations

import signal
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, Any, Final

import click

from qcluster.cli.pipeline import master_option, spark_job
from qcluster.spark.errors import PipelineError
from qcluster.spark.options import parse_time_ms

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.streaming.query import StreamingQuery

PROGRESS_S: Final = 0.5
REPLAY_PROGRESS_S: Final = 5.0
BATCH_MESSAGES: Final = 2_000_000


def cluster_options(function: Callable[..., None]) -> Callable[..., None]:
    url = "The members, with commas between them. Default: QCLUSTER_URL, or http://127.0.0.1:15672."
    more = "Any other option of the source or sink, such as caFile=ca.pem."
    for option in (
        master_option,
        click.option("--option", "-o", "more", metavar="NAME=VALUE", multiple=True, callback=_pairs, help=more),
        click.option("--vhost", metavar="NAME", help="The virtual host. Default: /."),
        click.option("--url", metavar="URL", help=url),
    ):
        function = option(function)
    return function


def _pairs(context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    if not all("=" in text for text in texts):
        raise click.BadParameter("expected NAME=VALUE")
    return {name: value for name, _, value in (text.partition("=") for text in texts)}


def _time(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_time_ms(text, parameter.opts[0])
    except PipelineError as error:
        raise click.UsageError(str(error)) from None


@click.command()
@click.argument("directory")
@click.option("--stream", "streams", metavar="NAME", multiple=True, help="A stream to archive.")
@click.option("--pattern", metavar="REGEX", help="Archive every stream whose whole name matches.")
@click.option("--exchange", metavar="NAME", help="Make the stream if it is missing, and bind it to this exchange.")
@click.option("--binding-key", metavar="KEY", help="The key for --exchange. Default: #.")
@click.option("--follow", is_flag=True, help="Go on until Ctrl-C, instead of ending when caught up.")
@click.option(
    "--every",
    type=click.FloatRange(0, 86400),
    default=10,
    metavar="SECONDS",
    help="Between batches of --follow. Default: 10.",
)
@cluster_options
def archive(directory: str, streams: tuple[str, ...], follow: bool, every: float, **flags: Any) -> None:
    """Copy streams to Parquet in DIRECTORY, each message exactly once. A later run goes on from the last one's end."""
    if bool(streams) == bool(flags["pattern"]):
        raise click.UsageError("say what to archive, with either --stream or --pattern")
    named = {"subscribe": ",".join(streams) or None, "subscribePattern": flags["pattern"]}
    named |= {"exchange": flags["exchange"], "bindingKey": flags["binding_key"]}
    options = {"maxoffsetspertrigger": str(BATCH_MESSAGES)} | connector_options(named, flags)
    if "startingtimestamp" not in options:
        options.setdefault("startingoffsets", "earliest")
    with spark_job("archive", flags["master"]) as spark:
        from qcluster.spark.archive import start_archive

        messages = spark.readStream.format("qcluster").options(**options).load()
        total = _watch(start_archive(messages, directory, every_s=every if follow else None))
    click.echo(f"Archived {total:,} messages to {directory}")


@click.command()
@click.argument("directory")
@click.option("--exchange", metavar="NAME", required=True, help="Where to publish. '' is the default exchange.")
@click.option("--routing-key", metavar="KEY", help="Default: each message's own.")
@click.option("--since", metavar="TIME", callback=_time, help="The first time to include, such as 2026-01-31T12:00Z.")
@click.option("--until", metavar="TIME", callback=_time, help="The first time to leave out.")
@click.option("--where", metavar="SQL", help="A condition on the archive's columns, such as \"stream = 'events'\".")
@cluster_options
def replay(directory: str, since: int | None, until: int | None, where: str | None, **flags: Any) -> None:
    """Publish messages of the archive in DIRECTORY again, at least once and in each stream's order."""
    if since is not None and until is not None and until <= since:
        raise click.UsageError("--until must be later than --since")
    options = connector_options({"exchange": flags["exchange"], "routingKey": flags["routing_key"]}, flags)
    with spark_job("replay", flags["master"]) as spark:
        from qcluster.spark import archive as jobs

        rows = jobs.replay(jobs.read_archive(spark, directory), since_ms=since, until_ms=until, where=where)
        total = rows.count()
        click.echo(f"Publishing {total:,} messages", err=True)
        _publish(rows, options)
    click.echo(f"Replayed {total:,} messages to exchange '{flags['exchange']}'")


def connector_options(named: Mapping[str, str | None], flags: Mapping[str, Any]) -> dict[str, str]:
    given = [*flags["more"].items(), ("uri", flags["url"]), ("vhost", flags["vhost"]), *named.items()]
    return {name.lower(): value for name, value in given if value is not None}


def _watch(query: StreamingQuery) -> int:
    """Show each batch until the query ends, or a signal ends it. Returns how many messages they held."""
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, frame: signals.append(number))
    total, shown, is_over = 0, -1, False
    while not is_over:
        if signals:
            query.stop()
        is_over = bool(query.awaitTermination(PROGRESS_S))  # type: ignore[arg-type]
        for batch in query.recentProgress:
            if batch.batchId > shown and batch.numInputRows:
                total, shown = total + batch.numInputRows, batch.batchId
                rate = f"{batch.processedRowsPerSecond:,.0f} a second"
                click.echo(f"Batch {shown}: {batch.numInputRows:,} messages at {rate}, {total:,} in all", err=True)
    return total


def _publish(rows: DataFrame, options: Mapping[str, str]) -> None:
    tracker, started = rows.sparkSession.sparkContext.statusTracker(), time.monotonic()
    written: Future[None] = Future()

    def show_progress() -> None:
        while not wait([written], REPLAY_PROGRESS_S).done:
            for stage in filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds())):
                tasks = f"{stage.numCompletedTasks} of {stage.numTasks} tasks"
                click.echo(f"Stage {stage.stageId}: {tasks} done after {time.monotonic() - started:.0f} s", err=True)

    # The write stays on this thread: on another, Spark has no active session in which to find the sink.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(show_progress)
        try:
            rows.write.format("qcluster").options(**options).mode("append").save()
        finally:
            written.set_result(None)
