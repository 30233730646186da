"""Counts and rates, added up over the members and shown as RabbitMQ shows them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from qcluster.queues.counts import NAMES, PERIOD_S, Counts

# The totals and then the rates that are not 0, by name.
Stats = list[dict[str, float]]

_DELIVERIES = ("deliver", "deliver_no_ack", "get", "get_no_ack")
_CONSUMING = (*_DELIVERIES, "deliver_get", "get_empty", "redeliver", "ack")
# From the name that is shown to the name that is counted.
OF_QUEUE = {name: name for name in ("publish", *_CONSUMING)}
OF_CHANNEL = OF_QUEUE | {name: name for name in ("confirm", "drop_unroutable", "return_unroutable")}
OF_EXCHANGE = {"publish_in": "publish", "publish_out": "publish_out"}


def stats_of(counts: Counts) -> Stats:
    return [_named(counts.totals()), _named(counts.rates())] if counts.is_used else [{}, {}]


def message_stats(parts: Iterable[Stats], names: dict[str, str], always: Iterable[str] = ()) -> dict[str, Any]:
    """A count that is 0 is left out, unless it is among `always`."""
    totals: dict[str, float] = dict.fromkeys(always, 0)
    rates: dict[str, float] = {}
    for own_totals, own_rates in parts:
        for name, total in own_totals.items():
            totals[name] = totals.get(name, 0) + total
        for name, rate in own_rates.items():
            rates[name] = rates.get(name, 0.0) + rate
    shown: dict[str, Any] = {}
    for name, counted in names.items():
        if counted in totals:
            shown[name] = totals[counted]
            shown[name + "_details"] = {"rate": round(rates.get(counted, 0.0), 1)}
    return shown


def with_rate(name: str, total: float, rate: float) -> dict[str, Any]:
    return {name: total, name + "_details": {"rate": round(rate, 1)}}


class Speedometer:
    """The rate of a figure that keeps no history: its change since an earlier look, a period or more ago."""

    def __init__(self, zero_at: float) -> None:
        self._older = self._newer = (zero_at, 0)

    def rate(self, now: float, value: int) -> float:
        if now - self._newer[0] >= PERIOD_S:
            self._older, self._newer = self._newer, (now, value)
        return (value - self._older[1]) / max(now - self._older[0], PERIOD_S)


def _named(values: list[int] | list[float]) -> dict[str, float]:
    named = {name: value for name, value in zip(NAMES, values, strict=False) if value}
    if delivered := sum(named[name] for name in _DELIVERIES if name in named):
        named["deliver_get"] = delivered
    return named
