"""Tells a publisher when its messages are safe, in as few frames as possible."""

from __future__ import annotations

from typing import final

from mypy_extensions import mypyc_attr

from qcluster.loop.loop import Batcher, Loop
from qcluster.loop.pending import Pending
from qcluster.storage.receipt import Receipt


@mypyc_attr(allow_interpreted_subclasses=True)
class Confirms(Batcher):
    """Numbers a sender's messages from 1 and answers each exactly once."""

    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self._issued = 0
        self._open: set[int] = set()
        # Every lower number has been answered.
        self._lowest_open = 1
        # Finished in this turn. Of a run that was accepted with nothing open, only the last is kept.
        self._accepted: list[int] = []
        self._refused: list[int] = []
        self._run_end = 0

    def accept_next(self) -> None:
        """The next message is already safe."""
        self._issued += 1
        if self._open:
            self._accepted.append(self._issued)
        else:
            self._run_end = self._issued
        self.schedule()

    def issue(self) -> Receipt:
        self._issued += 1
        self._open.add(self._issued)
        return _NumberedReceipt(self, self._issued)

    def unanswered(self) -> int:
        return len(self._open)

    def answered(self) -> int:
        return self._issued - len(self._open)

    def finish(self, number: int, accepted: bool) -> None:
        self._open.remove(number)
        if accepted:
            self._accepted.append(number)
        else:
            self._refused.append(number)
        self.schedule()

    def flush(self) -> None:
        first = self._lowest_open
        lowest_open = first if self._open else self._issued + 1
        while lowest_open <= self._issued and lowest_open not in self._open:
            lowest_open += 1
        self._lowest_open = lowest_open
        # Refusals go first, because the cumulative confirm would cover them.
        for number in self._refused:
            self.answer(number, False, False)
        newest = self._run_end
        for number in self._accepted:
            if newest < number < lowest_open:
                newest = number
        if newest:
            self.answer(newest, newest > first, True)
        # These overtook a slower message, and do not wait for it.
        for number in self._accepted:
            if number > lowest_open:
                self.answer(number, False, True)
        self._run_end = 0
        self._accepted.clear()
        self._refused.clear()

    def answer(self, number: int, multiple: bool, accepted: bool) -> None:
        raise NotImplementedError


@final
class _NumberedReceipt(Receipt):
    def __init__(self, confirms: Confirms, number: int) -> None:
        super().__init__()
        self._confirms = confirms
        self._number = number

    def finished(self) -> None:
        self._confirms.finish(self._number, self.accepted)


@final
class AwaitedReceipt(Receipt):
    def __init__(self, outcome: Pending[bool]) -> None:
        super().__init__()
        self._outcome = outcome

    def finished(self) -> None:
        self._outcome.resolve(self.accepted)
