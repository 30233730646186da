"""The queues on this member that one publish goes to."""

from __future__ import annotations

from typing import final

from qcluster.queues.credit import Credit
from qcluster.queues.queue import Queue
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import Message


@final
class Targets:
    def __init__(self, queues: list[Queue]) -> None:
        self.queues = queues
        self._has_durable = any(queue.is_durable for queue in queues)
        self._answers_later = any(queue.holder.limits.refuses or queue.intake is not None for queue in queues)

    def needs_receipt(self, message: Message) -> bool:
        """Whether the message may not be safe by the time that `enqueue` returns."""
        return self._answers_later or (self._has_durable and message.persistent)

    def enqueue(self, message: Message, receipt: Receipt | None) -> Credit | None:
        """Returns what the publisher must wait for before it sends more, if anything."""
        exhausted: Credit | None = None
        left = len(self.queues)
        for queue in self.queues:
            left -= 1
            intake = queue.intake
            if queue.is_closed:
                continue
            queue.counts.published(1, False)
            if intake is None:
                queue.holder.enqueue(message.copy() if left else message, receipt)
            elif not intake.add(message, receipt):
                exhausted = intake
        return exhausted
