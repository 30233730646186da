"""The waiting messages of one shelf, in order. The first of them are decoded, and the rest are read as it drains."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Final, final

from qcluster.loop.loop import Batcher
from qcluster.storage.extent import Extent
from qcluster.storage.ranges import Ranges
from qcluster.storage.shelf import Shelf
from qcluster.wire.message import Message, unpack_messages

# A message's `seq` is its number on its shelf, under the index of its line.
INDEX_SHIFT: Final = 48
SEQ_MASK: Final = (1 << INDEX_SHIFT) - 1
# What a decoded message costs beyond its bytes.
MESSAGE_OVERHEAD_BYTES: Final = 256
# One line may have this part of the memory for decoded messages.
LINE_SHARE: Final = 4
READ_AHEAD_BYTES: Final = 1 << 20
READ_AHEAD_EXTENTS: Final = 4
# With that memory used up, a line still decodes this much at a time.
MIN_DECODED_BYTES: Final = 8 << 10


@final
class Totals:
    """Of the waiting messages of one backlog."""

    def __init__(self) -> None:
        self.count = 0
        self.body_bytes = 0


@final
class Line:
    def __init__(self, shelf: Shelf, index: int, totals: Totals, owner: Batcher) -> None:
        self.shelf = shelf
        self.count = 0
        self._body_bytes = 0
        self._stock = shelf.stock
        self._tag = index << INDEX_SHIFT
        self._totals = totals
        self._owner = owner
        self._ready: deque[Message] = deque()
        self._ready_bytes = 0
        # Every waiting message below this is in `_ready`, and every later one is on the shelf.
        self._loaded_end = shelf.next
        self._is_reading = False
        self._is_closed = False

    def extend(self, first: int, count: int, body_bytes: int) -> None:
        """Take on messages that are on the shelf already."""
        self._loaded_end = min(self._loaded_end, first)
        self._count(count, body_bytes)

    def append(self, message: Message, is_durable: bool) -> None:
        shelf = self.shelf
        seq = message.seq = shelf.next
        shelf.next = seq + 1
        is_kept = self._loaded_end == seq and self._has_room()
        if is_durable or not is_kept:
            shelf.write(message, is_durable)
        if is_kept:
            message.seq = seq | self._tag
            self._loaded_end = seq + 1
            self._ready.append(message)
            self._charge(_cost(message))
        self._count(1, len(message.body))

    def peek(self) -> Message | None:
        if not self._ready:
            self._load(1)
        return self._ready[0] if self._ready else None

    def take(self) -> Message | None:
        if self._loaded_end < self.shelf.next and self._ready_bytes < READ_AHEAD_BYTES and not self._is_reading:
            self._load(READ_AHEAD_EXTENTS if self._has_room() else 1)
        if not self._ready:
            return None
        message: Message = self._ready.popleft()
        self._charge(-_cost(message))
        self._count(-1, -len(message.body))
        seen_end = (message.seq & SEQ_MASK) + 1
        if seen_end > self.shelf.seen_end:
            self.shelf.seen_end = seen_end
        return message

    def restore(self, messages: list[Message]) -> None:
        """Put taken messages back in their places."""
        last = 0
        for message in messages:
            last = max(last, message.seq)
            self._charge(_cost(message))
            self._count(1, len(message.body))
        while self._ready and self._ready[0].seq < last:
            messages.append(self._ready.popleft())
        messages.sort(key=_seq_of, reverse=True)
        self._ready.extendleft(messages)

    def empty(self) -> Ranges:
        """Returns the numbers that were waiting, to be settled."""
        waiting = Ranges()
        for message in self._ready:
            waiting.add(message.seq & SEQ_MASK, (message.seq & SEQ_MASK) + 1)
        waiting.add(self._loaded_end, self.shelf.next)
        self._loaded_end = self.shelf.next
        self._ready.clear()
        self._charge(-self._ready_bytes)
        self._count(-self.count, -self._body_bytes)
        return waiting

    def close(self) -> None:
        self._is_closed = True
        self.empty()

    def _has_room(self) -> bool:
        stock = self._stock
        return self._ready_bytes < MIN_DECODED_BYTES or (
            stock.decoded_bytes < stock.decoded_limit and self._ready_bytes * LINE_SHARE < stock.decoded_limit
        )

    def _charge(self, cost: int) -> None:
        self._ready_bytes += cost
        self._stock.decoded_bytes += cost

    def _count(self, count: int, body_bytes: int) -> None:
        self.count += count
        self._body_bytes += body_bytes
        self._totals.count += count
        self._totals.body_bytes += body_bytes

    def _load(self, limit: int) -> None:
        while self._loaded_end < self.shelf.next and not self._is_reading and self._has_room():
            extents = self.shelf.extents_from(self._loaded_end, limit)
            if not extents:
                self._skip_to(self.shelf.next)
                self._recount()
            elif extents[0].data is not None:
                self._decode(extents[0], extents[0].data)
                if self._ready:
                    return
            else:
                read = self._stock.read
                assert read is not None
                self._is_reading = True
                extents = [extent for extent in extents if extent.data is None]
                read(self.shelf, extents, partial(self._loaded, extents))

    def _loaded(self, extents: list[Extent], payloads: list[bytes | None]) -> None:
        self._is_reading = False
        for extent, payload in zip(extents, payloads, strict=True):
            if self._loaded_end < extent.end and self._has_room() and not self._is_closed:
                self._decode(extent, payload)
        self._owner.schedule()

    def _decode(self, extent: Extent, payload: bytes | None) -> None:
        shelf = self.shelf
        runs = shelf.settled().missing(max(self._loaded_end, extent.first), extent.end)
        run = 0
        for message in unpack_messages(payload or b""):
            seq = message.seq
            while run < len(runs) and runs[run][1] <= seq:
                run += 1
            if run == len(runs) or seq < runs[run][0] or (seq < shelf.recovered_end and not message.persistent):
                continue
            if not self._has_room():
                return
            if seq > self._loaded_end:
                self._skip_to(seq)
            self._loaded_end = seq + 1
            message.seq = seq | self._tag
            if seq < shelf.seen_end:
                message.flag_as_copy()
            self._ready.append(message)
            self._charge(_cost(message))
        self._skip_to(extent.end)
        if payload is None:
            self._count(-max(0, min(extent.count, self.count - len(self._ready) - 1)), 0)
        self._recount()

    def _skip_to(self, seq: int) -> None:
        """Nothing is stored under these numbers: they were settled, transient before a restart, or damaged."""
        self.shelf.settle_range(self._loaded_end, seq)
        self._loaded_end = seq

    def _recount(self) -> None:
        """Damage leaves the counts too high, until everything that is left has been decoded."""
        if self._loaded_end == self.shelf.next and self.count != len(self._ready):
            body_bytes = sum(len(message.body) for message in self._ready)
            self._count(len(self._ready) - self.count, body_bytes - self._body_bytes)
            self._owner.schedule()


def _cost(message: Message) -> int:
    return len(message.body) + len(message.properties) + MESSAGE_OVERHEAD_BYTES


def _seq_of(message: Message) -> int:
    return message.seq
