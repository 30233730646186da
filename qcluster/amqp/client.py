"""What the channels of one connection share."""

from __future__ import annotations

from collections.abc import Callable
from typing import final

from qcluster.broker.session import Session
from qcluster.loop.loop import Loop
from qcluster.loop.socket import Socket
from qcluster.wire.errors import AmqpError
from qcluster.wire.frames import METHOD, write_content, write_frame
from qcluster.wire.message import Message
from qcluster.wire.method import Method


@final
class Client:
    def __init__(
        self,
        loop: Loop,
        socket: Socket,
        session: Session,
        fail: Callable[[AmqpError, int, int], None],
        resume: Callable[[], None],
    ) -> None:
        self.loop = loop
        self.socket = socket
        self.session = session
        # Closes the connection, naming the class and method at fault.
        self.fail = fail
        self.frame_max = 0
        self.max_message_bytes = 0
        self.wants_cancel_notify = False
        self.qos_reaches_running_consumers = False
        # After Connection.Close, in either direction, channels send nothing more.
        self.is_muted = False
        self.holds = 0
        self._resume = resume

    def send(self, channel: int, method: Method) -> None:
        if not self.is_muted:
            write_frame(self.socket.out, METHOD, channel, method.encode())
            self.socket.touch()

    def send_with_content(self, channel: int, method: Method, message: Message) -> None:
        if not self.is_muted:
            self.send(channel, method)
            write_content(self.socket.out, channel, message.properties, message.body, self.frame_max)

    def hold(self) -> None:
        """Take no more input until `release`."""
        self.holds += 1
        self.socket.set_paused(True)

    def release(self) -> None:
        self.holds -= 1
        if self.holds == 0:
            self.socket.set_paused(False)
            self.loop.soon(self._resume)
