"""The exit statuses, which scripts rely on."""

from __future__ import annotations

import enum

from qcluster.runtime.errors import FatalError


class Exit(enum.IntEnum):
    FAILED = 1
    BAD_USAGE = 2
    UNREACHABLE = 3
    DENIED = 4
    NOT_FOUND = 5
    DEGRADED = 6
    INTERRUPTED = 130


class Failure(FatalError):
    def __init__(self, message: str, status: Exit = Exit.FAILED) -> None:
        super().__init__(message)
        self.status = status
