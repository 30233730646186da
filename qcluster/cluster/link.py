"""The two ends of one TCP connection between members. Frames flow from the dialler; only acks flow back."""

from __future__ import annotations

import logging
from typing import TYPE_CHECKING

from qcluster.cluster import handshake
from qcluster.cluster.handshake import HANDSHAKE_FRAME_MAX, Handshake, Refused, decode_method
from qcluster.cluster.peer import LINK, Peer
from qcluster.config import Address
from qcluster.loop.socket import Handler, Socket
from qcluster.loop.tls import TLS_FAILED, Tls
from qcluster.wire.cluster_methods import Ack, Hello, Ping
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import FRAME_OVERHEAD, METHOD, FrameReader, method_frame
from qcluster.wire.method import Method
from qcluster.wire.methods import ConnectionClose

if TYPE_CHECKING:
    from qcluster.cluster.mesh import Mesh

log = logging.getLogger(__name__)

ACK_EVERY_BYTES = 256 << 10


class _End(Handler):
    socket: Socket

    def __init__(self, mesh: Mesh) -> None:
        self.mesh = mesh
        self.peer: Peer | None = None
        # Why the other end would not link, or this end would not.
        self.refusal = ""
        self._reader = FrameReader(HANDSHAKE_FRAME_MAX)
        self._handshake: Handshake | None = None
        self._deadline = mesh.loop.call_later(mesh.config.detection_s, self._give_up)

    def received(self, data: bytes) -> None:
        reader = self._reader
        reader.feed(data)
        try:
            while not self.socket.closing and reader.advance():
                if reader.kind != METHOD:
                    raise AmqpError(Reply.UNEXPECTED_FRAME, "a link carries only method frames")
                method = decode_method(reader.payload())
                if self._handshake is None:
                    self._on_method(reader.channel, method, reader.end - reader.start + FRAME_OVERHEAD)
                else:
                    self._shake(self._handshake, method)
        except Refused as refused:
            self.refusal = str(refused)
            self.socket.close()
        except AmqpError as error:
            self._refuse(error)

    def _give_up(self) -> None:
        self.socket.close()

    def _begin(self, steps: Handshake) -> None:
        self._handshake = steps
        next(steps)

    def _shake(self, steps: Handshake, method: Method) -> None:
        try:
            steps.send(method)
        except StopIteration as done:
            self._deadline.cancel()
            self._handshake = None
            self._reader.frame_max = 0
            self._on_hello(done.value)

    def _refuse(self, error: AmqpError) -> None:
        self.refusal = error.detail
        self.socket.write(method_frame(LINK, ConnectionClose(error.code, error.text)))
        self.socket.close()
        if self.peer is not None:
            # Resuming would bring the same frame again.
            log.error("starting the link with %s afresh: %s", self.peer.name, error.detail)
            self.mesh.restart_session(self.peer)

    def _on_hello(self, hello: Hello) -> None:
        raise NotImplementedError

    def _on_method(self, channel: int, method: Method, size: int) -> None:
        raise NotImplementedError


class Dialler(_End):
    """Links to `wanted`, or without one only finds out who is at `address`."""

    def __init__(self, mesh: Mesh, address: Address, wanted: Peer | None, invite: bool = False) -> None:
        super().__init__(mesh)
        self.address = address
        self.wanted = wanted
        self._invite = invite
        self.found: str | None = None
        config = mesh.config
        tls = Tls(ca_file=config.tls_ca, cert_file=config.tls_cert, key_file=config.tls_key)
        self.socket = mesh.loop.dial(address.host, address.port, self, tls if config.tls_links else None)

    def connected(self) -> None:
        hello = self.mesh.hello(self.wanted.session if self.wanted else 0)
        hello.probe, hello.invite = self.wanted is None, self._invite
        self._begin(handshake.dial(self.mesh.loop, self.socket, self.mesh.config.secret, hello))

    def lost(self, reason: str, refused: bool) -> None:
        self._deadline.cancel()
        if reason.startswith(TLS_FAILED) and self.found is None:
            self.refusal = reason
        if self.peer is not None and self.peer.outbound is self.socket:
            self.peer.outbound = None
        self.mesh.dial_ended(self, reason, refused)

    def _on_hello(self, hello: Hello) -> None:
        self.found = hello.member["name"]
        if self.wanted is None or self.found != self.wanted.name:
            self.mesh.discover(hello)
            self.socket.close()
            return
        peer = self.mesh.meet(hello)
        if hello.session != peer.session:
            self.socket.close()
        elif peer.resume(self.socket, hello.received):
            self.peer = peer
            peer.heard_outbound_at = self.mesh.loop.now
            self.mesh.attached(peer)
        else:
            self.socket.close()
            self.mesh.restart_session(peer)

    def _on_method(self, channel: int, method: Method, size: int) -> None:
        if isinstance(method, ConnectionClose):
            raise Refused(method.reply_text)
        if self.peer is None or not isinstance(method, Ack):
            raise AmqpError(Reply.COMMAND_INVALID, f"{method.NAME} was sent against the flow of a link")
        self.peer.heard_outbound_at = self.mesh.loop.now
        self.peer.acknowledge(method.received)


class Acceptor(_End):
    def __init__(self, mesh: Mesh, socket: Socket, nonce: bytes) -> None:
        super().__init__(mesh)
        self.socket = socket
        self._reply = mesh.hello(0)
        self._acked_bytes = 0
        self._begin(handshake.accept(mesh.loop, socket, mesh.config.secret, nonce, self._reply))

    def received(self, data: bytes) -> None:
        super().received(data)
        peer = self.peer
        if peer is not None and peer.inbound is self.socket:
            peer.heard_inbound_at = self.mesh.loop.now
            if peer.received_bytes - self._acked_bytes >= ACK_EVERY_BYTES:
                self._ack(peer)

    def lost(self, reason: str, refused: bool) -> None:
        self._deadline.cancel()
        if self.refusal and self.peer is None:
            self.mesh.warn_once(f"refused a link from {self.socket.host}: {self.refusal}")
        if self.peer is not None and self.peer.inbound is self.socket:
            self.peer.inbound = None

    def _on_hello(self, hello: Hello) -> None:
        if hello.probe or hello.member["incarnation"] == self.mesh.me.incarnation:
            self.mesh.check_welcome(hello)
            self.socket.write(method_frame(LINK, self._reply))
            self.socket.close()
            return
        self.peer = peer = self.mesh.meet(hello)
        if peer.inbound is not None:
            peer.inbound.close()
        peer.inbound = self.socket
        peer.heard_inbound_at = self.mesh.loop.now
        self._reply.session = peer.session
        self._reply.received = self._acked_bytes = peer.received_bytes
        self.socket.write(method_frame(LINK, self._reply))
        self.mesh.attached(peer)

    def _on_method(self, channel: int, method: Method, size: int) -> None:
        peer = self.peer
        if peer is None or isinstance(method, ConnectionClose):
            self.socket.close()
            return
        peer.received_bytes += size
        if isinstance(method, Ping):
            self._ack(peer)
        self.mesh.dispatch(peer, channel, method)

    def _ack(self, peer: Peer) -> None:
        self._acked_bytes = peer.received_bytes
        self.socket.write(method_frame(LINK, Ack(peer.received_bytes)))
