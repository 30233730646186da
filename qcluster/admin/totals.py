"""Adds up what the members report about virtual hosts."""

from __future__ import annotations

from typing import Any

from qcluster.admin.depths import show_depth
from qcluster.admin.figures import OF_CHANNEL, message_stats
from qcluster.admin.reports import DEPTHS

Row = dict[str, Any]


def sum_of(reports: list[Row], name: str) -> int:
    return sum(report["sums"].get(name, 0) for report in reports)


def queue_totals(reports: list[Row]) -> Row:
    messages, dealt, in_inboxes = (sum(report["rates"][name] for report in reports) for name in DEPTHS)
    unacked = dealt - in_inboxes
    rates = {"messages": messages, "messages_ready": messages - unacked, "messages_unacknowledged": unacked}
    details = {f"{name}_details": {"rate": round(rate, 1)} for name, rate in rates.items()}
    return {**show_depth(*(sum_of(reports, name) for name in DEPTHS)), **details}


def message_totals(reports: list[Row]) -> Row:
    return message_stats((report["stats"] for report in reports), OF_CHANNEL, always=OF_CHANNEL)
