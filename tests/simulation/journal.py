"""One log for a whole simulation: the members' own lines, and what was done to them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from tests.simulation.clock import Clock


class Journal(logging.Handler):
    def __init__(self, clock: Clock) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.errors: list[str] = []
        # The host whose turn it is.
        self.speaker = ""
        self._clock = clock

    def note(self, speaker: str, text: str) -> None:
        self.lines.append(f"{self._clock.now:10.6f} {speaker:<6} {text}")

    def emit(self, record: logging.LogRecord) -> None:
        self.note(self.speaker, record.getMessage())
        if record.levelno >= logging.ERROR:
            self.errors.append(self.lines[-1])

    def text(self) -> str:
        return "\n".join(self.lines)

    @contextmanager
    def capturing(self) -> Iterator[None]:
        logger = logging.getLogger("qcluster")
        level, propagate = logger.level, logger.propagate
        logger.setLevel(logging.INFO)
        logger.propagate = False
        logger.addHandler(self)
        try:
            yield
        finally:
            logger.removeHandler(self)
            logger.setLevel(level)
            logger.propagate = propagate
