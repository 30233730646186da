"""What a client asked for in its CONNECT, and what it is told in return."""

from __future__ import annotations

import attrs

from qcluster.mqtt.inbound import RECEIVE_MAXIMUM, TOPIC_ALIAS_MAXIMUM
from qcluster.mqtt.records import Will
from qcluster.wire import mqtt_packets
from qcluster.wire import mqtt_properties as props
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.mqtt_errors import MqttError, Reason
from qcluster.wire.tables import Table


@attrs.frozen(kw_only=True)
class Terms:
    version: int
    protocol: str
    mechanism: str
    user: str
    vhost: str
    client_id: str
    is_id_assigned: bool
    clean_start: bool
    keep_alive_s: int
    expiry_s: int
    will: Will | None
    # The client's limits.
    window: int
    max_packet_bytes: int
    aliases: int
    own_max_packet_bytes: int

    def connack(self, is_present: bool) -> bytes:
        properties = props.Properties()
        properties.numbers = {
            props.RECEIVE_MAXIMUM: RECEIVE_MAXIMUM,
            props.TOPIC_ALIAS_MAXIMUM: TOPIC_ALIAS_MAXIMUM,
            props.MAXIMUM_PACKET_SIZE: self.own_max_packet_bytes,
        }
        if self.is_id_assigned:
            properties.strings[props.ASSIGNED_CLIENT_ID] = self.client_id.encode()
        return mqtt_packets.connack(self.version, is_present, properties)

    def described(self) -> Table:
        return {"client_id": self.client_id, "connection_name": self.client_id}


def error_of(error: AmqpError) -> MqttError:
    """With a reason that both CONNACK and SUBACK have."""
    if error.code == Reply.ACCESS_REFUSED:
        reason = Reason.NOT_AUTHORIZED
    elif error.detail.endswith(") is reached") or "has reached its limit" in error.detail:
        reason = Reason.QUOTA_EXCEEDED
    else:
        reason = Reason.NOT_AUTHORIZED if error.code == Reply.NOT_ALLOWED else Reason.IMPLEMENTATION_SPECIFIC_ERROR
    return MqttError(reason, error.detail)
