"""Another member, and the session with it: two streams of frames that outlive their TCP connections.

Within a session nothing is lost, repeated or reordered. When either end gives one up, both start the
next from nothing. Its number only rises, so the ends agree on it by taking the higher.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from librt.strings import BytesWriter

from qcluster.cluster.view import Member, View
from qcluster.config import Address
from qcluster.loop.loop import Batcher, Loop
from qcluster.loop.socket import Socket
from qcluster.wire.frames import METHOD, write_frame
from qcluster.wire.method import Method

# AMQP channels of a link. Traffic may have to wait for topology; control never waits.
LINK, CONTROL, TRAFFIC = 0, 1, 2

MAX_UNACKNOWLEDGED_BYTES = 512 << 20


class Peer(Batcher):
    def __init__(self, loop: Loop, name: str, address: Address, session: int, on_overflow: Callable[[Peer], None]):
        super().__init__(loop)
        self.name = name
        self.address = address
        self.session = session
        # Who answered to this name at the last handshake.
        self.member: Member | None = None
        # Its latest announcement in this session.
        self.view: View | None = None
        self.load = 0
        self.outbound: Socket | None = None
        self.inbound: Socket | None = None
        self.received_bytes = 0
        self.heard_inbound_at = self.heard_outbound_at = self.wanted_at = loop.now
        self.is_refusing = False
        self.is_silent = False
        self.is_leaving = False
        self._on_overflow = on_overflow
        self._out = BytesWriter()
        self._unacknowledged: deque[bytes] = deque()
        self._acknowledged_bytes = 0
        self._sent_bytes = 0
        self._sent_before = self._received_before = 0

    @property
    def all_sent_bytes(self) -> int:
        """In this session and the earlier ones."""
        return self._sent_before + self._sent_bytes

    @property
    def all_received_bytes(self) -> int:
        return self._received_before + self.received_bytes

    @property
    def is_linked(self) -> bool:
        return self.outbound is not None and self.inbound is not None and not self.is_leaving

    @property
    def failure(self) -> str:
        """Why it counts as gone, or nothing."""
        if self.is_leaving:
            return "it is stopping"
        if self.is_refusing:
            return "its port is closed"
        return "it has gone silent" if self.is_silent else ""

    def send(self, method: Method, channel: int = CONTROL) -> None:
        write_frame(self._out, METHOD, channel, method.encode())
        self.schedule()

    def flush(self) -> None:
        chunk = self._out.getvalue()
        if not chunk:
            return
        self._out = BytesWriter()
        self._unacknowledged.append(chunk)
        self._sent_bytes += len(chunk)
        if self._sent_bytes - self._acknowledged_bytes > MAX_UNACKNOWLEDGED_BYTES:
            self._on_overflow(self)
        elif self.outbound is not None:
            self.outbound.write(chunk)

    def acknowledge(self, received_bytes: int) -> None:
        while self._unacknowledged and self._acknowledged_bytes + len(self._unacknowledged[0]) <= received_bytes:
            self._acknowledged_bytes += len(self._unacknowledged.popleft())

    def resume(self, socket: Socket, received_bytes: int) -> bool:
        """Send on `socket` from where the other end has got to, if that is possible."""
        if not self._acknowledged_bytes <= received_bytes <= self._sent_bytes:
            return False
        self.acknowledge(received_bytes)
        self.outbound = socket
        skip = received_bytes - self._acknowledged_bytes
        for chunk in self._unacknowledged:
            socket.write(chunk[skip:])
            skip = 0
        return True

    def disconnect(self) -> None:
        for socket in (self.outbound, self.inbound):
            if socket is not None:
                socket.close()
        self.outbound = self.inbound = None

    def begin_session(self, session: int) -> None:
        self.disconnect()
        self.session = session
        self.view = None
        self._sent_before, self._received_before = self.all_sent_bytes, self.all_received_bytes
        self.received_bytes = self._acknowledged_bytes = self._sent_bytes = 0
        self._out = BytesWriter()
        self._unacknowledged.clear()
