"""What the holder of a quorum queue must ask of the queue's group."""

from __future__ import annotations

from mypy_extensions import mypyc_attr

from qcluster.loop.loop import Batcher, Loop
from qcluster.wire.message import Message


@mypyc_attr(allow_interpreted_subclasses=True)
class Custody(Batcher):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        # The group has recorded that messages below this may be dealt, so a later leader flags just those.
        self.deal_end = 0
        # The next message to be dealt, as far as is known.
        self.position = 0
        self.is_held_up = False
        # An earlier leader had the messages below this, and may have dead-lettered them.
        self.inherited_end = 0

    def allows(self, message: Message) -> bool:
        if message.seq < self.deal_end:
            if message.seq >= self.position:
                self.position = message.seq + 1
            return True
        self.position = message.seq
        self.is_held_up = True
        self.schedule()
        return False

    def is_open(self) -> bool:
        """Whether the holder knows which messages consumers have already."""
        raise NotImplementedError

    def may_return(self, message: Message) -> bool:
        """Count a return. False if it is one too many."""
        raise NotImplementedError

    def label(self, message: Message) -> None:
        """Put the count of its returns on a message that is dealt again."""
        raise NotImplementedError
