"""A holder's view of one member that has consumers."""

from __future__ import annotations

from itertools import islice

from qcluster.wire.message import Message


class Outlet:
    """Counts are totals since the outlet was made, so a grant that crosses a deal is still right."""

    def __init__(self) -> None:
        self.unsettled: dict[int, Message] = {}
        # Dealt in this turn, and not sent yet.
        self.batch: list[Message] = []
        self.dealt_count = 0
        self.dealt_bytes = 0
        self.taken_count = 0
        self.count_limit = 0
        self.byte_limit = 0
        # How many consumers have room there, and their priority.
        self.consumers = 0
        self.rank = 0
        self.is_stuck = False
        # When the first message in its stuck inbox expires. 0 until that is worked out.
        self.stuck_deadline_ms = 0
        self.is_recalling = False

    def granted(self, taken: int, count_limit: int, byte_limit: int, consumers: int, rank: int, stuck: bool) -> None:
        self.taken_count = taken
        self.count_limit = count_limit
        self.byte_limit = byte_limit
        self.consumers = consumers
        self.rank = rank
        self.is_stuck = stuck
        self.stuck_deadline_ms = 0

    def inbox_returned(self) -> None:
        self.is_recalling = False
        self.is_stuck = False
        self.taken_count = self.dealt_count
        self.count_limit = 0

    def reset(self) -> None:
        """Start the counts again, as the inbox does when a queue has a new leader."""
        self.dealt_count = self.dealt_bytes = 0
        self.is_recalling = False
        self.granted(0, 0, 0, 0, 0, False)

    def untaken(self) -> list[Message]:
        """The messages that were dealt last, as many as may still be in the inbox."""
        return list(islice(reversed(self.unsettled.values()), self.dealt_count - self.taken_count))

    def has_credit(self) -> bool:
        # During a recall, a newer message could overtake those that are coming back.
        return self.dealt_count < self.count_limit and self.dealt_bytes < self.byte_limit and not self.is_recalling

    def may_have_inbox(self) -> bool:
        return self.dealt_count > self.taken_count and len(self.unsettled) > 0

    def put(self, message: Message) -> None:
        self.unsettled[message.seq] = message
        self.batch.append(message)
        self.dealt_count += 1
        self.dealt_bytes += message.size()

    def send(self, messages: list[Message]) -> None:
        raise NotImplementedError

    def send_recall(self) -> None:
        raise NotImplementedError
