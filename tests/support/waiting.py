"""Waiting for a condition, which is the only kind of waiting that tests do."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# How long anything that must happen may take. Only a failing test waits this long.
PATIENCE_S = 15.0
POLL_S = 0.01


def eventually(check: Callable[[], T], expected: object = ..., *, patience_s: float = PATIENCE_S) -> T:
    """Return the first result of `check` that equals `expected`, or without one, that is true."""
    __tracebackhide__ = True
    deadline = time.monotonic() + patience_s
    while True:
        value = check()
        if value if expected is ... else value == expected:
            return value
        if time.monotonic() > deadline:
            wanted = "" if expected is ... else f", not {expected!r},"
            raise AssertionError(f"still {value!r}{wanted} after {patience_s:g} s")
        time.sleep(POLL_S)
