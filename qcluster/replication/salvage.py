"""Moves the messages of a group that lost its queue's name in a merge into the group that has it."""

from __future__ import annotations

from qcluster.loop.pending import Pending, sleep
from qcluster.queues.intake import Intake
from qcluster.replication.machine import Machine
from qcluster.storage.reading import read_extents
from qcluster.storage.receipt import Receipt
from qcluster.wire.message import Message, unpack_messages

PIECE_BYTES = 1 << 20
# For messages that a length limit has refused.
RETRY_S = 1.0


class _Taken(Receipt):
    def __init__(self, answer: Pending[bool]) -> None:
        super().__init__()
        self._answer = answer

    def finished(self) -> None:
        self._answer.resolve(self.accepted)


async def salvage(machine: Machine, intake: Intake) -> None:
    """Every replica does this, and starts again after a restart, so the messages are flagged."""
    shelf, start = machine.shelf, 0
    while start < shelf.next and not intake.is_closed:
        extents, start = await read_extents(shelf, start, PIECE_BYTES)
        live = [extent.live_part(records, shelf.settled()) for extent, records in extents]
        messages = [message for records in live for message in unpack_messages(records)]
        while messages and not intake.is_closed:
            answers = [(message, _offer(message, intake)) for message in messages]
            messages = [message for message, answer in answers if not await answer]
            if messages:
                await sleep(intake.loop, RETRY_S)


def _offer(message: Message, intake: Intake) -> Pending[bool]:
    answer: Pending[bool] = Pending(intake.loop)
    receipt = _Taken(answer)
    message.flag_as_copy()
    intake.add(message, receipt)
    receipt.release(True)
    return answer
