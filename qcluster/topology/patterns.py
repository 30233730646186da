"""Users' regular expressions, which may not stall the broker."""

from __future__ import annotations

import functools
import logging
import math
import re
import time

import regex

log = logging.getLogger(__name__)

MAX_PATTERN_CHARACTERS = 4096
MATCH_TIMEOUT_S = 0.02
# After running out of time a pattern matches nothing for this long, or a list of names would cost a timeout each.
REST_S = 5.0
# Counted repeats are unrolled when the pattern is compiled.
MAX_UNROLLED = 20_000


class Pattern:
    def __init__(self, text: str) -> None:
        if len(text) > MAX_PATTERN_CHARACTERS:
            raise ValueError(f"it is longer than {MAX_PATTERN_CHARACTERS} characters")
        if _unrolled_size(text) > MAX_UNROLLED:
            raise ValueError("its repeat counts are too large")
        try:
            self._compiled = regex.compile(text)
        except Exception as error:  # The parser raises several kinds besides its own.
            raise ValueError(f"it is not a regular expression: {error}") from None
        self._resting_until = 0.0
        # The usual permission. A search with a timeout costs a system call.
        self._finds_all = text in ("", ".*", "^.*")

    @property
    def is_runaway(self) -> bool:
        return time.monotonic() < self._resting_until

    def finds(self, name: str) -> bool:
        """Whether it matches anywhere in `name`."""
        if self._finds_all:
            return True
        if self._resting_until and self.is_runaway:
            return False
        try:
            return self._compiled.search(name, concurrent=False, timeout=MATCH_TIMEOUT_S) is not None
        except (TimeoutError, MemoryError, RuntimeError):
            log.warning("the pattern %r takes too long; it matches nothing for %g s", self._compiled.pattern, REST_S)
            self._resting_until = time.monotonic() + REST_S
            return False


@functools.lru_cache(maxsize=4096)
def pattern_of(text: str) -> Pattern:
    """Raises ValueError, which says what is wrong."""
    return Pattern(text)


def _unrolled_size(text: str) -> int:
    """An upper bound. Only groups can nest, so only their counts multiply."""
    if re.search(r"\(\?[a-zA-Z0-9]*x", text):
        # Spaces and comments could hide a count.
        raise ValueError("the verbose flag is not supported")
    repeats = [(before, max(int(count), 1)) for before, count in re.findall(r"(\)?)\{(\d+)", text)]
    flat = len(text) + sum(count for before, count in repeats if not before)
    return flat * math.prod(count for before, count in repeats if before)
