"""The messages of one queue that wait on one member, in order."""

from __future__ import annotations

from collections import deque
from typing import final

from qcluster.storage.receipt import Receipt
from qcluster.wire.message import Message


@final
class Backlog:
    def __init__(self, levels: int) -> None:
        self.count = 0
        self.body_bytes = 0
        self.levels = levels
        self._waiting: list[deque[Message]] = [deque() for _ in range(levels)]
        self._next = [level << 48 | 1 for level in range(levels)]
        self._is_deleted = False

    def append(self, message: Message, receipt: Receipt | None) -> None:
        level = min(message.priority, self.levels - 1)
        message.seq = self._next[level]
        self._next[level] += 1
        self._waiting[level].append(message)
        self.count += 1
        self.body_bytes += len(message.body)

    def peek(self) -> Message | None:
        return self.peek_level(self._top())

    def take(self) -> Message | None:
        return self.take_level(self._top())

    def peek_level(self, level: int) -> Message | None:
        return self._waiting[level][0] if self._waiting[level] else None

    def take_level(self, level: int) -> Message | None:
        if not self._waiting[level]:
            return None
        message = self._waiting[level].popleft()
        self.count -= 1
        self.body_bytes -= len(message.body)
        return message

    def level_count(self, level: int) -> int:
        return len(self._waiting[level])

    def restore(self, messages: list[Message]) -> None:
        if self._is_deleted:
            return
        for message in messages:
            self._waiting[message.seq >> 48].append(message)
            self.count += 1
            self.body_bytes += len(message.body)
        self._waiting = [deque(sorted(waiting, key=lambda message: message.seq)) for waiting in self._waiting]

    def settle(self, message: Message) -> None:
        pass

    def purge(self) -> None:
        self.count = 0
        self.body_bytes = 0
        for waiting in self._waiting:
            waiting.clear()

    def delete(self) -> None:
        self.purge()
        self._is_deleted = True

    def set_durable(self, durable: bool) -> None:
        pass

    def _top(self) -> int:
        level = self.levels - 1
        while level and not self._waiting[level]:
            level -= 1
        return level
