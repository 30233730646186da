"""MQTT sessions and counts, for the API and for metrics."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

from qcluster.broker.meters import Metric
from qcluster.broker.survey import Query
from qcluster.mqtt.feeds import stored_filters
from qcluster.mqtt.records import NEVER_EXPIRES, session_queue
from qcluster.mqtt.topics import Filter

if TYPE_CHECKING:
    from qcluster.mqtt.service import Service

Row = dict[str, Any]


def serve(service: Service) -> None:
    service.broker.survey.reporters["mqtt-sessions"] = partial(_sessions, service)
    service.broker.meters.sources.append(partial(_metrics, service))


def _sessions(service: Service, query: Query) -> Iterator[Row | None]:
    """Those that are connected here, and on the member that asks, every stored one."""
    keys = [*service.clients, *(service.records.keys if query["asker"] == service.broker.config.name else ())]
    for key in dict.fromkeys(keys):
        row: Row | None = None
        if query["vhost"] in (None, key[0]) and query["name"] in (None, key[1]):
            row = _session(service, *key)
        yield row if row is not None and query["user"] in (None, row["user"]) else None


def _session(service: Service, vhost: str, client_id: str) -> Row | None:
    broker = service.broker
    if client := service.clients.get((vhost, client_id)):
        terms, feeds, ends_ms = client.terms, client.feeds, None
        user, node, expiry_s, queue = terms.user, broker.config.name, terms.expiry_s, feeds.queue
        filters = [*feeds.filters.by_text.values(), *feeds.shares.values()]
        has_will = terms.will is not None
    elif record := service.records.get((vhost, client_id)):
        user, node, expiry_s, queue = record.user, record.member, record.expiry_s, session_queue(client_id)
        filters = [*stored_filters(broker, vhost, queue), *(Filter(*share) for share in record.shares)]
        ends_ms, has_will = record.ends_ms(), record.will is not None
    else:
        return None
    return {
        "name": client_id,
        "vhost": vhost,
        "user": user,
        "node": node,
        "connected": client is not None,
        "protocol": client.terms.protocol if client else None,
        "queue": queue if broker.catalog.named(vhost, queue) else None,
        "expiry_interval": None if expiry_s == NEVER_EXPIRES else expiry_s,
        "expires_at": ends_ms,
        "will": has_will,
        "subscriptions": [{"filter": each.text.decode(), "qos": each.qos} for each in filters],
    }


def _metrics(service: Service) -> Iterator[Metric]:
    for name, value, help_text in (
        ("connections", len(service.clients), "MQTT clients on this member"),
        ("stored_sessions", len(service.records.keys), "Sessions that are persistent or have a will, on any member"),
        ("retained_messages", service.retained.count, "Retained messages"),
        ("retained_bytes", service.retained.bytes, "Their size"),
    ):
        yield Metric(f"qcluster_mqtt_{name}", help_text, value)
    drops = service.drops
    for reason, count in (("full_qos0", drops.transient), ("full", drops.persistent), ("unfit", drops.unfit)):
        yield Metric("qcluster_mqtt_dropped_total", "Messages that a subscriber did not get", count, {"reason": reason})
