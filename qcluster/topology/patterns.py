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
MATCH_TIMEOUT_S = 0.01
# Searches that take longer than the first add up, and may have the second in each WINDOW_S.
SLOW_S = 0.001
BUDGET_S = 0.02
WINDOW_S = 1.0
# After running out of time a pattern matches nothing for this long, or a list of names would cost a timeout each.
REST_S = 5.0
# Repeats are unrolled when the pattern is compiled.
MAX_UNROLLED = 20_000
# The usual shape, such as ^orders\..*, which has nothing to backtrack over.
_PLAIN = re.compile(r"\^?(?:[\w .:/-]|\\[.-])*(?:\.\*|\$)?")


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
        self._slow_s = 0.0
        self._forgiven_at = 0.0
        # Timing a search costs system calls.
        self._is_plain = _PLAIN.fullmatch(text) is not None

    @property
    def is_runaway(self) -> bool:
        return time.monotonic() < self._resting_until

    def finds(self, name: str) -> bool:
        """Whether it matches anywhere in `name`."""
        if self._is_plain:
            return self._compiled.search(name, concurrent=False) is not None
        # The timeout counts the time of other threads too, so one timeout proves nothing.
        while not (self._resting_until and self.is_runaway):
            began = time.thread_time()
            try:
                is_found = self._compiled.search(name, concurrent=False, timeout=MATCH_TIMEOUT_S) is not None
            except (TimeoutError, MemoryError, RuntimeError):
                self._charge(max(time.thread_time() - began, SLOW_S))
                continue
            if (spent_s := time.thread_time() - began) > SLOW_S:
                self._charge(spent_s)
            return is_found
        return False

    def _charge(self, spent_s: float) -> None:
        now = time.monotonic()
        if now >= self._forgiven_at:
            self._slow_s, self._forgiven_at = 0.0, now + WINDOW_S
        # No one search uses up the budget, since a garbage collection may have fallen into it.
        self._slow_s += min(spent_s, BUDGET_S * 0.6)
        if self._slow_s >= BUDGET_S:
            log.warning("the pattern %r takes too long; it matches nothing for %g s", self._compiled.pattern, REST_S)
            self._resting_until = now + REST_S


@functools.lru_cache(maxsize=4096)
def pattern_of(text: str) -> Pattern:
    """Raises ValueError, which says what is wrong."""
    return Pattern(text)


@functools.lru_cache(maxsize=4096)
def _usable(text: str) -> Pattern | None:
    try:
        return pattern_of(text)
    except ValueError as error:
        log.warning("the pattern %.200r matches nothing: %s", text, error)
        return None


def finds(text: str, name: str) -> bool:
    """For a pattern that is stored. One that is refused now matches nothing, where an error would end the member."""
    return (pattern := _usable(text)) is not None and pattern.finds(name)


def _unrolled_size(text: str) -> int:
    """An upper bound. Only groups can nest, so only their counts multiply."""
    if flag := re.search(r"\(\?[a-zA-Z0-9]*(x|f|V1)", text):
        # Spaces and comments could hide a count, and full case folding takes a millisecond for each set.
        raise ValueError(f"the flag {flag[1]} is not supported")
    # A + is one copy and then a loop, so it doubles its group. A fuzzy {e<=0} may stand between the two.
    repeats = [(before, int(count or 1)) for before, count in re.findall(r"([)}]?)(?:\{(\d+)|\+)", text)]
    flat = len(text) + sum(count for before, count in repeats if not before)
    return flat * math.prod(count + 1 for before, count in repeats if before)
