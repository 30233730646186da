"""This member's metrics. Those that RabbitMQ has keep its names, so that its dashboard works."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from qcluster import __version__
from qcluster.admin.reports import RABBITMQ_VERSION
from qcluster.admin.totals import sum_of
from qcluster.broker.broker import Broker
from qcluster.broker.meters import Metric
from qcluster.queues.counts import NAMES

Row = dict[str, Any]

# After rabbitmq_global_messages_: the counts that it adds up, and its help.
_MESSAGES = {
    "received": (("publish",), "Messages that publishers sent"),
    "routed": (("publish_out",), "Copies of them that went to queues"),
    "confirmed": (("confirm",), "Messages confirmed to publishers"),
    "unroutable_dropped": (("drop_unroutable",), "Messages that matched no queue and were dropped"),
    "unroutable_returned": (("return_unroutable",), "Messages that matched no queue and were returned"),
    "delivered": (("deliver", "deliver_no_ack", "get", "get_no_ack"), "Messages given to clients"),
    "delivered_consume_manual_ack": (("deliver",), "Deliveries to consumers that acknowledge"),
    "delivered_consume_auto_ack": (("deliver_no_ack",), "Deliveries to consumers that do not acknowledge"),
    "delivered_get_manual_ack": (("get",), "Messages fetched, to be acknowledged"),
    "delivered_get_auto_ack": (("get_no_ack",), "Messages fetched without acknowledgement"),
    "get_empty": (("get_empty",), "Fetches that found nothing"),
    "redelivered": (("redeliver",), "Deliveries marked as redelivered"),
    "acknowledged": (("ack",), "Deliveries that clients acknowledged"),
}
# From the event to the name after rabbitmq_.
_CHURN = {
    "connection_created": "connections_opened",
    "connection_closed": "connections_closed",
    "channel_created": "channels_opened",
    "channel_closed": "channels_closed",
    "queue_declared": "queues_declared",
    "queue_created": "queues_created",
    "queue_deleted": "queues_deleted",
}


async def collect(broker: Broker) -> list[Metric]:
    vhosts = await broker.survey.ask_here("vhosts")
    (node,) = await broker.survey.ask_here("node")
    added = [metric for source in broker.meters.sources for metric in source()]
    return [*_identity(broker), *_traffic(broker), *_holdings(vhosts), *_process(node), *_cluster(broker), *added]


def _identity(broker: Broker) -> Iterator[Metric]:
    identity = {
        "rabbitmq_node": broker.config.name,
        "rabbitmq_cluster": broker.administration.cluster_name,
        "rabbitmq_cluster_permanent_id": broker.cluster.view.cluster_id,
        "rabbitmq_endpoint": "aggregated",
    }
    yield Metric("rabbitmq_identity_info", "This member and its cluster", 1, identity)
    versions = {"rabbitmq_version": RABBITMQ_VERSION, "erlang_version": "none", "qcluster_version": __version__}
    yield Metric("rabbitmq_build_info", "The version, and the RabbitMQ whose API it follows", 1, versions)


def _traffic(broker: Broker) -> Iterator[Metric]:
    totals = dict(zip(NAMES, broker.meters.member.totals(), strict=True))
    for name, (parts, help_text) in _MESSAGES.items():
        yield Metric(f"rabbitmq_global_messages_{name}_total", help_text, sum(totals[part] for part in parts))
    for event, name in _CHURN.items():
        yield Metric(f"rabbitmq_{name}_total", name.replace("_", " ").capitalize(), broker.meters.events[event])


def _holdings(vhosts: list[Row]) -> Iterator[Metric]:
    # Each message counts on the member where it is now, so that a sum over the members is right.
    ready = sum_of(vhosts, "messages") - sum_of(vhosts, "dealt") + sum_of(vhosts, "in_inboxes")
    unacked = sum_of(vhosts, "unacked")
    yield Metric("rabbitmq_queue_messages_ready", "Messages that wait for a consumer", ready)
    yield Metric("rabbitmq_queue_messages_unacked", "Deliveries that are not acknowledged yet", unacked)
    yield Metric("rabbitmq_queue_messages", "Ready and unacknowledged messages", ready + unacked)
    for name, summed, help_text in (
        ("queues", "queues_here", "Queues that are listed under this member"),
        ("connections", "connections", "Open connections"),
        ("channels", "channels", "Open channels"),
        ("consumers", "consumers", "Consumers"),
        ("global_consumers", "consumers", "Consumers"),
        ("global_publishers", "publishers", "Open channels that have published"),
        ("channel_messages_unconfirmed", "unconfirmed", "Messages that wait for their confirm"),
    ):
        yield Metric(f"rabbitmq_{name}", help_text, sum_of(vhosts, summed))


def _process(node: Row) -> Iterator[Metric]:
    for name, value, help_text in (
        ("process_resident_memory_bytes", node["mem_used"], "Memory in use"),
        ("resident_memory_limit_bytes", node["mem_limit"], "Memory that may be used"),
        ("disk_space_available_bytes", node["disk_free"], "Free space for the data directory"),
        ("disk_space_available_limit_bytes", node["disk_free_limit"], "Free space below which publishers are blocked"),
        ("process_open_fds", node["fd_used"], "Open files and sockets"),
        ("process_max_fds", node["fd_total"], "The limit on open files and sockets"),
        ("alarms_free_disk_space_watermark", node["disk_free_alarm"], "1 while the disk blocks publishers"),
        ("alarms_memory_used_watermark", node["mem_alarm"], "1 while memory blocks publishers"),
        ("alarms_file_descriptor_limit", node["fd_used"] >= node["fd_total"], "1 while no file can be opened"),
        ("erlang_uptime_seconds", node["uptime"] / 1000, "Time since this member started"),
    ):
        yield Metric(f"rabbitmq_{name}", help_text, value)
    yield Metric("process_cpu_seconds_total", "Processor time used", node["cpu_seconds"])


def _cluster(broker: Broker) -> Iterator[Metric]:
    cluster, events, (syncs, sync_s) = broker.cluster, broker.meters.events, broker.store.syncs
    yield Metric("rabbitmq_unreachable_cluster_peers_count", "Members that are absent", len(cluster.absent()))
    for name, value, help_text in (
        ("epoch", cluster.view.epoch, "The number of this member's list"),
        ("leader", cluster.membership.is_leader, "1 on the leader"),
        ("members", len(cluster.view.members), "Members in the list"),
        ("ready", broker.is_ready, "1 while this member takes clients"),
        ("suspicions_total", cluster.membership.suspicions, "Times that it suspected another member, or found it gone"),
        ("merges_total", events["merge"], "Merges of topology that it led"),
        ("conflicts_total", events["conflict"], "Queues and exchanges that those merges found declared in two ways"),
        ("synchronisation_seconds", cluster.readiness.waited_s, "How long it last took to become ready"),
        ("disk_syncs_total", syncs, "Synced writes of the journal"),
        ("disk_sync_seconds_total", sync_s, "Time that those took"),
        ("failed_logins_total", broker.logins.failures, "Logins that were refused"),
    ):
        yield Metric(f"qcluster_{name}", help_text, value)
    for name, peer in cluster.mesh.peers.items():
        labels = {"peer": name}
        yield Metric("qcluster_link_up", "1 while it is linked to that member both ways", peer.is_linked, labels)
        yield Metric("qcluster_link_sent_bytes_total", "Bytes for that member", peer.all_sent_bytes, labels)
        yield Metric("qcluster_link_received_bytes_total", "Bytes from that member", peer.all_received_bytes, labels)
