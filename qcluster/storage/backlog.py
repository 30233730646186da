"""The messages of one queue that wait on one member, by priority and then in order."""

from __future__ import annotations

from typing import final

from qcluster.loop.loop import Batcher
from qcluster.storage.line import INDEX_SHIFT, SEQ_MASK, Line, Totals
from qcluster.storage.proposals import Proposals
from qcluster.storage.receipt import Receipt
from qcluster.storage.shelf import Shelf
from qcluster.wire.message import Message


@final
class Backlog:
    """A taken message stays stored until it is settled or restored.

    While the next message is being read, `peek` and `take` give None, and the owner is scheduled once it is there.
    """

    def __init__(self, shelves: list[Shelf], priorities: int, is_durable: bool, owner: Batcher) -> None:
        """`shelves` rise in priority. The first of each level takes new messages, and any other only drains."""
        self.levels = len(shelves)
        self.has_stored_ttl = any(extent.has_ttl for shelf in shelves for extent in shelf.stored + shelf.fresh)
        self._totals = Totals()
        self._lines = [Line(shelf, index, self._totals, owner) for index, shelf in enumerate(shelves)]
        self._by_priority: list[Line] = []
        for line in self._lines:
            for extent in line.shelf.stored + line.shelf.fresh:
                line.extend(extent.first, extent.count, extent.body_bytes)
            if line.shelf.level == len(self._by_priority) < priorities:
                self._by_priority.append(line)
        # Rises whenever messages that were taken stop being this backlog's.
        self.generation = 0
        self._owner = owner
        self._proposals: Proposals | None = None
        self._is_durable = is_durable
        self._is_deleted = False

    @property
    def count(self) -> int:
        return self._totals.count

    @property
    def body_bytes(self) -> int:
        return self._totals.body_bytes

    def append(self, message: Message, receipt: Receipt | None) -> None:
        """A persistent message in a durable queue holds its receipt until it is synced."""
        is_durable = self._is_durable and message.persistent
        line = self._by_priority[min(message.priority, len(self._by_priority) - 1)]
        line.append(message, is_durable)
        if is_durable and receipt is not None:
            receipt.hold()
            line.shelf.journal.receipts.append(receipt)

    def mount(self, shelf: Shelf, body_bytes: int, proposals: Proposals) -> Line:
        """Serve a replica's messages, while this member leads its group. New ones come through `Line.extend`."""
        line = Line(shelf, 0, self._totals, self._owner)
        for first, end in shelf.settled().missing(0, shelf.next):
            line.extend(first, end - first, 0)
        line.extend(shelf.next, 0, body_bytes)
        self._lines = [line]
        self.levels = 1
        self._proposals = proposals
        return line

    def unmount(self) -> None:
        for line in self._lines:
            line.close()
        self._lines = []
        self.levels = 0
        self.generation += 1

    def peek(self) -> Message | None:
        return self._top().peek() if self.levels else None

    def take(self) -> Message | None:
        return self._top().take() if self.levels else None

    def peek_level(self, level: int) -> Message | None:
        return self._lines[level].peek()

    def take_level(self, level: int) -> Message | None:
        return self._lines[level].take()

    def level_count(self, level: int) -> int:
        return self._lines[level].count

    def restore(self, messages: list[Message]) -> None:
        if self._is_deleted:
            return
        by_line: dict[int, list[Message]] = {}
        for message in messages:
            by_line.setdefault(message.seq >> INDEX_SHIFT, []).append(message)
        for index, own in by_line.items():
            self._lines[index].restore(own)

    def settle(self, message: Message) -> None:
        if self._proposals is not None:
            self._proposals.add(message.seq, message.seq + 1, len(message.body))
        elif not self._is_deleted:
            self._lines[message.seq >> INDEX_SHIFT].shelf.settle(message.seq & SEQ_MASK)

    def purge(self) -> None:
        body_bytes = self.body_bytes
        for line in self._lines:
            for first, end in line.empty().runs():
                if self._proposals is None:
                    line.shelf.settle_range(first, end)
                else:
                    self._proposals.add(first, end, body_bytes)
                    body_bytes = 0

    def delete(self) -> None:
        self._is_deleted = True
        if self._proposals is None:
            for line in self._lines:
                line.shelf.delete()
        self.unmount()

    def set_durable(self, is_durable: bool) -> None:
        """For messages from now on."""
        self._is_durable = is_durable

    def _top(self) -> Line:
        level = self.levels - 1
        while level and not self._lines[level].count:
            level -= 1
        return self._lines[level]
