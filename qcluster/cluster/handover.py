"""Moves a queue's waiting messages to the member where they belong."""

from __future__ import annotations

from typing import Final, final

from qcluster.cluster.relay import Proxy
from qcluster.queues.queue import Queue
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import Message

MAX_IN_FLIGHT: Final = 4096


@final
class Handover:
    """A message is settled here only once the other member has confirmed it."""

    def __init__(self, queue: Queue, proxy: Proxy) -> None:
        self.proxy = proxy
        self._queue = queue
        self._holder = queue.holder

    def advance(self) -> None:
        backlog = self._holder.backlog
        has_credit = self.proxy.sender.is_open
        while backlog.count and has_credit and self._holder.handing_over < MAX_IN_FLIGHT:
            if self._holder.handing_over and not self.proxy.has_credit():
                return
            message = backlog.take()
            if message is None:
                return
            self._holder.handing_over += 1
            if self._queue.tap is not None:
                self._queue.tap.relayed([message], self._queue.tap.keeper())
            receipt = _Moved(self, message)
            has_credit = self.proxy.sender.send(self.proxy, message, receipt)
            receipt.release(True)

    def answered(self, message: Message, accepted: bool) -> None:
        self._holder.handing_over -= 1
        backlog = self._holder.backlog
        if accepted:
            backlog.settle(message)
        else:
            # It may have arrived all the same.
            message.flag_as_copy()
            backlog.restore([message])
        self._queue.schedule()


@final
class _Moved(Receipt):
    def __init__(self, handover: Handover, message: Message) -> None:
        super().__init__()
        self._handover = handover
        self._message = message

    def finished(self) -> None:
        self._handover.answered(self._message, self.accepted)
