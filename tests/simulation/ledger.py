"""Follows every message of a random run, and holds the cluster to what it promised about each."""

import attrs

from tests.simulation.client import Client, Delivery, Publish
from tests.simulation.clock import Clock, Violation
from tests.simulation.member import Member
from tests.simulation.process import MAX_WALL_SKEW_MS

# Members' clocks differ, and count whole milliseconds.
SKEW_S = (MAX_WALL_SKEW_MS + 2) / 1000


@attrs.define(eq=False)
class Entry:
    number: int
    publish: Publish
    publisher: Client
    # The member that took the publish.
    taker: Member
    at: float
    is_persistent: bool
    # The queues that owe it to a consumer, once it is confirmed.
    queues: tuple[str, ...]


@attrs.frozen
class Mortality:
    """How the messages of a queue die."""

    ttl_s: float
    # The queue that gets the expired and the rejected ones, and nothing else.
    grave: str


class Ledger:
    def __init__(self, members: list[Member], clock: Clock) -> None:
        self.entries: list[Entry] = []
        self.deliveries = 0
        # The queues that never have two consumers at once.
        self.lone_queues: set[str] = set()
        self.homed_queues: set[str] = set()
        self.mortal_queues: dict[str, Mortality] = {}
        # For each private queue, the client that it lives and dies with.
        self.owners: dict[str, Client] = {}
        self._members = members
        self._clock = clock
        self._rejected: set[tuple[str, int]] = set()
        self._unflagged: set[tuple[str, int]] = set()
        self._finished: set[tuple[str, int]] = set()
        self._latest: dict[tuple[str, Client], int] = {}

    def next_body(self, size: int) -> bytes:
        return (b"%d " % len(self.entries)).ljust(size, b".")

    def published(
        self, publish: Publish, publisher: Client, taker: Member, is_persistent: bool, queues: tuple[str, ...]
    ) -> None:
        self.entries.append(Entry(len(self.entries), publish, publisher, taker, self._clock.now, is_persistent, queues))

    def delivered(self, delivery: Delivery) -> None:
        self.deliveries += 1
        entry, queue = self._entry_of(delivery), delivery.queue
        subject = f"message {entry.number}, published on {entry.taker.name},"
        if delivery.body != entry.publish.body:
            raise Violation(f"{subject} changed on its way")
        if entry.publish.is_withheld:
            raise Violation(f"{subject} came out of {queue}, though its transaction was not committed")
        source = self._source(queue)
        if entry.publish.is_returned or (entry.queues and source not in entry.queues):
            raise Violation(f"{subject} came out of {queue}, to which it was not routed")
        is_young = source != queue and delivery.at < entry.at + self.mortal_queues[source].ttl_s - SKEW_S
        if is_young and (source, entry.number) not in self._rejected:
            raise Violation(f"{subject} was dead-lettered from {source} before its time")
        if delivery.redelivered:
            return
        # Clients read at their own pace, so the flagged repeat may be seen before the first delivery.
        if (queue, entry.number) in self._unflagged:
            raise Violation(f"{subject} came out of {queue} twice without the redelivered flag")
        self._unflagged.add((queue, entry.number))
        # Order is not kept between holders.
        if queue in self.lone_queues and (queue in self.owners or not entry.taker.has_tried_to_leave):
            latest = self._latest.get((queue, entry.publisher), -1)
            if latest > entry.number:
                raise Violation(f"{subject} reached the lone consumer of {queue} after message {latest}")
            self._latest[queue, entry.publisher] = entry.number

    def got(self, delivery: Delivery, asked_at: float) -> None:
        """A get, unlike a consumer, shows that the message was still in its queue at a known time."""
        entry, mortality = self._entry_of(delivery), self.mortal_queues.get(delivery.queue)
        if mortality and entry.publish.is_confirmed and entry.publish.answered_at + mortality.ttl_s + SKEW_S < asked_at:
            raise Violation(f"message {entry.number} came out of {delivery.queue} after it had expired")

    def finished(self, deliveries: list[Delivery]) -> None:
        """A consumer has acked these."""
        self._finished.update((self._source(each.queue), self._entry_of(each).number) for each in deliveries)

    def rejected(self, deliveries: list[Delivery]) -> None:
        """For good. One that has a grave is owed until it comes out of that."""
        self._rejected.update((each.queue, self._entry_of(each).number) for each in deliveries)
        self.finished([each for each in deliveries if each.queue not in self.mortal_queues])

    def owed(self) -> dict[str, list[int]]:
        """For each queue, the confirmed messages that no consumer has finished with."""
        owed: dict[str, list[int]] = {}
        for entry in self.entries:
            if entry.publish.is_confirmed and not entry.publish.is_returned:
                for queue in entry.queues:
                    if (queue, entry.number) not in self._finished and not self._is_excused(entry, queue):
                        mortality = self.mortal_queues.get(queue)
                        owed.setdefault(mortality.grave if mortality else queue, []).append(entry.number)
        return owed

    def _is_excused(self, entry: Entry, queue: str) -> bool:
        """The only ways in which a confirmed message may be lost."""
        if queue in self.owners:
            return self.owners[queue].closed is not None
        # Every other queue that owes messages is durable.
        return any(
            (holder.lost_disk_at if entry.is_persistent else holder.lost_memory_at) >= entry.at
            for holder in self._possible_holders(entry, queue)
        )

    def _possible_holders(self, entry: Entry, queue: str) -> list[Member]:
        # A client cannot tell where a home is, or who took over from a member that left.
        return self._members if queue in self.homed_queues or entry.taker.has_tried_to_leave else [entry.taker]

    def _source(self, queue: str) -> str:
        """The queue to which the messages in this one were published."""
        return next((name for name, mortality in self.mortal_queues.items() if mortality.grave == queue), queue)

    def _entry_of(self, delivery: Delivery) -> Entry:
        return self.entries[int(delivery.body[: delivery.body.index(b" ")])]
