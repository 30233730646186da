"""This member's publishes for one replicated queue, kept in numbered batches until its group has committed them."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import final

from librt.strings import BytesWriter, read_u32_be

from qcluster.loop.loop import Loop
from qcluster.queues.credit import CREDIT_BYTES, Credit
from qcluster.storage.extent import BLOCK_BYTES
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import Message, write_record


@final
class _Batch:
    def __init__(self, number: int, records: bytes, receipts: list[Receipt | None]) -> None:
        self.number = number
        self.records = records
        self.receipts = receipts


@final
class Intake(Credit):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        # By this and a batch's number, the group tells a retry from a new batch.
        self.id = loop.new_id()
        # Takes a batch's number, that of the oldest open batch, and the records. None while there is no leader.
        self._send: Callable[[int, int, bytes], object] | None = None
        self._open: deque[_Batch] = deque()
        self.is_closed = False
        self._sealed = 0
        self._owed_bytes = 0
        self._out = BytesWriter()
        self._receipts: list[Receipt | None] = []

    def add(self, message: Message, receipt: Receipt | None) -> bool:
        """Returns whether there is credit left for more."""
        if len(self._out) + message.size() > BLOCK_BYTES:
            self.flush()
        write_record(self._out, message)
        self._owed_bytes += message.size()
        if receipt is not None:
            receipt.hold()
        self._receipts.append(receipt)
        self.schedule()
        return self._owed_bytes < CREDIT_BYTES

    def has_credit(self) -> bool:
        return self._owed_bytes < CREDIT_BYTES

    def is_empty(self) -> bool:
        return self._owed_bytes == 0

    def flush(self) -> None:
        if self._receipts:
            self._sealed += 1
            batch = _Batch(self._sealed, self._out.getvalue(), self._receipts)
            self._out = BytesWriter()
            self._receipts = []
            self._open.append(batch)
            self._offer(batch)

    def attach(self, send: Callable[[int, int, bytes], object] | None) -> None:
        self._send = send
        for batch in self._open:
            self._offer(batch)

    def answered(self, number: int, refused: bytes) -> None:
        # Any other answer is to an earlier attempt, and will come again.
        if not self._open or self._open[0].number != number:
            return
        batch: _Batch = self._open.popleft()
        self._owed_bytes -= len(batch.records)
        for at in range(0, len(refused), 4):
            unlucky = batch.receipts[int(read_u32_be(refused, at))]
            if unlucky is not None:
                unlucky.accepted = False
        for receipt in batch.receipts:
            if receipt is not None:
                receipt.release(True)
        self.wake_publishers()

    def close(self) -> None:
        """The queue is deleted. What is still open may never have been stored."""
        self._send = None
        self.is_closed = True
        self.flush()
        while self._open:
            batch: _Batch = self._open.popleft()
            for receipt in batch.receipts:
                if receipt is not None:
                    receipt.release(False)
        self._owed_bytes = 0
        self.wake_publishers()

    def _offer(self, batch: _Batch) -> None:
        if self._send is not None:
            self._send(batch.number, self._open[0].number, batch.records)
