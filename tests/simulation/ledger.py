"""Follows every message of a random run, and holds the cluster to what it promised about each."""

import attrs

from tests.simulation.client import Client, Delivery, Publish
from tests.simulation.clock import Violation
from tests.simulation.member import Member
from tests.simulation.process import Process


@attrs.define(eq=False)
class Entry:
    number: int
    publish: Publish
    publisher: Client
    # The process that took the publish.
    taker: Process
    at: float
    is_persistent: bool
    # The queues that owe it to a consumer, once it is confirmed.
    queues: tuple[str, ...]


class Ledger:
    def __init__(self, members: list[Member]) -> None:
        self.entries: list[Entry] = []
        self.deliveries = 0
        # The queues that never have two consumers at once.
        self.lone_queues: set[str] = set()
        self.homed_queues: set[str] = set()
        # For each private queue, the client that it lives and dies with.
        self.owners: dict[str, Client] = {}
        self._members = members
        self._unflagged: set[tuple[str, int]] = set()
        self._finished: set[tuple[str, int]] = set()
        self._latest: dict[tuple[str, Client], int] = {}

    def next_body(self, size: int) -> bytes:
        return (b"%d " % len(self.entries)).ljust(size, b".")

    def published(
        self, publish: Publish, publisher: Client, taker: Process, is_persistent: bool, queues: tuple[str, ...]
    ) -> None:
        self.entries.append(Entry(len(self.entries), publish, publisher, taker, taker.clock.now, is_persistent, queues))

    def delivered(self, delivery: Delivery) -> None:
        self.deliveries += 1
        entry, queue = self._entry_of(delivery), delivery.queue
        subject = f"message {entry.number}, published on {entry.taker.host},"
        if delivery.body != entry.publish.body:
            raise Violation(f"{subject} changed on its way")
        if entry.publish.is_returned or (entry.queues and queue not in entry.queues):
            raise Violation(f"{subject} came out of {queue}, to which it was not routed")
        if delivery.redelivered:
            return
        # Clients read at their own pace, so the flagged repeat may be seen before the first delivery.
        if (queue, entry.number) in self._unflagged:
            raise Violation(f"{subject} came out of {queue} twice without the redelivered flag")
        self._unflagged.add((queue, entry.number))
        if queue in self.lone_queues:
            latest = self._latest.get((queue, entry.publisher), -1)
            if latest > entry.number:
                raise Violation(f"{subject} reached the lone consumer of {queue} after message {latest}")
            self._latest[queue, entry.publisher] = entry.number

    def finished(self, deliveries: list[Delivery]) -> None:
        """A consumer has acked these, or rejected them for good."""
        self._finished.update((delivery.queue, self._entry_of(delivery).number) for delivery in deliveries)

    def owed(self) -> dict[str, list[int]]:
        """For each queue, the confirmed messages that no consumer has finished with."""
        owed: dict[str, list[int]] = {}
        for entry in self.entries:
            if entry.publish.is_confirmed and not entry.publish.is_returned:
                for queue in entry.queues:
                    if (queue, entry.number) not in self._finished and not self._is_excused(entry, queue):
                        owed.setdefault(queue, []).append(entry.number)
        return owed

    def _is_excused(self, entry: Entry, queue: str) -> bool:
        """The only ways in which a confirmed message may be lost."""
        if queue in self.owners:
            return self.owners[queue].closed is not None
        # Messages are in memory only, so they end with the process that holds them.
        return any(not holder.is_alive for holder in self._possible_holders(entry, queue))

    def _possible_holders(self, entry: Entry, queue: str) -> list[Process]:
        if queue not in self.homed_queues:
            return [entry.taker]
        # A home can move, and a client cannot tell where it is.
        return [process for member in self._members for process in member.processes if process.ended_at >= entry.at]

    def _entry_of(self, delivery: Delivery) -> Entry:
        return self.entries[int(delivery.body[: delivery.body.index(b" ")])]
