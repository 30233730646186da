"""Takes a new socket from the protocol header to an open connection, or hands it to the cluster if it is a link."""

from __future__ import annotations

import logging
import platform

from qcluster import __version__
from qcluster.amqp.connection import Connection
from qcluster.amqp.dialect import DIALECTS
from qcluster.amqp.login import EXTERNAL, offered_mechanisms, read_credentials
from qcluster.amqp.terms import Terms
from qcluster.broker.broker import Broker
from qcluster.cluster import handshake as link
from qcluster.loop.pending import Pending
from qcluster.loop.socket import Handler, Socket
from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import HEARTBEAT, METHOD, PROTOCOL_HEADER, FrameReader, write_frame
from qcluster.wire.method import Method
from qcluster.wire.text import MAX_SHORTSTR_BYTES

log = logging.getLogger(__name__)

MIN_FRAME_MAX = 4096
CAPABILITIES = (
    "publisher_confirms",
    "basic.nack",
    "consumer_cancel_notify",
    "exchange_exchange_bindings",
    "authentication_failure_close",
    "consumer_priorities",
    "per_consumer_qos",
    "connection.blocked",
    "direct_reply_to",
)


def accept(broker: Broker, socket: Socket) -> None:
    socket.handler = Handshake(broker, socket)


class Handshake(Handler):
    def __init__(self, broker: Broker, socket: Socket) -> None:
        self._broker = broker
        self._config = broker.config
        self._socket = socket
        self._header = b""
        self._reader = FrameReader(broker.config.frame_max)
        self._terms = Terms(DIALECTS[PROTOCOL_HEADER], broker.config.max_message_bytes)
        self._expected: type[Method] | None = methods.ConnectionStartOk
        self._verdict: Pending[bool] | None = None
        broker.lobby.enter(socket)

    def received(self, data: bytes) -> None:
        if missing := len(PROTOCOL_HEADER) - len(self._header):
            self._header += data[:missing]
            data = data[missing:]
            if len(self._header) == len(PROTOCOL_HEADER):
                self._greet()
        self._reader.feed(data)
        self._process()

    def lost(self, reason: str, refused: bool) -> None:
        self._broker.lobby.leave(self._socket)
        self._expected = None

    def _greet(self) -> None:
        if self._header not in DIALECTS:
            self._socket.write(PROTOCOL_HEADER)
            self._close(f"it does not start with the header of AMQP 0-9-1, 0-9 or 0-8 but with {self._header!r}")
            return
        dialect = self._terms.dialect = DIALECTS[self._header]
        properties = {
            "product": "qcluster",
            "version": __version__,
            "cluster_name": self._broker.administration.cluster_name,
            "platform": f"Python {platform.python_version()}",
            "capabilities": dict.fromkeys(CAPABILITIES, True),
        }
        mechanisms = offered_mechanisms(self._socket.peer_name)
        self._send(methods.ConnectionStart(*dialect.version, properties, mechanisms, b"en_US"))

    def _process(self, postponed: Method | None = None) -> None:
        reader = self._reader
        method = postponed
        try:
            if method is not None and self._expected is not None:
                self._socket.set_paused(False)
                self._on_method(method)
            while self._expected is not None and not self._socket.paused:
                method = None
                if not reader.advance():
                    break
                if reader.kind == HEARTBEAT:
                    continue
                if reader.kind != METHOD or reader.channel != 0:
                    raise AmqpError(Reply.UNEXPECTED_FRAME, f"expected {self._expected.NAME} on channel 0")
                method = self._terms.dialect.decode(reader.payload())
                self._on_method(method)
        except AmqpError as error:
            if error.code != Reply.ACCESS_REFUSED:
                ids = (method.CLASS_ID, method.METHOD_ID) if method else (0, 0)
                self._send(methods.ConnectionClose(error.code, error.text, *ids))
            elif self._terms.has_capability("authentication_failure_close"):
                self._send(methods.ConnectionClose(error.code, error.text))
            self._close(str(error))

    def _on_method(self, method: Method) -> None:
        match method:
            case methods.ConnectionClose():
                self._send(methods.ConnectionCloseOk())
                self._expected = None
                self._socket.close()
            case _ if self._expected is not None and not isinstance(method, self._expected):
                raise AmqpError(Reply.COMMAND_INVALID, f"expected {self._expected.NAME}, not {method.NAME}")
            case methods.ConnectionStartOk(mechanism=link.MECHANISM):
                self._check_link()
                self._broker.cluster.accept_link(self._socket, method.response, self._hand_over())
            case methods.ConnectionStartOk():
                self._terms.properties = method.client_properties
                self._terms.mechanism = method.mechanism
                self._log_in(method)
            case methods.ConnectionTuneOk():
                self._tune(method)
            case methods.ConnectionOpen():
                self._open(method)

    def _check_link(self) -> None:
        # Not ACCESS_REFUSED, which goes unsaid to a peer that has announced no capabilities.
        if self._config.tls_links and self._socket.peer_name is None:
            raise AmqpError(Reply.NOT_ALLOWED, "links need TLS and a certificate here; set --tls-links on every member")
        if self._socket.tls_version and not self._config.tls_links:
            raise AmqpError(Reply.NOT_ALLOWED, "links do not use TLS here; set --tls-links on every member or on none")

    def _log_in(self, method: methods.ConnectionStartOk) -> None:
        ready = self._broker.cluster.readiness.ready()
        self._broker.check_in_service()
        if not ready.is_done:
            # Until this member is synchronised, it does not even know the users.
            self._socket.set_paused(True)
            ready.when_done(lambda: self._process(method))
            return
        if method.mechanism == EXTERNAL and (name := self._socket.peer_name):
            if not self._broker.logins.may_log_in(name, self._socket.host):
                self._broker.logins.failures += 1
                raise AmqpError(
                    Reply.ACCESS_REFUSED,
                    f"the certificate names '{name}', which is not a user that may log in from {self._socket.host}",
                )
            self._welcome(name)
            return
        user, password = read_credentials(method.mechanism, method.response)
        verdict = self._verdict = self._verdict or self._broker.logins.check(user, password, self._socket.host)
        if not verdict.is_done:
            self._socket.set_paused(True)
            verdict.when_done(lambda: self._process(method))
            return
        if not verdict.result():
            raise AmqpError(
                Reply.ACCESS_REFUSED,
                f"Login was refused using authentication mechanism {method.mechanism}. "
                f"The name or password of '{user:.255}' is wrong, or it may not log in from {self._socket.host}",
            )
        self._welcome(user)

    def _welcome(self, user: str) -> None:
        self._terms.user = user
        self._expected = methods.ConnectionTuneOk
        self._send(methods.ConnectionTune(self._config.channel_max, self._config.frame_max, self._config.heartbeat_s))

    def _tune(self, method: methods.ConnectionTuneOk) -> None:
        config, terms = self._config, self._terms
        # 0 asks for no limit, which a client cannot have; it gets the broker's.
        terms.channel_max = method.channel_max or config.channel_max
        terms.frame_max = method.frame_max or config.frame_max
        terms.heartbeat_s = method.heartbeat
        if terms.channel_max > config.channel_max:
            raise AmqpError(Reply.NOT_ALLOWED, f"channel_max={terms.channel_max} is over {config.channel_max}")
        if not MIN_FRAME_MAX <= terms.frame_max <= config.frame_max:
            raise AmqpError(
                Reply.NOT_ALLOWED, f"frame_max={terms.frame_max} is not from {MIN_FRAME_MAX} to {config.frame_max}"
            )
        self._expected = methods.ConnectionOpen

    def _open(self, method: methods.ConnectionOpen) -> None:
        if link.CAPABILITY in method.capabilities.split():
            raise AmqpError(Reply.NOT_ALLOWED, f"{link.CAPABILITY} needs proof of the cluster secret")
        # Members know each other by one port, which is no use to a client on the other kind.
        is_like_links = bool(self._socket.tls_version) == self._config.tls_links
        known_hosts = self._known_hosts() if self._terms.dialect.can_redirect and is_like_links else ""
        if known_hosts and not method.insist and (elsewhere := self._broker.less_loaded_member()):
            self._send(methods.ConnectionRedirect(str(elsewhere), known_hosts))
            self._expected = methods.ConnectionClose
            return
        self._terms.vhost = method.virtual_host
        connection = self._socket.handler = Connection(self._broker, self._socket, self._terms)
        self._send(methods.ConnectionOpenOk(known_hosts))
        connection.received(self._hand_over())

    def _known_hosts(self) -> str:
        hosts = [str(address) for address in self._broker.known_hosts()]
        while len(",".join(hosts).encode()) > MAX_SHORTSTR_BYTES:
            hosts.pop()
        return ",".join(hosts)

    def _hand_over(self) -> bytes:
        self._broker.lobby.leave(self._socket)
        self._expected = None
        return self._reader.take_rest()

    def _send(self, method: Method) -> None:
        write_frame(self._socket.out, METHOD, 0, self._terms.dialect.encode(method))
        self._socket.touch()

    def _close(self, why: str) -> None:
        log.warning("refused a connection from %s:%d: %s", self._socket.host, self._socket.port, why)
        self._expected = None
        self._socket.close()
