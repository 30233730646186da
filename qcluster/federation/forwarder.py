"""A link's message path: from the upstream's frames into local queues, and acknowledgements back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from librt.strings import BytesWriter, read_u32_be, read_u64_be

from qcluster.broker import envelope, refusals
from qcluster.broker.routes import Route
from qcluster.broker.session import Session
from qcluster.broker.upstreams import NO_ACK, ON_CONFIRM, Plan
from qcluster.federation.stamper import MAX_CACHED_TRAIL_BYTES, Stamper, read_address
from qcluster.loop.loop import Loop
from qcluster.loop.socket import Socket
from qcluster.queues.receipts import Confirms
from qcluster.storage.receipt import Receipt
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import BODY, HEADER, METHOD, FrameReader, method_frame, write_confirm
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.methods import BasicNack
from qcluster.wire.properties import PropertyScan, read_shortstr

# It is opened once, so its delivery tags count from 1 as the numbers of `Confirms` do.
MESSAGE_CHANNEL: Final = 1
# After a queue here has refused a message, which the upstream will send again at once.
REFUSAL_REST_S: Final = 0.2

_DELIVER: Final = 60 << 16 | 60
_CONTENT_HEAD_BYTES: Final = 12


@final
class Forwarder(Confirms):
    def __init__(
        self,
        loop: Loop,
        socket: Socket,
        session: Session,
        plan: Plan,
        stamper: Stamper,
        max_message_bytes: int,
        resume: Callable[[], None],
    ) -> None:
        super().__init__(loop)
        self.forwarded = 0
        self.last_message_ms = 0
        self.holds = 0
        # Later deliveries are ignored, and so go back to the upstream's queue.
        self.is_stopped = False
        # Called when the last open message has been answered.
        self.on_idle: Callable[[], None] | None = None
        self._socket = socket
        self._session = session
        self._vhost: str = session.vhost
        self._routes = session.routes
        self._gate = session.gate
        self._counts = session.counts
        self._is_queue: bool = plan.home.type == "queue"
        self._name: str = plan.home.name
        # A queue's link has to know what has arrived, and only acknowledgements can limit what it is sent.
        self._awaits_confirms: bool = plan.ack_mode == ON_CONFIRM or self._is_queue
        self.sends_acks: bool = plan.ack_mode != NO_ACK or self._is_queue
        self._stamper = stamper
        self._max_message_bytes = max_message_bytes
        self._resume = resume
        self._number = self._routes.number_channel()
        self._cache: dict[bytes, Route] = {}
        self._scan = PropertyScan()
        self._withheld = BytesWriter()
        self._released = 0
        self._is_resting = False
        self._expected = METHOD
        self._arrival = b""
        self._properties = b""
        self._parts: list[bytes] = []
        self._missing_bytes = 0

    def advance(self, reader: FrameReader) -> bool:
        """As the reader's own, but it deals with deliveries and stops only at other frames."""
        while self.holds == 0 and reader.advance():
            data, start, end, kind = reader.data, reader.start, reader.end, reader.kind
            if reader.channel != MESSAGE_CHANNEL:
                return True
            if kind != self._expected:
                raise AmqpError(Reply.UNEXPECTED_FRAME, "the upstream sent a message's frames out of order")
            if kind == METHOD:
                if end - start < 5 or int(read_u32_be(data, start)) != _DELIVER:
                    return True
                # After the ids, the consumer's tag and the delivery's.
                self._arrival = data[start + 13 + data[start + 4] : end]
                self._expected = HEADER
            elif kind == HEADER:
                self._on_header(data, start, end)
            else:
                self._on_body(data[start:end])
        return False

    def in_flight(self) -> int:
        return self.unanswered() + (self.answered() - self._released if self._is_queue else 0)

    def release_acks(self) -> None:
        """A queue's link keeps its acknowledgements until this, since each lets the upstream send one more."""
        self.flush()
        self._released = self.answered()
        if len(self._withheld):
            self._socket.write(self._withheld.getvalue())
            self._withheld = BytesWriter()

    def answer(self, number: int, multiple: bool, accepted: bool) -> None:
        if self._socket.closing:
            return
        out = self._withheld if self._is_queue else self._socket.out
        self._socket.touch()
        if accepted:
            write_confirm(out, MESSAGE_CHANNEL, number, multiple, True)
        else:
            self.forwarded -= 1
            out.write(method_frame(MESSAGE_CHANNEL, BasicNack(number, False, True)))
            self._rest()
        if self.on_idle is not None and self.unanswered() == 0:
            self.loop.soon(self.on_idle)

    def hold(self) -> None:
        """Take no more input until `release`."""
        self.holds += 1
        self._socket.set_paused(True)

    def release(self) -> None:
        self.holds -= 1
        if self.holds == 0:
            self._socket.set_paused(False)
            self.loop.soon(self._resume)

    def _rest(self) -> None:
        if not self._is_resting:
            self._is_resting = True
            self.hold()
            self.loop.call_later(REFUSAL_REST_S, self._end_rest)

    def _end_rest(self) -> None:
        self._is_resting = False
        self.release()

    def _look_at_gate(self) -> None:
        if self._gate.is_closed:
            self._gate.when_changed(self._look_at_gate)
        else:
            self.release()

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        if end - start < _CONTENT_HEAD_BYTES or len(self._arrival) < 3:
            raise AmqpError(Reply.FRAME_ERROR, "the upstream sent a delivery that is cut short")
        size = int(read_u64_be(data, start + 4))
        if size > self._max_message_bytes:
            raise AmqpError(
                Reply.PRECONDITION_FAILED,
                f"the upstream has a message of {size} bytes, and max-message-bytes is {self._max_message_bytes}",
            )
        self._properties = data[start + _CONTENT_HEAD_BYTES : end]
        self._missing_bytes = size
        self._expected = BODY
        if size == 0:
            self._on_body(b"")

    def _on_body(self, part: bytes) -> None:
        self._missing_bytes -= len(part)
        if self._missing_bytes < 0:
            raise AmqpError(Reply.UNEXPECTED_FRAME, "the upstream sent a longer body than it announced")
        if self._missing_bytes > 0 or self._parts:
            if part:
                self._parts.append(part)
            if self._missing_bytes > 0:
                return
            part = b"".join(self._parts)
            self._parts = []
        self._expected = METHOD
        if not self.is_stopped:
            self._forward(self._arrival, self._properties, part)

    def _forward(self, arrival: bytes, properties: bytes, body: bytes) -> None:
        scan = self._scan
        scan.scan(properties)
        stamped = self._stamper.stamp(properties, scan, arrival)
        if not stamped:
            if self.sends_acks:
                self.accept_next()
            return
        ttl_ms = NO_TTL
        if scan.expiration_at:
            ttl_ms = envelope.parse_expiration(read_shortstr(properties, scan.expiration_at))
        message = Message(b"", stamped, body, scan.persistent, scan.priority, ttl_ms)
        if arrival[0] & 1:
            message.flag_as_copy()
        # Links that take from this exchange route by the trail.
        key = b"" if self._is_queue else arrival + self._stamper.old_trail
        route = None if scan.has_routing_headers else self._cache.get(key)
        if route is None:
            route = self._find_route(key, arrival, message)
        message.address = route.address
        self._counts.published(route.queue_count, False)
        self.forwarded += 1
        self.last_message_ms = self.loop.wall_ms
        receipt: Receipt | None = None
        if self._awaits_confirms and route.needs_receipt(message):
            receipt = self.issue()
        elif self.sends_acks:
            self.accept_next()
        exhausted = route.send(message, receipt, self._number)
        if receipt is not None:
            receipt.release(True)
        if exhausted is not None:
            self.hold()
            exhausted.when_credited(self.release)
        if self._gate.is_closed:
            self.hold()
            self._look_at_gate()

    def _find_route(self, key: bytes, arrival: bytes, message: Message) -> Route:
        exchange = "" if self._is_queue else self._name
        keys = [self._name if self._is_queue else read_address(arrival)[1]]
        if self._scan.has_routing_headers and not self._is_queue:
            message.properties, notes = envelope.take_extra_keys(message.properties)
            message.notes = notes.encode()
            keys += notes.cc + notes.bcc
        self._session.check_publish(exchange, keys)
        route = self._routes.find(self._vhost, exchange, keys, envelope.read_headers(message.properties))
        if self._is_queue and route.is_empty():
            raise refusals.not_found("queue", self._vhost, self._name)
        if not route.used_headers and len(keys) == 1 and len(self._stamper.old_trail) <= MAX_CACHED_TRAIL_BYTES:
            self._routes.remember(self._cache, key, route)
        return route
