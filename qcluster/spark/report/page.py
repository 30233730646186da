"""Lays the findings out, the verdict first."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import partial
from typing import Final
from xml.etree.ElementTree import Element, tostring

from pyspark.sql import Row

from qcluster.spark.report.charts import Band, Line, latency_axis, rate_axis, time_chart
from qcluster.spark.report.findings import MAX_EXAMPLES, MAX_ROWS, MAX_STEPS, Findings
from qcluster.spark.report.markup import Child, duration, table, tag
from qcluster.spark.report.style import STYLE

# Each total's label, meaning, and colour when it is not 0.
_CARDS: Final = {
    "published": ("published", "once for each queue", ""),
    "confirmed": ("confirmed", "the broker took charge", ""),
    "lost": ("lost", "confirmed, never delivered", "bad"),
    "duplicated": ("duplicated", "delivered more than once", "warn"),
    "unflagged": ("not flagged", "repeated without the redelivered flag", "bad"),
    "reordered": ("reordered", "overtaken on the way to a lone consumer", "warn"),
}
_RARER_CARDS: Final = {
    "misplaced": ("misplaced", "at the wrong offset of a stream", "bad"),
    "nacked": ("nacked", "refused, and the publisher told", ""),
    "dead_lettered": ("dead-lettered", "before any delivery", ""),
    "dropped": ("dropped", "expired, or over a limit", ""),
    "waiting": ("waiting", "still queued when the trace ends", ""),
    "unknown": ("unknown", "may have left in a gap of the trace", "warn"),
}


def render(findings: Findings) -> str:
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("meta", http_equiv="Content-Security-Policy", content="default-src 'none'; style-src 'unsafe-inline'"),
        tag("title", "qcluster audit"),
        tag("style", STYLE),
    )
    sections = (_verdict, _throughput, _latency, _anomalies, _fairness, _traffic, _faults)
    body = tag("body", *(tag("section", *section(findings)) for section in sections))
    return "<!DOCTYPE html>\n" + tostring(tag("html", head, body, lang="en"), encoding="unicode", method="html")


def _verdict(findings: Findings) -> Iterator[Element]:
    totals = findings.totals
    began = datetime.fromtimestamp(findings.began, UTC)
    source = f"{findings.events:,} events of {'a trace' if findings.is_trace else 'a history'}"
    yield tag("p", f"qcluster audit · {source} · {duration(_length_s(findings))} from {began:%Y-%m-%d %H:%M:%S} UTC")
    if totals["lost"]:
        yield tag("h1", f"Confirmed messages were lost: {totals['lost']:,}", css="bad")
    elif totals["unflagged"]:
        yield tag("h1", f"Messages were repeated without the redelivered flag: {totals['unflagged']:,}", css="bad")
    elif totals["misplaced"]:
        yield tag("h1", f"Messages of a stream were at the wrong offset: {totals['misplaced']:,}", css="bad")
    elif totals["unknown"]:
        yield tag("h1", f"No loss found, but the trace cannot account for {totals['unknown']:,}", css="warn")
    else:
        yield tag("h1", "No loss found" if findings.is_trace else "No confirmed message was lost", css="good")
    if findings.unrecorded:
        yield tag("p", f"The trace's stream could not take {findings.unrecorded:,} events, which are left out.")
    for cards in (_CARDS, {key: card for key, card in _RARER_CARDS.items() if totals[key]}):
        shown = [
            tag("div", tag("b", f"{totals[key]:,}", css=colour * bool(totals[key])), label, tag("small", meaning))
            for key, (label, meaning, colour) in cards.items()
        ]
        if shown:
            yield tag("div", *shown, css="cards")


def _throughput(findings: Findings) -> Iterator[Element]:
    yield tag("h2", "Throughput")
    yield tag("p", f"Messages a second, in steps of {duration(findings.step_s)}.")
    lines = [_line(findings, name, f"{name}_per_s", 0) for name in ("published", "confirmed", "delivered")]
    yield time_chart("Throughput over time", lines, rate_axis, _bands(findings), _length_s(findings))


def _latency(findings: Findings) -> Iterator[Element]:
    yield tag("h2", "Latency")
    if not findings.latency:
        yield tag("p", "No message was both published and delivered.")
        return
    yield tag("p", "From publish to first delivery, time in the queue included. The scale is logarithmic.")
    lines = [_line(findings, "median", "p50_ms", None), _line(findings, "99th percentile", "p99_ms", None)]
    # A trace's times are whole milliseconds.
    axis = partial(latency_axis, least_ms=1 if findings.is_trace else 0.1)
    yield time_chart("Latency over time", lines, axis, _bands(findings), _length_s(findings))
    columns = ("p50_ms", "p90_ms", "p99_ms", "p999_ms", "max_ms")
    yield table(
        ["Queue", "Messages", "Median", "90%", "99%", "99.9%", "Slowest"],
        (
            [str(row.queue), f"{row.messages:,}", *(duration(row[column] / 1000) for column in columns)]
            for row in findings.latency
        ),
    )
    yield from _more(findings.latency, MAX_ROWS, "busiest queues", "latency")


def _anomalies(findings: Findings) -> Iterator[Element]:
    if not findings.examples:
        return
    cards = _CARDS | _RARER_CARDS
    yield tag("h2", "Lost, duplicated and reordered")
    yield tag("p", f"The first {MAX_EXAMPLES} of each kind at most. anomalies.parquet has them all.")
    yield table(
        ["Kind", "Queue", "Publisher", "Number", "Published at", "Deliveries", "Overtaken by"],
        (
            [
                tag("span", cards[row.anomaly][0], css=cards[row.anomaly][2]),
                str(row.queue),
                str(row.publisher),
                str(row.number),
                "" if row.published_at is None else duration(row.published_at - findings.began),
                str(row.deliveries),
                str(row.overtaken_by or ""),
            ]
            for row in findings.examples
        ),
        text_columns=3,
    )


def _fairness(findings: Findings) -> Iterator[Element]:
    yield tag("h2", "Fairness between consumers")
    if not findings.fairness:
        yield tag("p", "No queue delivered to more than one consumer.")
        return
    yield tag("p", "Jain's index is 1 when shares are equal. A consumer that was away for a time has a smaller share.")
    rows: list[list[Child]] = []
    for queue, consumers in itertools.groupby(findings.fairness, key=lambda row: str(row.queue)):
        for at, row in enumerate(consumers):
            heading = ["", ""] if at else [queue, f"{row.jain_index:.3f}"]
            name = tag("span", str(row.consumer), css="clip", title=str(row.consumer))
            share = _part("meter", f"{row.share:.1%}", row.share)
            rows.append([*heading, name, str(row.member), f"{row.deliveries:,}", share])
    yield table(["Queue", "Index", "Consumer", "Member", "Deliveries", "Share"], rows, text_columns=4)
    yield from _more(findings.fairness, MAX_ROWS, "consumers of the least even queues", "fairness")


def _traffic(findings: Findings) -> Iterator[Element]:
    if not findings.traffic:
        return
    yield tag("h2", "Traffic between members")
    grids = [_grid(findings.traffic, "delivered", "Published on one, first delivered on another")]
    if findings.is_trace:
        grids.append(_grid(findings.traffic, "relayed", "Relayed over each link"))
    yield tag("div", *grids, css="pair")


def _grid(traffic: list[Row], column: str, title: str) -> Element:
    counts = {(str(row.source), str(row.target)): row[column] for row in traffic}
    members = sorted({member for pair in counts for member in pair})[:MAX_ROWS]
    most = max(counts.values()) or 1

    def cell(count: int) -> Element:
        return _part("heat", f"{count:,}", count / most)

    rows: list[list[Child]] = [
        [f"from {source}", *(cell(counts.get((source, target), 0)) for target in members)] for source in members
    ]
    return tag("div", tag("h3", title), table(["", *(f"to {member}" for member in members)], rows))


def _faults(findings: Findings) -> Iterator[Element]:
    yield tag("h2", "Faults")
    if not findings.faults:
        yield tag("p", "None was recorded.")
        return
    yield table(
        ["Fault", "Members", "Began at", "Recovered after"],
        (
            [
                str(row.fault),
                _members(row),
                duration(row.began_at - findings.began),
                "not seen" if row.ended_at is None else duration(row.ended_at - row.began_at),
            ]
            for row in findings.faults
        ),
        text_columns=2,
    )
    yield from _more(findings.faults, MAX_STEPS, "first faults", "faults")


def _line(findings: Findings, name: str, column: str, when_idle: float | None) -> Line:
    """The first and last steps are left out of a rate, since the input covers only part of them."""
    step_s = findings.step_s
    values = {round(row.time / step_s): row[column] for row in findings.timeline}
    steps = range(int(findings.began / step_s), int(findings.ended / step_s) + 1)
    whole = steps[1:-1] if when_idle is not None and len(steps) > 10 else steps
    return Line(name, [((step + 0.5) * step_s - findings.began, values.get(step, when_idle)) for step in whole])


def _bands(findings: Findings) -> list[Band]:
    began = findings.began
    return [
        Band(f"{row.fault} {_members(row)}", row.began_at - began, (row.ended_at or findings.ended) - began)
        for row in findings.faults
    ]


def _members(fault: Row) -> str:
    return " ".join(member for member in fault.members if member)


def _length_s(findings: Findings) -> float:
    return findings.ended - findings.began


def _part(css: str, text: str, fraction: float) -> Element:
    return tag("span", text, css=css, style=f"--part: {fraction:.1%}")


def _more(rows: list[Row], limit: int, what: str, name: str) -> Iterator[Element]:
    if len(rows) >= limit:
        yield tag("p", f"These are the {limit} {what}. {name}.parquet has them all.")
