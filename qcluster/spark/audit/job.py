"""The whole audit: writes each table as Parquet, and makes the report from the top rows of the small ones."""

from __future__ import annotations

import re
from collections.abc import Callable
from pathlib import Path
from typing import Final

from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as sql

from qcluster.spark.audit import measures, verdicts
from qcluster.spark.audit.events import is_event
from qcluster.spark.errors import PipelineError
from qcluster.spark.report.findings import MAX_EXAMPLES, MAX_ROWS, MAX_STEPS, Findings
from qcluster.spark.report.page import render

Progress = Callable[[str], object]

REPORT_NAME: Final = "report.html"
_STEPS_S: Final = (0.1, 0.25, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 6 * 3600, 24 * 3600)
_RAISED: Final = re.compile(r"\[USER_RAISED_EXCEPTION\] (.*?) SQLSTATE", re.DOTALL)


def audit_history(
    events: DataFrame, output: str, *, report: Path | None = None, overwrite: bool = False, progress: Progress = len
) -> dict[str, int]:
    """Audit the result of `read_history`. Returns the summary."""
    return _Job(events, output, report, overwrite, progress).run(is_trace=False)


def audit_traces(
    events: DataFrame, output: str, *, report: Path | None = None, overwrite: bool = False, progress: Progress = len
) -> dict[str, int]:
    """Audit the result of `trace_events`. Returns the summary."""
    return _Job(events, output, report, overwrite, progress).run(is_trace=True)


def report_path(output: str, report: Path | None, overwrite: bool) -> Path:
    """Where the report will go. Refuses what would fail, or replace an earlier audit, only after the work."""
    if report is None and "://" in output:
        raise PipelineError(f"{output} is not a local directory, so name a local file for the report (--report)")
    path = report or Path(output, REPORT_NAME)
    if path.is_dir():
        raise PipelineError(f"{path} is a directory, where the report should go")
    if path.exists() and not overwrite:
        raise PipelineError(f"{path} exists; choose another place, or replace that audit (--overwrite)")
    return path


class _Job:
    def __init__(self, source: DataFrame, output: str, report: Path | None, overwrite: bool, say: Progress) -> None:
        self._source = source
        self._output = output.rstrip("/")
        self._report = report_path(output, report, overwrite)
        self._mode = "overwrite" if overwrite else "errorifexists"
        self._say = say

    def run(self, is_trace: bool) -> dict[str, int]:
        events = self._save_events()
        span = _only_row(
            events.agg(
                sql.count("*").alias("events"),
                _seconds(sql.min("time")).alias("began"),
                _seconds(sql.max("time")).alias("ended"),
                sql.sum(sql.when(is_event("gap"), sql.col("count"))).alias("unrecorded"),
            )
        )
        if not span.events:
            raise PipelineError("there are no events to audit")
        length_s = span.ended - span.began
        step_s = next((step for step in _STEPS_S if length_s / step <= MAX_STEPS), length_s / MAX_STEPS)
        messages = self._save_messages(events, is_trace)
        totals = _only_row(self._save("summary", measures.summary(messages))).asDict()
        findings = Findings(
            is_trace=is_trace,
            events=span.events,
            unrecorded=span.unrecorded or 0,
            began=span.began,
            ended=span.ended,
            step_s=step_s,
            totals=totals,
            examples=self._examples(self._save("anomalies", verdicts.anomalies(messages)), totals),
            timeline=_top(self._save("timeline", measures.timeline(events, messages, step_s)), MAX_STEPS + 2, "time"),
            latency=_top(self._save("latency", measures.latency(messages)), MAX_ROWS, sql.desc("messages"), "queue"),
            fairness=_top(
                self._save("fairness", measures.fairness(events)).where(sql.col("consumers") > 1),
                MAX_ROWS,
                "jain_index",
                "queue",
                sql.desc("share"),
            ),
            traffic=_top(self._save("traffic", measures.traffic(events, messages)), MAX_ROWS**2, "source", "target"),
            faults=_top(self._save("faults", measures.faults(events)), MAX_STEPS, "began_at"),
        )
        self._say("report")
        try:
            self._report.parent.mkdir(parents=True, exist_ok=True)
            self._report.write_text(render(findings), encoding="utf-8")
        except OSError as error:
            raise PipelineError(f"cannot write {self._report}: {error.strerror}") from error
        return totals

    def _save(self, name: str, table: DataFrame) -> DataFrame:
        """Returns the table as it is stored, so that nothing is worked out twice."""
        self._say(name)
        path = f"{self._output}/{name}.parquet"
        table.write.mode(self._mode).parquet(path)
        return table.sparkSession.read.schema(table.schema).parquet(path)

    def _save_events(self) -> DataFrame:
        try:
            return self._save("events", self._source)
        except Exception as error:
            if raised := _RAISED.search(str(error)):
                raise PipelineError(raised[1]) from error
            raise

    def _save_messages(self, events: DataFrame, is_trace: bool) -> DataFrame:
        journeys = verdicts.journeys(events).persist(StorageLevel.DISK_ONLY)
        try:
            return self._save("messages", (verdicts.trace_messages if is_trace else verdicts.history_messages)(events))
        finally:
            journeys.unpersist()

    def _examples(self, anomalies: DataFrame, totals: dict[str, int]) -> list[Row]:
        kinds = [kind for kind in ("lost", "unflagged", "misplaced", "reordered", "duplicated") if totals[kind]]
        of_kinds = (anomalies.where(sql.col("anomaly") == kind) for kind in kinds)
        return [row for rows in of_kinds for row in _top(rows, MAX_EXAMPLES, "published_at", *verdicts.KEY)]


def _top(table: DataFrame, count: int, *order: str | Column) -> list[Row]:
    """Times come as Unix seconds, since Spark would give them in the driver's zone."""
    times = {name: _seconds(sql.col(name)) for name, kind in table.dtypes if kind == "timestamp"}
    return table.withColumns(times).orderBy(*order).limit(count).collect()


def _only_row(table: DataFrame) -> Row:
    [row] = table.collect()
    return row


def _seconds(time: Column) -> Column:
    return sql.unix_micros(time) / 1e6
