"""What the channels of one connection share."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from qcluster.amqp.terms import Terms
from qcluster.broker.session import Session
from qcluster.loop.loop import Loop, Timer
from qcluster.loop.pending import Pending
from qcluster.loop.socket import Socket
from qcluster.queues.credit import Credit
from qcluster.wire.errors import AmqpError
from qcluster.wire.frames import (
    BODY,
    FRAME_END,
    FRAME_OVERHEAD,
    METHOD,
    write_content,
    write_content_header,
    write_frame,
    write_head,
)
from qcluster.wire.message import Message
from qcluster.wire.method import Method
from qcluster.wire.methods import ConnectionBlocked, ConnectionUnblocked

MAX_REASON_CHARACTERS: Final = 60
# A publisher that waits this long for another member, which may have an alarm, is told that it is blocked.
LONG_WAIT_S: Final = 0.5
WAITING_FOR_MEMBERS: Final = "waiting for another member"
# Beyond one message, so that unread deliveries alone never stop a client's input.
MAX_UNREAD_BYTES: Final = 8 << 20
# What a message that is kept in memory costs beyond its bytes.
MESSAGE_OVERHEAD_BYTES: Final = 400
# From this size on, a body goes to the kernel as it is. Below it, copying costs less.
SPLICE_BYTES: Final = 16 << 10


@final
class Client:
    def __init__(
        self,
        loop: Loop,
        socket: Socket,
        session: Session,
        terms: Terms,
        fail: Callable[[AmqpError, int, int], None],
        resume: Callable[[], None],
    ) -> None:
        self.loop = loop
        self.socket = socket
        self.session = session
        # Closes the connection, naming the class and method at fault.
        self.fail = fail
        self.dialect = terms.dialect
        self.frame_max = terms.frame_max
        self.max_message_bytes = terms.max_message_bytes
        self.wants_cancel_notify = terms.has_capability("consumer_cancel_notify")
        # Celery raises the prefetch of running consumers this way on any broker but RabbitMQ 3.
        self.qos_reaches_running_consumers = terms.product == "py-amqp"
        # After Connection.Close, in either direction, channels send nothing more.
        self.is_muted = False
        self.holds = 0
        # Of all its channels: bodies that have begun to arrive, and publishes that wait for a commit.
        self.arriving_bytes = 0
        self.uncommitted_bytes = 0
        self._caught_up: Pending[None] | None = None
        self._resume = resume
        self._wants_blocked_notice = terms.has_capability("connection.blocked")
        self._is_at_gate = False
        self._credits_awaited = 0
        self._credit_timer: Timer | None = None
        self._is_credit_late = False
        self._was_told_blocked = False
        self._is_congested = False

    def send(self, channel: int, method: Method) -> None:
        if not self.is_muted:
            write_frame(self.socket.out, METHOD, channel, self.dialect.encode(method))
            self.socket.touch()
            self._limit_unread()

    def send_with_content(self, channel: int, method: Method, message: Message) -> None:
        if not self.is_muted:
            self.send(channel, method)
            self.write_content(channel, message)
            self._limit_unread()

    def write_content(self, channel: int, message: Message) -> None:
        out = self.socket.out
        body = message.body
        size = len(body)
        room = self.frame_max - FRAME_OVERHEAD if self.frame_max else size
        if size < SPLICE_BYTES or room < SPLICE_BYTES:
            write_content(out, channel, message.properties, body, self.frame_max)
            return
        write_content_header(out, channel, message.properties, size)
        for at in range(0, size, room):
            piece = body if size <= room else body[at : at + room]
            write_head(out, BODY, channel, len(piece))
            self.socket.splice(piece)
            out.append(FRAME_END)

    def caught_up(self) -> Pending[None] | None:
        """What to wait for before a large reply, if anything."""
        return self._caught_up

    def is_congested(self) -> bool:
        """True until `drained`. If acks could top the socket up sooner, idle consumers would never be woken."""
        if self.socket.is_congested():
            self._is_congested = True
        return self._is_congested

    def drained(self) -> None:
        """Also when the socket is lost."""
        self._is_congested = False
        caught_up = self._caught_up
        if caught_up is not None:
            self._caught_up = None
            caught_up.resolve(None)
            self.release()

    def _limit_unread(self) -> None:
        """A client that asks and does not read is not listened to until it does."""
        if self.socket.waiting_bytes() > self.max_message_bytes + MAX_UNREAD_BYTES and self._caught_up is None:
            self._caught_up = Pending(self.loop)
            self.hold()

    def hold(self) -> None:
        """Take no more input until `release`."""
        self.holds += 1
        self.socket.set_paused(True)

    def release(self) -> None:
        self.holds -= 1
        if self.holds == 0:
            self.socket.set_paused(False)
            self.loop.soon(self._resume)

    def wait_for_credit(self, credit: Credit) -> None:
        self.hold()
        self._credits_awaited += 1
        if self._credit_timer is None and self._wants_blocked_notice:
            self._credit_timer = self.loop.call_later(LONG_WAIT_S, self._credit_is_late)
        credit.when_credited(self._credited)

    def _credit_is_late(self) -> None:
        self._is_credit_late = True
        self._tell_if_blocked()

    def _credited(self) -> None:
        self._credits_awaited -= 1
        if self._credits_awaited == 0 and self._credit_timer is not None:
            self._credit_timer.cancel()
            self._credit_timer = None
            self._is_credit_late = False
            self._tell_if_blocked()
        self.release()

    def _tell_if_blocked(self) -> None:
        reason = self.session.gate.alarm if self._is_at_gate else ""
        if not reason and self._is_credit_late:
            reason = WAITING_FOR_MEMBERS
        if self._wants_blocked_notice and bool(reason) != self._was_told_blocked:
            self._was_told_blocked = bool(reason)
            self.send(0, ConnectionBlocked(reason[:MAX_REASON_CHARACTERS]) if reason else ConnectionUnblocked())

    def wait_at_gate(self) -> None:
        if not self._is_at_gate:
            self._is_at_gate = True
            self.hold()
            self._look_at_gate()

    def _look_at_gate(self) -> None:
        gate = self.session.gate
        self._tell_if_blocked()
        if gate.is_closed:
            gate.when_changed(self._look_at_gate)
        else:
            self._is_at_gate = False
            self.release()
