"""One consumer's place in a stream: a feeder with an inbox of its own, filled by reading."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from qcluster.loop.loop import Loop
from qcluster.queues.feeder import Feeder
from qcluster.queues.inbox import Inbox
from qcluster.queues.settlement import Run
from qcluster.queues.tap import Tappable
from qcluster.wire.headers import with_number
from qcluster.wire.message import Message, unpack_messages

OFFSET_HEADER: Final = b"x-stream-offset"
# The next read starts while so many messages are left of the last.
READ_AHEAD_MESSAGES: Final = 256
READ_AHEAD_BYTES: Final = 128 << 10


@final
class Cursor(Tappable):
    def __init__(self, loop: Loop, read: Callable[[Cursor], object]) -> None:
        """`read` is asked for messages from `offset` on, and passes them to `receive` when there are some."""
        super().__init__(loop)
        self.offset = 0
        self.is_closed = False
        self.feeder = Feeder(self)
        self._inbox: Inbox = _StreamInbox(self)
        self.feeder.inboxes.append(self._inbox)
        self._read = read
        self._is_reading = True
        self._received_bytes = 0

    def start(self, offset: int) -> None:
        self.receive(b"", offset, offset)

    def receive(self, records: bytes, start: int, end: int) -> None:
        messages: list[Message] = []
        for message in unpack_messages(records):
            if start <= message.seq < end:
                message.properties = with_number(message.properties, OFFSET_HEADER, message.seq)
                self._received_bytes += message.size()
                messages.append(message)
        self.offset = end
        self._is_reading = False
        self.feeder.receive(self._inbox, messages)
        self.schedule()

    def flush(self) -> None:
        if self.is_closed:
            return
        self.feeder.feed()
        inbox = self._inbox
        inbox.flush_settlements()
        is_low = inbox.waiting() < READ_AHEAD_MESSAGES and self._received_bytes - inbox.taken_bytes < READ_AHEAD_BYTES
        if is_low and not self._is_reading:
            self._is_reading = True
            self._read(self)

    def close(self) -> None:
        self.is_closed = True
        self.feeder.close()


@final
class _StreamInbox(Inbox):
    """A stream keeps its messages whatever a consumer says, so a settlement only makes room."""

    def send_settlements(self, runs: list[Run]) -> None:
        pass
