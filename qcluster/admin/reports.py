"""What this member tells a survey about itself."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from qcluster.admin import depths
from qcluster.admin.connections import ConnectionReports
from qcluster.admin.figures import Speedometer, stats_of, with_rate
from qcluster.broker.broker import Broker
from qcluster.broker.survey import Query

# The release whose API this follows. Tools choose what to ask for by it.
RABBITMQ_VERSION = "4.2.0"
CHURN = (
    *("connection_created", "connection_closed", "channel_created", "channel_closed"),
    *("queue_declared", "queue_created", "queue_deleted"),
)
DEPTHS = ("messages", "dealt", "in_inboxes")

Row = dict[str, Any]


def serve(broker: Broker, describe_process: Callable[[], Row]) -> None:
    """`describe_process` gives the fields of a node that only the edge knows."""
    own, clients = _MemberReports(broker, describe_process), ConnectionReports(broker)
    broker.survey.reporters |= {
        "node": own.node,
        "vhosts": own.vhosts,
        "exchanges": own.exchanges,
        "queues": partial(depths.report, broker),
        "connections": clients.connections,
        "channels": clients.channels,
        "consumers": clients.consumers,
        "close": clients.close,
    }


class _MemberReports:
    def __init__(self, broker: Broker, describe_process: Callable[[], Row]) -> None:
        self._broker = broker
        self._describe_process = describe_process
        self._speedometers: dict[tuple[str, str], Speedometer] = {}

    def node(self, query: Query) -> Iterator[Row]:
        broker = self._broker
        row = self._describe_process() | {
            "uptime": int((broker.loop.now - broker.meters.started_at) * 1000),
            "ready": broker.is_ready,
            "epoch": broker.cluster.view.epoch,
            "load": broker.load(),
            "alarms": [broker.gate.alarm] if broker.gate.alarm else [],
            "disk_free_alarm": bool(broker.store.blocked),
            "disk_free_limit": broker.store.reserved_bytes,
            "mem_alarm": broker.gate.is_short_of_memory,
            "cluster_links": [
                {"name": name, "peer_addr": peer.address.host, "peer_port": peer.address.port, "up": peer.is_linked}
                | {"stats": self._rated(name, send_bytes=peer.all_sent_bytes, recv_bytes=peer.all_received_bytes)}
                for name, peer in broker.cluster.mesh.peers.items()
            ],
        }
        yield row | self._rated("", **{name: broker.meters.events[name] for name in CHURN})

    def vhosts(self, query: Query) -> Iterator[Row | None]:
        """With `user`, only that user's connections count."""
        broker = self._broker
        sums: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for record in broker.catalog.all():
            if depths.is_listed(record):
                own, depth = sums[record.spec.vhost], depths.depth_of(record)
                own["queues"] += 1
                own["queues_here"] += depths.node_of(broker, record) == broker.config.name
                own["messages"] += depth.waiting + depth.dealt
                own["dealt"] += depth.dealt
                own["in_inboxes"] += depth.in_inboxes
            yield None
        for session in list(broker.sessions):
            if session.introduction and query.get("user") in (None, session.user):
                own = sums[session.vhost]
                own["connections"] += 1
                for channel in session.introduction.channels():
                    own["channels"] += 1
                    own["consumers"] += len(channel.consumers)
                    own["publishers"] += "publish" in stats_of(channel.counts)[0]
                    own["unconfirmed"] += channel.unconfirmed
                    own["unacked"] += channel.unacked
                    yield None
            yield None
        vhosts = sums.keys() | broker.meters.vhosts.keys()
        self._speedometers = {
            key: each for key, each in self._speedometers.items() if key[1] not in DEPTHS or key[0] in vhosts
        }
        for vhost in vhosts:
            counts = broker.meters.vhosts.get(vhost)
            rates = {name: self._rate(vhost, name, sums[vhost][name]) for name in DEPTHS}
            yield {
                "name": vhost,
                "sums": sums[vhost],
                "rates": rates,
                "stats": stats_of(counts) if counts else [{}, {}],
            }

    def exchanges(self, query: Query) -> Iterator[list[Any] | None]:
        for (vhost, name), counts in list(self._broker.meters.exchanges.items()):
            is_wanted = query.get("vhost") in (None, vhost) and query.get("name") in (None, name)
            yield [vhost, name, stats_of(counts)] if is_wanted else None

    def _rated(self, subject: str, **values: int) -> Row:
        row: Row = {}
        for name, value in values.items():
            row |= with_rate(name, value, self._rate(subject, name, value))
        return row

    def _rate(self, subject: str, name: str, value: int) -> float:
        if (subject, name) not in self._speedometers:
            self._speedometers[subject, name] = Speedometer(self._broker.meters.started_at)
        return self._speedometers[subject, name].rate(self._broker.loop.now, value)
