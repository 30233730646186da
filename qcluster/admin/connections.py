"""This member's connections, channels and consumers, as the API shows them.

A query may narrow them by `user`, `vhost` and `connection`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any
from weakref import WeakKeyDictionary

from qcluster.admin.figures import OF_CHANNEL, Speedometer, message_stats, stats_of, with_rate
from qcluster.admin.resources import jsonable
from qcluster.broker.broker import Broker
from qcluster.broker.clients import ChannelState, Introduction
from qcluster.broker.session import Session
from qcluster.broker.survey import Query
from qcluster.config import Address
from qcluster.wire.errors import AmqpError, Reply

Row = dict[str, Any]


class ConnectionReports:
    def __init__(self, broker: Broker) -> None:
        self._broker = broker
        self._speedometers: WeakKeyDictionary[Session, tuple[Speedometer, Speedometer]] = WeakKeyDictionary()

    def connections(self, query: Query) -> Iterator[Row | None]:
        for found in self._find(query):
            yield self._show_connection(*found) if found else None

    def channels(self, query: Query) -> Iterator[Row | None]:
        for found in self._find(query):
            yield None
            if found:
                for channel in found[1].channels():
                    yield self._show_channel(*found, channel)

    def consumers(self, query: Query) -> Iterator[Row | None]:
        """Also by the id of a `queue`."""
        for found in self._find(query):
            yield None
            if found:
                for channel in found[1].channels():
                    yield from self._show_consumers(*found, channel, query.get("queue"))

    def close(self, query: Query) -> Iterator[str | None]:
        """Gives the names of those that it closed."""
        for found in self._find(query):
            if found:
                found[0].evict(AmqpError(Reply.CONNECTION_FORCED, query["reason"]))
            yield self._name(found[1]) if found else None

    def _find(self, query: Query) -> Iterator[tuple[Session, Introduction] | None]:
        user, vhost, name = query.get("user"), query.get("vhost"), query.get("connection")
        for session in list(self._broker.sessions):
            client = session.introduction
            is_wanted = user in (None, session.user) and vhost in (None, session.vhost)
            if client and is_wanted and session in self._broker.sessions and name in (None, self._name(client)):
                yield session, client
            else:
                yield None

    def _local_address(self, client: Introduction) -> Address:
        own = self._broker.config.address
        return Address(own.host, client.socket.local_port or own.port)

    def _name(self, client: Introduction) -> str:
        return f"{Address(client.socket.host, client.socket.port)} -> {self._local_address(client)}"

    def _show_common(self, session: Session, client: Introduction) -> Row:
        state = "running"
        if session.gate.alarm:
            state = "blocked" if client.socket.paused else "blocking"
        elif client.socket.paused:
            state = "flow"
        return {"vhost": session.vhost, "user": session.user, "node": self._broker.config.name, "state": state}

    def _show_connection(self, session: Session, client: Introduction) -> Row:
        loop, socket, local = self._broker.loop, client.socket, self._local_address(client)
        if session not in self._speedometers:
            opened_at = loop.now - (loop.wall_ms - session.opened_ms) / 1000
            self._speedometers[session] = Speedometer(opened_at), Speedometer(opened_at)
        receiving, sending = self._speedometers[session]
        given_name = client.properties.get("connection_name")
        return {
            "name": self._name(client),
            **self._show_common(session, client),
            **({"user_provided_name": given_name} if isinstance(given_name, str) else {}),
            "type": "network",
            "protocol": client.protocol,
            "auth_mechanism": client.mechanism,
            "ssl": bool(socket.tls_version),
            "ssl_protocol": socket.tls_version.lower() or None,
            "peer_cert_subject": socket.peer_name,
            "host": local.host,
            "port": local.port,
            "peer_host": socket.host,
            "peer_port": socket.port,
            "connected_at": session.opened_ms,
            "timeout": client.heartbeat_s,
            "frame_max": client.frame_max,
            "channel_max": client.channel_max,
            "channels": len(client.channels()),
            "client_properties": jsonable(client.properties),
            **with_rate("recv_oct", socket.received_bytes, receiving.rate(loop.now, socket.received_bytes)),
            **with_rate("send_oct", socket.sent_bytes, sending.rate(loop.now, socket.sent_bytes)),
            "send_pend": socket.unsent,
        }

    def _show_channel(self, session: Session, client: Introduction, channel: ChannelState) -> Row:
        name, socket = self._name(client), client.socket
        return {
            "name": f"{name} ({channel.number})",
            "number": channel.number,
            **self._show_common(session, client),
            "connection_details": {"name": name, "peer_host": socket.host, "peer_port": socket.port},
            "confirm": channel.is_confirming,
            "transactional": channel.is_transactional,
            "consumer_count": len(channel.consumers),
            "prefetch_count": channel.consumer_prefetch,
            "global_prefetch_count": channel.channel_prefetch,
            "messages_unacknowledged": channel.unacked,
            "messages_unconfirmed": channel.unconfirmed,
            "messages_uncommitted": channel.uncommitted,
            "message_stats": message_stats([stats_of(channel.counts)], OF_CHANNEL),
        }

    def _show_consumers(
        self, session: Session, client: Introduction, channel: ChannelState, queue_id: str | None
    ) -> Iterator[Row | None]:
        name = self._name(client)
        details = {
            "name": f"{name} ({channel.number})",
            "number": channel.number,
            "connection_name": name,
            "node": self._broker.config.name,
            "user": session.user,
            "peer_host": client.socket.host,
            "peer_port": client.socket.port,
        }
        for consumer in channel.consumers:
            subscription, record = consumer.subscription, consumer.subscription.record
            if queue_id not in (None, record.id):
                yield None
                continue
            is_active = self._broker.subscriptions.is_active(subscription)
            status = ("single_active" if is_active else "waiting") if record.engine.holder.is_single else "up"
            yield {
                "consumer_tag": consumer.tag,
                "queue": {"name": record.spec.name, "vhost": session.vhost},
                "channel_details": details,
                "ack_required": not consumer.no_ack,
                "exclusive": subscription.registration.is_exclusive,
                "prefetch_count": consumer.prefetch,
                "messages_unacknowledged": consumer.unacked,
                "active": is_active,
                "activity_status": status,
                "arguments": jsonable(subscription.arguments),
            }
