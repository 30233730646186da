"""The messages of one queue that wait on one member, in order."""

from __future__ import annotations

from collections import deque
from typing import final

from qcluster.wire.message import Message


@final
class Backlog:
    def __init__(self) -> None:
        self.count = 0
        self._next_seq = 1
        self._fresh: deque[Message] = deque()
        # Older than everything in `_fresh`. The oldest is last.
        self._restored: list[Message] = []

    def append(self, message: Message) -> None:
        message.seq = self._next_seq
        self._next_seq += 1
        self._fresh.append(message)
        self.count += 1

    def peek(self) -> Message | None:
        if self._restored:
            return self._restored[-1]
        return self._fresh[0] if self.count else None

    def take(self) -> Message | None:
        if not self.count:
            return None
        self.count -= 1
        return self._restored.pop() if self._restored else self._fresh.popleft()

    def restore(self, messages: list[Message]) -> None:
        """Put messages that were taken back in their places."""
        self._restored.extend(messages)
        self._restored.sort(key=_seq_of, reverse=True)
        self.count += len(messages)

    def purge(self) -> None:
        self.count = 0
        self._fresh.clear()
        self._restored.clear()


def _seq_of(message: Message) -> int:
    return message.seq
