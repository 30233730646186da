"""Expires a backlog's messages and keeps it within its length limits."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final, final

from qcluster.loop.loop import Timer
from qcluster.queues.tap import Tappable
from qcluster.storage.backlog import Backlog
from qcluster.wire.message import NO_TTL, Message

NO_LIMIT: Final = -1
NEVER: Final = 1 << 60
# So many messages are dropped in one turn, and so many may be on their way to a dead-letter exchange.
MAX_DROPS: Final = 2048

# The reasons, as x-death names them.
EXPIRED: Final = "expired"
MAXLEN: Final = "maxlen"
REJECTED_REASON: Final = "rejected"
DELIVERY_LIMIT: Final = "delivery_limit"


@final
class Drops:
    """Counts the messages that some queues, or their consumers, have dropped."""

    def __init__(self) -> None:
        self.transient = 0
        self.persistent = 0
        # Those that a consumer's protocol cannot carry.
        self.unfit = 0


@final
class Limits:
    def __init__(self, queue: Tappable, backlog: Backlog) -> None:
        self.ttl_ms = NO_TTL
        self.max_count = NO_LIMIT
        self.max_bytes = NO_LIMIT
        # Whether a full queue refuses new messages, or drops old ones.
        self.refuses = False
        self.dead_letters_refused = False
        # Takes a message, the reason and whether it is in the backlog. It calls `buried` for those that are.
        self.dead_letter: Callable[[Message, str, bool], object] | None = None
        # False only while no message here can have a time to live.
        self.may_expire = backlog.has_stored_ttl
        # With this, transient messages may fill only half of the queue, so that they do not push out the others.
        self.drops: Drops | None = None
        self._queue = queue
        self._backlog = backlog
        self.dying = 0
        self._drops_left = MAX_DROPS
        # How far a handover has taken the backlog past the limits.
        self._spare_count = 0
        self._spare_bytes = 0
        self._timer: Timer | None = None

    def deadline_ms(self, message: Message) -> int:
        ttl_ms = self.ttl_ms
        if message.ttl_ms != NO_TTL and (ttl_ms == NO_TTL or message.ttl_ms < ttl_ms):
            ttl_ms = message.ttl_ms
        return NEVER if ttl_ms == NO_TTL else message.arrived_ms + ttl_ms

    def would_overflow(self, message: Message, more_count: int = 0, more_bytes: int = 0) -> bool:
        backlog = self._backlog
        return (self.max_count != NO_LIMIT and backlog.count + more_count >= self.max_count) or (
            self.max_bytes != NO_LIMIT and backlog.body_bytes + more_bytes + len(message.body) > self.max_bytes
        )

    def is_half_full(self) -> bool:
        backlog = self._backlog
        return 0 <= self.max_count <= 2 * backlog.count or 0 <= self.max_bytes <= 2 * backlog.body_bytes

    def shed(self, message: Message, drops: Drops) -> None:
        drops.transient += 1
        if self._queue.tap is not None:
            self._queue.tap.dropped(message, MAXLEN, False)

    def refuse(self, message: Message) -> None:
        if self.dead_letters_refused and self.dead_letter is not None:
            self.dead_letter(message, MAXLEN, False)

    def exempt(self, message: Message) -> None:
        self._spare_count += 1
        self._spare_bytes += len(message.body)

    def can_drop(self) -> bool:
        if self._drops_left <= 0:
            self.wake_at(self._queue.loop.wall_ms)
        return self._drops_left > 0 and self.dying < MAX_DROPS

    def drop(self, message: Message, reason: str) -> None:
        """Dead-letter a message that was taken from the backlog, or else forget it."""
        self._drops_left -= 1
        if self._queue.tap is not None:
            self._queue.tap.dropped(message, reason, self.dead_letter is not None)
        if self.dead_letter is None:
            self._backlog.settle(message)
        else:
            self.dying += 1
            self.dead_letter(message, reason, True)

    def buried(self, message: Message, generation: int) -> None:
        if generation == self._backlog.generation:
            self._backlog.settle(message)
        self.dying -= 1
        self._queue.schedule()

    def enforce(self, now_ms: int) -> bool:
        """Drop what is due at `now_ms`. Returns False if that needs more turns, which it has arranged."""
        return (not self.may_expire or self._expire(now_ms)) and self._trim()

    def wake_at(self, when_ms: int) -> None:
        loop = self._queue.loop
        delay_s = max(when_ms - loop.wall_ms, 0) / 1000
        if self._timer is None or self._timer.when > loop.now + delay_s + 0.001:
            self.close()
            self._timer = loop.call_later(delay_s, self._wake)

    def close(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

    def _wake(self) -> None:
        self._timer = None
        self._drops_left = MAX_DROPS
        self._queue.schedule()

    def _expire(self, now_ms: int) -> bool:
        backlog = self._backlog
        for level in range(backlog.levels):
            while backlog.level_count(level):
                head = backlog.peek_level(level)
                if head is None:
                    return False
                deadline_ms = self.deadline_ms(head)
                if deadline_ms > now_ms:
                    if deadline_ms != NEVER:
                        self.wake_at(deadline_ms + 1)
                    break
                if not self.can_drop():
                    return False
                backlog.take_level(level)
                self.drop(head, EXPIRED)
        return True

    def _trim(self) -> bool:
        backlog = self._backlog
        if self.refuses or (self.max_count == NO_LIMIT and self.max_bytes == NO_LIMIT):
            return True
        self._spare_count = max(0, min(self._spare_count, backlog.count - self.max_count))
        self._spare_bytes = max(0, min(self._spare_bytes, backlog.body_bytes - self.max_bytes))
        while (self.max_count != NO_LIMIT and backlog.count > self.max_count + self._spare_count) or (
            self.max_bytes != NO_LIMIT and backlog.body_bytes > self.max_bytes + self._spare_bytes
        ):
            message = backlog.take() if self.can_drop() else None
            if message is None:
                return False
            if self.drops is not None and message.persistent:
                self.drops.persistent += 1
            elif self.drops is not None:
                self.drops.transient += 1
            self.drop(message, MAXLEN)
        return True
