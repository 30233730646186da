"""One member's consumers of one queue, and whose turn it is."""

from __future__ import annotations

from collections import deque
from typing import Final, final

from mypy_extensions import mypyc_attr

from qcluster.queues.inbox import MAX_GRANT_MESSAGES, Inbox
from qcluster.wire.message import Message

# Ranks are consumer priorities shifted to be unsigned.
DEFAULT_RANK: Final = 1 << 31


def rank_of(priority: int) -> int:
    return max(0, min(DEFAULT_RANK + priority, 2 * DEFAULT_RANK - 1))


@mypyc_attr(allow_interpreted_subclasses=True)
class Consumer:
    """What a front end gives the queue engine."""

    def __init__(self) -> None:
        self.rank = DEFAULT_RANK
        self.has_prefetch = False
        # Kept by the rotation.
        self.is_started = False
        self.is_in_line = False

    def room(self) -> int:
        """How many messages it can take now. When that rises from 0, its front end calls `Feeder.wake`."""
        raise NotImplementedError

    def deliver(self, inbox: Inbox, message: Message) -> None:
        """Take a message, and in time pass its `seq` to `inbox.settle`, exactly once."""
        raise NotImplementedError

    def cancelled(self) -> None:
        """The queue is gone."""
        raise NotImplementedError


@final
class Tier:
    """The consumers of one priority."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.size = 0
        # Those that may have room, next turn first. One that is found full leaves until it is woken.
        self.line: deque[Consumer] = deque()
        # Their room counts, but they get nothing until their client knows that they exist.
        self.starting: list[Consumer] = []

    def room(self) -> int:
        total = 0
        for consumer in self.starting:
            total += consumer.room()
        for consumer in self.line:
            total += consumer.room()
            if total >= MAX_GRANT_MESSAGES:
                break
        return min(total, MAX_GRANT_MESSAGES)


@final
class Rotation:
    def __init__(self) -> None:
        self.size = 0
        # Highest rank first.
        self.tiers: list[Tier] = []

    def add(self, consumer: Consumer) -> None:
        tier = self._tier(consumer.rank)
        tier.size += 1
        tier.starting.append(consumer)
        self.size += 1

    def start(self, consumer: Consumer) -> None:
        self._tier(consumer.rank).starting.remove(consumer)
        consumer.is_started = True
        self.wake(consumer)

    def remove(self, consumer: Consumer) -> None:
        tier = self._tier(consumer.rank)
        if not consumer.is_started:
            tier.starting.remove(consumer)
        elif consumer.is_in_line:
            tier.line.remove(consumer)
        consumer.is_started = False
        consumer.is_in_line = False
        self.size -= 1
        tier.size -= 1
        if tier.size == 0:
            self.tiers.remove(tier)

    def wake(self, consumer: Consumer) -> None:
        if consumer.is_started and not consumer.is_in_line:
            consumer.is_in_line = True
            self._tier(consumer.rank).line.append(consumer)

    def next_with_room(self) -> Consumer | None:
        for tier in self.tiers:
            line = tier.line
            while line:
                consumer: Consumer = line.popleft()
                if consumer.room() > 0:
                    line.append(consumer)
                    return consumer
                consumer.is_in_line = False
        return None

    def _tier(self, rank: int) -> Tier:
        at = 0
        for tier in self.tiers:
            if tier.rank == rank:
                return tier
            if tier.rank > rank:
                at += 1
        tier = Tier(rank)
        self.tiers.insert(at, tier)
        return tier
