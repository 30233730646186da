"""A new connection, up to its CONNECT and the login."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from qcluster.loop.pending import spawn
from qcluster.loop.socket import Handler, Socket
from qcluster.mqtt.mapping import to_amqp, ttl_of
from qcluster.mqtt.records import NEVER_EXPIRES, Will
from qcluster.mqtt.session import ClientSession
from qcluster.mqtt.stream import Stream
from qcluster.mqtt.terms import Terms, error_of
from qcluster.mqtt.topics import check_topic
from qcluster.topology.defaults import GUEST
from qcluster.topology.entities import User
from qcluster.wire import mqtt_packets
from qcluster.wire import mqtt_properties as props
from qcluster.wire.errors import AmqpError
from qcluster.wire.mqtt import CONNECT, MAX_PACKET_ID, MAX_VARINT, PacketReader, is_utf8
from qcluster.wire.mqtt_errors import MqttError, Reason, violation
from qcluster.wire.mqtt_packets import V5, VERSION_NAMES, Connect, LastWill
from qcluster.wire.text import MAX_SHORTSTR_BYTES, decode_text

if TYPE_CHECKING:
    from qcluster.mqtt.service import Service

log = logging.getLogger(__name__)

MAX_CONNECT_BYTES = 512 << 10
# For a PUBLISH's topic and properties, beyond the largest body.
PACKET_HEAD_BYTES = 1024
DEFAULT_VHOST = "/"


class Handshake(Handler):
    def __init__(self, service: Service, socket: Socket) -> None:
        self._service = service
        self._broker = service.broker
        self._stream = Stream(self._broker.loop, socket)
        self._reader = PacketReader(MAX_CONNECT_BYTES)
        # Until the client names its own, which decides the form of a refusal.
        self._version = 4
        self._max_packet_bytes = MAX_VARINT
        self._host = socket.host
        self._has_begun = False
        self._broker.lobby.enter(socket)
        self._stream.attach(self)

    def received(self, data: bytes) -> None:
        if not self._has_begun and self._stream.wrap is None and data.startswith(b"G"):
            # Here, because it is slow to import and most members never need it.
            from qcluster.mqtt.websocket import WebSocket

            WebSocket(self._stream, self._distrust_host).received(data)
            return
        try:
            if not self._has_begun and data and data[0] != CONNECT:
                raise violation("the first packet is not a CONNECT")
            self._has_begun |= bool(data)
            self._reader.feed(data)
            if not self._stream.holds and self._reader.advance():
                self._version = mqtt_packets.read_version(self._reader.fields)
                connect = mqtt_packets.read_connect(self._reader.fields, self._version)
                self._stream.hold()
                spawn(self._admit(connect))
        except MqttError as error:
            self._refuse(error)

    def lost(self, reason: str, refused: bool) -> None:
        self._broker.lobby.leave(self._stream.socket)
        self._stream.is_closed = True

    def _distrust_host(self) -> None:
        """Any web page can make a browser connect from loopback."""
        self._host = f"a web page on {self._host}"

    def _refuse(self, error: MqttError) -> None:
        if not self._stream.is_closed:
            log.warning("refused MQTT from %s:%d: %r", self._host, self._stream.socket.port, str(error))
            if self._has_begun:
                self._stream.write(mqtt_packets.refusal(self._version, error, self._max_packet_bytes))
            self._stream.close()

    async def _admit(self, connect: Connect) -> None:
        self._max_packet_bytes = connect.properties.numbers.get(props.MAXIMUM_PACKET_SIZE, MAX_VARINT)
        try:
            _check(connect)
            if not self._broker.standing.refusal:
                await self._broker.cluster.readiness.ready()
            terms = self._terms(connect, *await self._log_in(connect))
            if self._broker.standing.refusal:
                raise MqttError(Reason.SERVER_UNAVAILABLE, self._broker.standing.refusal)
            if self._stream.is_closed or self._stream.socket.closing:
                return
            session = ClientSession(self._service, self._stream, self._reader, terms)
        except (AmqpError, MqttError) as error:
            self._refuse(error_of(error) if isinstance(error, AmqpError) else error)
            return
        self._broker.lobby.leave(self._stream.socket)
        self._reader.max_packet_bytes = terms.own_max_packet_bytes
        self._stream.is_v5 = connect.version == V5
        session.begin()
        self._stream.release()

    async def _log_in(self, connect: Connect) -> tuple[str, str, str]:
        """The user, the virtual host and the mechanism."""
        logins, user, vhost = self._broker.logins, connect.user or "", DEFAULT_VHOST
        if ":" in user and self._broker.topology.get(User, user) is None:
            vhost, _, user = user.rpartition(":")
        certified = self._stream.socket.peer_name
        if certified and user in ("", certified) and not connect.password and logins.may_log_in(certified, self._host):
            return certified, vhost, "EXTERNAL"
        password = decode_text(connect.password, 0, len(connect.password))
        # With guest's first password, so that changing it shuts out clients without a name too.
        if await logins.check(user or GUEST, password if user or password else GUEST, self._host):
            return user or GUEST, vhost, "PLAIN" if user else "ANONYMOUS"
        if user:
            raise MqttError(Reason.BAD_USER_NAME_OR_PASSWORD, "the user name or the password is wrong")
        raise MqttError(Reason.NOT_AUTHORIZED, "a client without a user name is guest, who cannot log in from here")

    def _terms(self, connect: Connect, user: str, vhost: str, mechanism: str) -> Terms:
        numbers = connect.properties.numbers
        old_expiry_s = 0 if connect.clean_start else NEVER_EXPIRES
        return Terms(
            version=connect.version,
            protocol=f"{'Web ' if self._stream.wrap else ''}MQTT {VERSION_NAMES[connect.version]}",
            mechanism=mechanism,
            user=user,
            vhost=vhost,
            client_id=connect.client_id or f"auto{self._broker.loop.new_id()}",
            is_id_assigned=not connect.client_id,
            clean_start=connect.clean_start,
            keep_alive_s=connect.keep_alive_s,
            expiry_s=numbers.get(props.SESSION_EXPIRY, 0) if connect.version == V5 else old_expiry_s,
            will=_will_of(connect.will) if connect.will else None,
            window=numbers.get(props.RECEIVE_MAXIMUM, MAX_PACKET_ID),
            max_packet_bytes=self._max_packet_bytes,
            aliases=numbers.get(props.TOPIC_ALIAS_MAXIMUM, 0),
            own_max_packet_bytes=min(self._broker.config.max_message_bytes + PACKET_HEAD_BYTES, MAX_VARINT),
        )


def _check(connect: Connect) -> None:
    if props.AUTH_METHOD in connect.properties.strings:
        raise MqttError(Reason.BAD_AUTHENTICATION_METHOD, "use a user name and password, or a certificate")
    if props.AUTH_DATA in connect.properties.strings:
        raise violation("there is authentication data without a method")
    if not connect.client_id and not connect.clean_start and connect.version < V5:
        raise MqttError(Reason.CLIENT_IDENTIFIER_NOT_VALID, "a persistent session needs a client id")


def _will_of(will: LastWill) -> Will:
    check_topic(will.topic)
    numbers = will.properties.numbers
    if numbers.get(props.PAYLOAD_FORMAT) and not is_utf8(will.payload):
        raise MqttError(Reason.PAYLOAD_FORMAT_INVALID, "a will that is marked as text is not UTF-8")
    long_topic = will.topic if len(will.topic) > MAX_SHORTSTR_BYTES else b""
    properties = to_amqp(will.properties, will.qos, will.retain, "", long_topic)
    delay_s = numbers.get(props.WILL_DELAY, 0)
    return Will(will.topic, properties, will.payload, will.qos, will.retain, ttl_of(will.properties), delay_s)
