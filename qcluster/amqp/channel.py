"""One channel: puts content together, and keeps its methods in order while one waits for other members."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Final, final

from librt.strings import read_u32_be, read_u64_be

from qcluster.amqp.client import Client
from qcluster.amqp.commands import Commands
from qcluster.amqp.deliveries import Deliveries
from qcluster.amqp.publisher import Publisher
from qcluster.broker.clients import ChannelState
from qcluster.loop.pending import Pending, spawn
from qcluster.queues.settlement import ACKED
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import BODY, HEADER, METHOD
from qcluster.wire.method import Method
from qcluster.wire.methods import ChannelClose, ChannelCloseOk, ChannelOpen
from qcluster.wire.tables import check_nesting

# The connection is not read while this much waits behind one method.
MAX_DEFERRED_BYTES: Final = 1 << 20
# What a kept frame costs beyond its bytes.
_FRAME_COST_BYTES: Final = 100
# Channels may interleave the frames of their messages, up to so many of the largest.
MAX_MESSAGES_ARRIVING: Final = 8

# A class id and the two octets after it.
_PUBLISH: Final = 60 << 16 | 40
_ACK: Final = 60 << 16 | 80
_BASIC_CONTENT: Final = 60 << 16
_OPEN: Final = 20 << 16 | 10
_CLOSE: Final = 20 << 16 | 40
_CLOSE_OK: Final = 20 << 16 | 41
_ACK_BYTES: Final = 13
_CONTENT_HEAD_BYTES: Final = 12


@final
class Channel:
    def __init__(self, client: Client, number: int, on_closed: Callable[[int, list[tuple[int, bytes]]], None]) -> None:
        self.deliveries = Deliveries(client, number)
        self._client = client
        self._number = number
        # Gets the frames that came after the close, which belong to the next channel of this number.
        self._on_closed = on_closed
        self._publisher = Publisher(client, number, self.deliveries.counts)
        self._commands = Commands(client, self.deliveries, self._publisher)
        self._expected = METHOD
        self._current = 0
        self._publish = b""
        self._properties = b""
        self._parts: list[bytes] = []
        self._missing_bytes = 0
        self._is_busy = False
        self._is_closing = False
        self._is_ended = False
        self._deferred: deque[tuple[int, bytes]] = deque()
        self._deferred_bytes = 0
        self._is_holding = False
        self._idle: Pending[None] | None = None

    def on_frame(self, kind: int, data: bytes, start: int, end: int) -> None:
        if self._is_busy:
            self._defer(kind, data[start:end])
            return
        try:
            if self._is_closing:
                self._while_closing(kind, data, start, end)
            elif kind != self._expected:
                raise self._unexpected()
            elif kind == METHOD:
                self._on_method(data, start, end)
            elif kind == HEADER:
                self._on_header(data, start, end)
            else:
                self._on_body(data[start:end])
        except AmqpError as error:
            self._fail(error)

    def describe(self) -> ChannelState:
        deliveries, confirms, transaction = self.deliveries, self._publisher.confirms, self._publisher.transaction
        return ChannelState(
            self._number,
            deliveries.counts,
            [each.describe(each.subscription) for each in deliveries.consumers.values() if each.subscription],
            unacked=len(deliveries.unacked),
            unconfirmed=0 if confirms is None else confirms.unanswered(),
            uncommitted=0 if transaction is None else len(transaction.publishes),
            consumer_prefetch=deliveries.consumer_prefetch,
            channel_prefetch=deliveries.channel_prefetch,
            is_confirming=confirms is not None,
            is_transactional=transaction is not None,
        )

    async def finish(self) -> None:
        """End the channel once it has done what the client asked before."""
        while self._is_busy:
            self._idle = Pending(self._client.loop)
            await self._idle
        await self.end()

    async def end(self) -> None:
        if not self._is_ended:
            self._is_ended = True
            self._is_closing = True
            await self._commands.end()

    def _on_method(self, data: bytes, start: int, end: int) -> None:
        ids = int(read_u32_be(data, start)) if end - start >= 4 else 0
        self._current = ids
        if ids == _PUBLISH and _is_whole_publish(data, start, end):
            self._publish = data[start:end]
            self._expected = HEADER
        elif ids == _ACK and end - start == _ACK_BYTES:
            taken = self.deliveries.take(int(read_u64_be(data, start + 4)), data[end - 1] & 1 != 0)
            transaction = self._publisher.transaction
            if transaction is None:
                self.deliveries.settle(taken, ACKED)
            else:
                transaction.settlements.append((taken, ACKED))
        else:
            method = self._client.dialect.decode(data[start:end])
            check_nesting(getattr(method, "arguments", None), self._client.session.config.max_table_depth)
            self._is_busy = True
            spawn(self._run(method))

    def _on_header(self, data: bytes, start: int, end: int) -> None:
        if end - start < _CONTENT_HEAD_BYTES:
            self._current = 0
            raise AmqpError(Reply.FRAME_ERROR, "a content header is too short")
        if int(read_u32_be(data, start)) != _BASIC_CONTENT:
            raise self._unexpected()
        size = int(read_u64_be(data, start + 4))
        if size > self._client.max_message_bytes:
            raise AmqpError(
                Reply.PRECONDITION_FAILED,
                f"message size {size} is larger than configured max size {self._client.max_message_bytes} "
                "(max-message-bytes)",
            )
        self._properties = data[start + _CONTENT_HEAD_BYTES : end]
        self._missing_bytes = size
        self._expected = BODY
        if size == 0:
            self._on_body(b"")

    def _on_body(self, part: bytes) -> None:
        self._missing_bytes -= len(part)
        if self._missing_bytes > 0:
            self._keep(part)
            return
        if self._missing_bytes < 0:
            raise AmqpError(Reply.UNEXPECTED_FRAME, "the content body is longer than its header says")
        if self._parts:
            part = b"".join([*self._parts, part])
            self._drop_parts()
        self._expected = METHOD
        self._publisher.publish(self._publish, self._properties, part)

    def _keep(self, part: bytes) -> None:
        client = self._client
        self._parts.append(part)
        client.arriving_bytes += len(part) + _FRAME_COST_BYTES
        if client.arriving_bytes > MAX_MESSAGES_ARRIVING * max(client.max_message_bytes, MAX_DEFERRED_BYTES):
            why = f"the unfinished messages of this connection are over {MAX_MESSAGES_ARRIVING} times max-message-bytes"
            raise AmqpError(Reply.RESOURCE_ERROR, why)

    def _drop_parts(self) -> None:
        for part in self._parts:
            self._client.arriving_bytes -= len(part) + _FRAME_COST_BYTES
        self._parts = []

    def _unexpected(self) -> AmqpError:
        if self._expected == METHOD:
            self._current = 0
            return AmqpError(Reply.UNEXPECTED_FRAME, "expected method frame, got non method frame instead")
        wanted = "header for class 60" if self._expected == HEADER else "body"
        return AmqpError(Reply.UNEXPECTED_FRAME, f"expected content {wanted}, got another frame instead")

    async def _run(self, method: Method) -> None:
        try:
            if isinstance(method, ChannelClose):
                await self.end()
                self._client.send(self._number, ChannelCloseOk())
                self._closed()
            elif isinstance(method, ChannelOpen):
                raise _second_open()
            else:
                await self._commands.run(method)
        except AmqpError as error:
            self._fail(error)
        if self._deferred:
            self._client.loop.soon(self._catch_up)
        else:
            self._is_busy = False
            self._became_idle()

    def _defer(self, kind: int, payload: bytes) -> None:
        self._deferred.append((kind, payload))
        self._deferred_bytes += _FRAME_COST_BYTES + len(payload)
        if self._deferred_bytes > MAX_DEFERRED_BYTES and not self._is_holding:
            self._is_holding = True
            self._client.hold()

    def _catch_up(self) -> None:
        self._is_busy = False
        while self._deferred and not self._is_busy:
            kind, payload = self._deferred.popleft()
            self._deferred_bytes -= _FRAME_COST_BYTES + len(payload)
            self.on_frame(kind, payload, 0, len(payload))
        if not self._is_busy:
            self._became_idle()

    def _became_idle(self) -> None:
        if self._is_holding:
            self._is_holding = False
            self._client.release()
        if self._idle is not None:
            self._idle.resolve(None)

    def _fail(self, error: AmqpError) -> None:
        if error.closes_connection:
            self._client.fail(error, self._current >> 16, self._current & 0xFFFF)
        elif not self._is_closing:
            self._drop_parts()
            spawn(self.end())
            close = ChannelClose(error.code, error.text, self._current >> 16, self._current & 0xFFFF)
            self._client.send(self._number, close)

    def _while_closing(self, kind: int, data: bytes, start: int, end: int) -> None:
        ids = int(read_u32_be(data, start)) if kind == METHOD and end - start >= 4 else 0
        if ids == _CLOSE_OK:
            self._closed()
        elif ids == _CLOSE:
            self._client.send(self._number, ChannelCloseOk())
        elif ids == _OPEN:
            self._current = ids
            raise _second_open()

    def _closed(self) -> None:
        later = list(self._deferred)
        self._deferred.clear()
        self._on_closed(self._number, later)


def _is_whole_publish(data: bytes, start: int, end: int) -> bool:
    """The ids, a reserved short, two shortstrs and the flags. Anything else is left for the decoder to refuse."""
    exchange_at = start + 6
    if exchange_at >= end:
        return False
    key_at = exchange_at + 1 + data[exchange_at]
    return key_at < end and key_at + 1 + data[key_at] == end - 1


def _second_open() -> AmqpError:
    return AmqpError(Reply.CHANNEL_ERROR, "second 'channel.open' seen")
