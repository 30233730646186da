"""How much memory this process uses and may use, and the watch that raises the alarm."""

from __future__ import annotations

import ctypes
import gc
import os
import resource
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Final

from qcluster.broker.gate import Gate
from qcluster.loop.loop import Loop

# Of what the machine or the cgroup allows. The rest is for the page cache, and for what arrives between two looks.
DEFAULT_SHARE: Final = 0.6
LOOK_INTERVAL_S: Final = 0.25
RELEASE_INTERVAL_S: Final = 5.0
_PAGE_BYTES: Final = resource.getpagesize()


class MemoryWatch:
    def __init__(self, loop: Loop, gate: Gate, limit_bytes: int | None) -> None:
        self.limit_bytes = limit_bytes or int(allowed_bytes() * DEFAULT_SHARE)
        self._loop = loop
        self._gate = gate
        self._release_at = 0.0
        self._look()

    def _look(self) -> None:
        if resident_bytes() > self.limit_bytes or self._gate.is_short_of_memory:
            # Python keeps what it has freed, which would make the alarm last for ever.
            if self._loop.now >= self._release_at:
                self._release_at = self._loop.now + RELEASE_INTERVAL_S
                gc.collect()
            with suppress(AttributeError):  # Only glibc has it.
                ctypes.CDLL(None).malloc_trim(0)
            self._gate.note_memory(resident_bytes(), self.limit_bytes)
        self._loop.call_later(LOOK_INTERVAL_S, self._look)


def resident_bytes() -> int:
    try:
        return int(Path("/proc/self/statm").read_bytes().split()[1]) * _PAGE_BYTES
    except OSError:
        # The peak, which is all that other systems tell so easily.
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def allowed_bytes(root: Path = Path("/")) -> int:
    """The machine's memory, or the lowest limit of this process's cgroup and of those above it."""
    limit = os.sysconf("SC_PHYS_PAGES") * _PAGE_BYTES
    for path in _limit_files(root):
        with suppress(OSError, ValueError):
            limit = min(limit, int(path.read_text()))
    return limit


def _limit_files(root: Path) -> Iterator[Path]:
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        # In a container, the mount is often the container's own group, whatever the path says.
        for each in (own := Path(group.lstrip("/")), *own.parents):
            if not controllers:
                yield from (root / "sys/fs/cgroup" / each / name for name in ("memory.max", "memory.high"))
            elif "memory" in controllers.split(","):
                yield root / "sys/fs/cgroup/memory" / each / "memory.limit_in_bytes"
