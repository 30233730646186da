"""Failures that the user can put right, and how to word them."""

from __future__ import annotations

import os
import socket


class FatalError(Exception):
    """The program cannot go on. The message is one line for the user, shown without a traceback."""


def explain(error: Exception) -> str:
    """The cause alone, without Python's `[Errno 98]` and the like."""
    if isinstance(error, OSError) and error.errno is not None:
        # The resolver's codes are not the system's.
        text = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno)
        if text:
            return text[0].lower() + text[1:]
    return str(error)


def sole_cause(error: BaseException) -> BaseException:
    """`error` without the groups that nurseries wrapped it in, if it is alone there."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
