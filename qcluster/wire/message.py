"""A message, and the record that carries it between members and onto disk."""

from __future__ import annotations

from typing import Final, final

from librt.strings import (
    BytesWriter,
    read_i64_be,
    read_u16_be,
    read_u32_be,
    write_i64_be,
    write_u16_be,
    write_u32_be,
)

from qcluster.wire.errors import AmqpError, Reply

NO_TTL: Final = -1
RECORD_HEAD_BYTES: Final = 36
# Records as HTTP serves them. The version changes with their layout.
RECORDS_MEDIA_TYPE: Final = "application/vnd.qcluster.records; version=1"

PERSISTENT_FLAG: Final = 1
_REDELIVERED: Final = 2
# The properties are preceded by a table of notes, which counts in their length.
NOTES_FLAG: Final = 4
_MAY_BE_COPY: Final = 8


@final
class Message:
    """One queue's copy of a message. Its content stays the bytes that the publisher sent."""

    def __init__(
        self, address: bytes, properties: bytes, body: bytes, persistent: bool, priority: int, ttl_ms: int
    ) -> None:
        # The exchange and the routing key, as two encoded shortstrs.
        self.address = address
        self.properties = properties
        self.body = body
        self.persistent = persistent
        self.priority = priority
        self.ttl_ms = ttl_ms
        # An encoded table that only the broker reads, or nothing.
        self.notes = b""
        # The holder sets these: its order in the queue, and the time that it took the message.
        self.seq = 0
        self.arrived_ms = 0
        self.redelivered = False
        # It may have been dead-lettered before, or be waiting elsewhere too, so its dead letter may be a repeat.
        self.may_be_copy = False

    def flag_as_copy(self) -> None:
        self.redelivered = True
        self.may_be_copy = True

    def copy(self) -> Message:
        twin = Message(self.address, self.properties, self.body, self.persistent, self.priority, self.ttl_ms)
        twin.notes = self.notes
        twin.arrived_ms = self.arrived_ms
        twin.redelivered = self.redelivered
        twin.may_be_copy = self.may_be_copy
        return twin

    def size(self) -> int:
        """The length of its record."""
        return RECORD_HEAD_BYTES + len(self.address) + len(self.notes) + len(self.properties) + len(self.body)


def write_record(out: BytesWriter, message: Message) -> None:
    write_i64_be(out, message.seq)
    write_i64_be(out, message.arrived_ms)
    write_i64_be(out, message.ttl_ms)
    flags = (PERSISTENT_FLAG if message.persistent else 0) | (_REDELIVERED if message.redelivered else 0)
    out.append(flags | (NOTES_FLAG if message.notes else 0) | (_MAY_BE_COPY if message.may_be_copy else 0))
    out.append(message.priority)
    write_u16_be(out, len(message.address))
    write_u32_be(out, len(message.notes) + len(message.properties))
    write_u32_be(out, len(message.body))
    out.write(message.address)
    out.write(message.notes)
    out.write(message.properties)
    out.write(message.body)


def pack_messages(messages: list[Message]) -> bytes:
    out = BytesWriter()
    for message in messages:
        write_record(out, message)
    return out.getvalue()


def unpack_messages(data: bytes) -> list[Message]:
    messages: list[Message] = []
    at = 0
    while at < len(data):
        address_at = at + RECORD_HEAD_BYTES
        if address_at > len(data):
            raise _cut_short()
        properties_at = address_at + int(read_u16_be(data, at + 26))
        body_at = properties_at + int(read_u32_be(data, at + 28))
        end = body_at + int(read_u32_be(data, at + 32))
        if end > len(data):
            raise _cut_short()
        flags = data[at + 24]
        message = Message(
            data[address_at:properties_at],
            data[properties_at:body_at],
            data[body_at:end],
            flags & PERSISTENT_FLAG != 0,
            data[at + 25],
            int(read_i64_be(data, at + 16)),
        )
        message.seq = int(read_i64_be(data, at))
        message.arrived_ms = int(read_i64_be(data, at + 8))
        message.redelivered = flags & _REDELIVERED != 0
        message.may_be_copy = flags & _MAY_BE_COPY != 0
        if flags & NOTES_FLAG:
            _split_notes(message)
        messages.append(message)
        at = end
    return messages


def record_starts(data: bytes) -> bytes:
    """Where each record starts, as big-endian 64-bit numbers."""
    out = BytesWriter()
    at = 0
    while at + RECORD_HEAD_BYTES <= len(data):
        write_i64_be(out, at)
        lengths = int(read_u16_be(data, at + 26)) + int(read_u32_be(data, at + 28)) + int(read_u32_be(data, at + 32))
        at += RECORD_HEAD_BYTES + lengths
    if at != len(data):
        raise _cut_short()
    return out.getvalue()


def are_whole_records(data: bytes) -> bool:
    """Whether `unpack_messages` would take them."""
    at = 0
    while at + RECORD_HEAD_BYTES <= len(data):
        properties_at = at + RECORD_HEAD_BYTES + int(read_u16_be(data, at + 26))
        body_at = properties_at + int(read_u32_be(data, at + 28))
        if body_at > len(data):
            return False
        notes_at = properties_at + 4
        if data[at + 24] & NOTES_FLAG and (
            notes_at > body_at or notes_at + int(read_u32_be(data, properties_at)) > body_at
        ):
            return False
        at = body_at + int(read_u32_be(data, at + 32))
    return at == len(data)


def _split_notes(message: Message) -> None:
    both = message.properties
    if len(both) < 4 or 4 + int(read_u32_be(both, 0)) > len(both):
        raise _cut_short()
    end = 4 + int(read_u32_be(both, 0))
    message.notes = both[:end]
    message.properties = both[end:]


def _cut_short() -> AmqpError:
    return AmqpError(Reply.FRAME_ERROR, "a message record is cut short")
