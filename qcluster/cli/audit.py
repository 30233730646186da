"""`qcluster pipeline audit`."""

from __future__ import annotations

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from qcluster.cli.archive import cluster_options, connector_options
from qcluster.cli.pipeline import spark_job

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@click.command()
@click.option("--history", metavar="FILE", help="The history.jsonl of a fault run.")
@click.option("--archive", metavar="DIR", help="An archive that holds a trace's stream.")
@click.option("--stream", metavar="NAME", help="The trace's stream: in the archive, or else in the cluster.")
@click.option("--output", metavar="DIR", required=True, help="Where the Parquet tables go.")
@click.option("--report", type=Path, metavar="FILE", help="Default: report.html in the output.")
@click.option("--overwrite", is_flag=True, help="Replace an earlier audit in the same place.")
@cluster_options
def audit(
    history: str | None, archive: str | None, stream: str | None, output: str, report: Path | None, **flags: Any
) -> None:
    """Find lost, duplicated and reordered messages, and write tables and an HTML report."""
    if bool(history) == bool(stream) or (history and archive):
        raise click.UsageError("name one input: --history FILE, --stream NAME, or --stream NAME with --archive DIR")
    began = time.monotonic()

    def show(step: str) -> None:
        click.echo(f"{time.monotonic() - began:6.1f} s  {step}", err=True)

    show("starting Spark")
    with spark_job("audit", flags["master"]) as spark:
        from qcluster.spark.audit import audit_history, audit_traces, read_history, trace_events
        from qcluster.spark.audit.job import report_path

        page = report_path(output, report, flags["overwrite"])
        if history:
            job, events = audit_history, read_history(spark, history)
        else:
            job, events = audit_traces, trace_events(_trace_rows(spark, str(stream), archive, flags))
        totals = job(events, output, report=page, overwrite=flags["overwrite"], progress=show)
    for name, count in totals.items():
        if count or name in ("lost", "duplicated", "reordered"):
            click.echo(f"{name.replace('_', '-'):14}{count:>13,}")
    click.echo(f"\nThe tables are in {output}, and the report is {page}")


def _trace_rows(spark: SparkSession, stream: str, archive: str | None, flags: dict[str, Any]) -> DataFrame:
    from qcluster.spark.archive import read_archive

    if archive:
        rows = read_archive(spark, archive)
        return rows.where(rows["stream"] == stream)
    return spark.read.format("qcluster").options(**connector_options({"subscribe": stream}, flags)).load()
