"""The promise to tell a publisher once its message is safe."""

from __future__ import annotations

from mypy_extensions import mypyc_attr


@mypyc_attr(allow_interpreted_subclasses=True)
class Receipt:
    """Counts the places that have yet to take a message. Its maker holds the first count."""

    def __init__(self) -> None:
        self.waiting = 1
        self.accepted = True

    def hold(self) -> None:
        self.waiting += 1

    def release(self, accepted: bool) -> None:
        if not accepted:
            self.accepted = False
        self.waiting -= 1
        if self.waiting == 0:
            self.finished()

    def finished(self) -> None:
        """Every place has answered."""
