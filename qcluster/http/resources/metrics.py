"""This member's metrics, in Prometheus's text format."""

from __future__ import annotations

from functools import partial
from http import HTTPStatus
from types import SimpleNamespace
from typing import Any

from qcluster.admin.metrics import collect
from qcluster.broker.broker import Broker
from qcluster.broker.meters import Metric
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response
from qcluster.http.router import Route
from qcluster.loop.pending import Pending

TEXT_TYPE = ("Content-Type", "text/plain; version=0.0.4; charset=utf-8")


async def show(broker: Broker, request: Request) -> Response:
    rendered: Pending[bytes | Exception] = Pending(broker.loop)
    # Off the loop, because the first scrape imports the library.
    broker.loop.run_blocking("metrics", partial(_try_to_render, await collect(broker)), rendered.resolve)
    if isinstance(text := await rendered, Exception):
        raise text
    return Response(HTTPStatus.OK, text, (TEXT_TYPE,))


def render(metrics: list[Metric]) -> bytes:
    from prometheus_client import generate_latest
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

    families: dict[str, Any] = {}
    for metric in metrics:
        if metric.name not in families:
            kind = CounterMetricFamily if metric.name.endswith("_total") else GaugeMetricFamily
            families[metric.name] = kind(metric.name, metric.help, labels=list(metric.labels))
        # A name from a client need not be UTF-8.
        labels = [value.encode(errors="replace").decode() for value in metric.labels.values()]
        families[metric.name].add_metric(labels, metric.value)
    return generate_latest(SimpleNamespace(collect=families.values))


def _try_to_render(metrics: list[Metric]) -> bytes | Exception:
    """An exception from a job would end the member."""
    try:
        return render(metrics)
    except Exception as error:
        return error


ROUTES = (Route("GET", "/metrics", Access.LOOPBACK_OR_MONITORING, show),)
