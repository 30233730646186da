"""Frames: a type octet, a 2-byte channel, a 4-byte size, the payload and an end octet.

`frame_max` counts all of that, and 0 means no limit, as in Connection.Tune.
"""

from typing import Final, final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u16_be, write_u32_be, write_u64_be

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method

METHOD: Final = 1
HEADER: Final = 2
BODY: Final = 3
HEARTBEAT: Final = 8

FRAME_END: Final = 0xCE
FRAME_OVERHEAD: Final = 8
PROTOCOL_HEADER: Final = b"AMQP\x00\x00\x09\x01"
HEARTBEAT_FRAME: Final = b"\x08\x00\x00\x00\x00\x00\x00\xce"

_HEAD_BYTES: Final = 7
# When this much follows a frame that began in an earlier read, the frame is put together alone and the rest stays put.
_WORTH_LEAVING_BYTES: Final = 32 << 10

# A class id with the two octets after it: a method id, or a content header's unused weight.
_BASIC_CONTENT: Final = 60 << 16
_BASIC_DELIVER: Final = 60 << 16 | 60
_BASIC_ACK: Final = 60 << 16 | 80
_BASIC_NACK: Final = 60 << 16 | 120


@final
class FrameReader:
    """Finds frames in a stream without copying them out.

    After advance() returns True, and until it or take_rest() is next called, the frame is `kind`,
    `channel` and the payload `data[start:end]`.
    """

    def __init__(self, frame_max: int) -> None:
        self.frame_max = frame_max
        self.kind = 0
        self.channel = 0
        self.data = b""
        self.start = 0
        self.end = 0
        self._next = 0
        # Reads wait here until they complete a frame, so that a big one is not copied once per read.
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0
        # How much of the first waiting read has gone into `data` already.
        self._taken = 0

    def feed(self, data: bytes) -> None:
        if data:
            self._waiting.append(data)
            self._waiting_bytes += len(data)

    def advance(self) -> bool:
        """Move to the next frame, or return False if it has not all arrived."""
        if len(self.data) - self._next < _HEAD_BYTES and not self._gather(_HEAD_BYTES):
            return False
        data = self.data
        at = self._next
        kind = data[at]
        size = int(read_u32_be(data, at + 3)) + FRAME_OVERHEAD
        if kind not in (METHOD, HEADER, BODY, HEARTBEAT):
            raise AmqpError(Reply.FRAME_ERROR, f"unknown frame type {kind}")
        if size > self.frame_max and self.frame_max != 0:
            raise AmqpError(Reply.FRAME_ERROR, f"a frame of {size} bytes is over the frame_max of {self.frame_max}")
        if len(data) - at < size:
            if not self._gather(size):
                return False
            data = self.data
            at = self._next
        end = at + size - 1
        if data[end] != FRAME_END:
            raise AmqpError(Reply.FRAME_ERROR, f"a frame of type {kind} ends with octet {data[end]}, not {FRAME_END}")
        self.kind = kind
        self.channel = int(read_u16_be(data, at + 1))
        self.start = at + _HEAD_BYTES
        self.end = end
        self._next = end + 1
        return True

    def payload(self) -> bytes:
        return self.data[self.start : self.end]

    def buffered(self) -> int:
        """How many bytes were fed and have not been passed by advance()."""
        return len(self.data) - self._next + self._waiting_bytes

    def take_rest(self) -> bytes:
        """Remove and return the bytes that buffered() counts."""
        if self._taken:
            self._waiting[0] = self._waiting[0][self._taken :]
            self._taken = 0
        if self._next < len(self.data):
            self._waiting.insert(0, self.data[self._next :])
        rest = b"".join(self._waiting)
        self._waiting.clear()
        self._waiting_bytes = 0
        self._forget_data()
        return rest

    def _gather(self, size: int) -> bool:
        """Make `data` hold the next `size` bytes from `_next`, if that many have arrived."""
        spare = self.buffered() - size
        is_used_up = self._next == len(self.data)
        if spare < 0:
            if is_used_up:
                self._forget_data()  # An idle connection should not pin its last read.
            return False
        if is_used_up and len(self._waiting) == 1:
            self.data = self._waiting.pop()
            self._next = self._taken
            self._waiting_bytes = self._taken = 0
        elif _WORTH_LEAVING_BYTES <= spare <= len(self._waiting[-1]):
            self._join_all_but(spare)
        else:
            self.data = self.take_rest()
        return True

    def _join_all_but(self, spare: int) -> None:
        """Leave the end of the last read waiting, uncopied."""
        last = self._waiting[-1]
        parts = [memoryview(read) for read in self._waiting]
        parts[-1] = parts[-1][: len(last) - spare]
        parts[0] = parts[0][self._taken :]
        self.data = b"".join([memoryview(self.data)[self._next :], *parts])
        self._next = 0
        self._waiting = [last]
        self._waiting_bytes = spare
        self._taken = len(last) - spare

    def _forget_data(self) -> None:
        self.data = b""
        self.start = 0
        self.end = 0
        self._next = 0


def write_head(out: BytesWriter, kind: int, channel: int, size: int) -> None:
    out.append(kind)
    write_u16_be(out, channel)
    write_u32_be(out, size)


def write_frame(out: BytesWriter, kind: int, channel: int, payload: bytes) -> None:
    write_head(out, kind, channel, len(payload))
    out.write(payload)
    out.append(FRAME_END)


def method_frame(channel: int, method: Method) -> bytes:
    out = BytesWriter()
    write_frame(out, METHOD, channel, method.encode())
    return out.getvalue()


def write_content_header(out: BytesWriter, channel: int, properties: bytes, body_size: int) -> None:
    """`properties` is the flag word and the property list."""
    write_head(out, HEADER, channel, 12 + len(properties))
    write_u32_be(out, _BASIC_CONTENT)
    write_u64_be(out, body_size)
    out.write(properties)
    out.append(FRAME_END)


def write_content(out: BytesWriter, channel: int, properties: bytes, body: bytes, frame_max: int) -> None:
    """Write a message's header frame and body frames."""
    size = len(body)
    write_content_header(out, channel, properties, size)
    if size == 0:
        return
    room = frame_max - FRAME_OVERHEAD
    if size <= room or frame_max == 0:
        write_frame(out, BODY, channel, body)
        return
    if room <= 0:
        raise AmqpError(Reply.NOT_ALLOWED, f"a frame_max of {frame_max} leaves no room for a body")
    at = 0
    while at < size:
        write_frame(out, BODY, channel, body[at : at + room])
        at += room


def write_deliver(
    out: BytesWriter, channel: int, consumer_tag: bytes, delivery_tag: int, redelivered: bool, address: bytes
) -> None:
    """Write a Basic.Deliver frame from encoded shortstrs: the tag, and in `address` the exchange and routing key."""
    write_head(out, METHOD, channel, 13 + len(consumer_tag) + len(address))
    write_u32_be(out, _BASIC_DELIVER)
    out.write(consumer_tag)
    write_u64_be(out, delivery_tag)
    out.append(1 if redelivered else 0)
    out.write(address)
    out.append(FRAME_END)


def write_confirm(out: BytesWriter, channel: int, tag: int, multiple: bool, is_ack: bool) -> None:
    """Write a Basic.Ack frame, or a Basic.Nack one without `requeue`."""
    write_head(out, METHOD, channel, 13)
    write_u32_be(out, _BASIC_ACK if is_ack else _BASIC_NACK)
    write_u64_be(out, tag)
    out.append(1 if multiple else 0)
    out.append(FRAME_END)
