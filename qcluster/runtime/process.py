"""Settings of the whole process, for a program that holds many sockets and many messages."""

from __future__ import annotations

import gc
import resource
from typing import Final

from qcluster.loop import loop

# Tried in turn, as some systems call the hard limit infinite and then refuse less than that.
OPEN_FILE_LIMITS: Final = (1 << 20, 1 << 16, 10240)
# Above what a turn keeps alive, so that messages that flow through never start a collection.
YOUNG_OBJECTS_PER_COLLECTION: Final = 20_000
HEAP_BLOCK_BYTES: Final = 4 << 20


def raise_open_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in OPEN_FILE_LIMITS:
        wanted = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        if soft == resource.RLIM_INFINITY or wanted <= soft:
            return
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        except (OSError, ValueError):
            continue
        return


def keep_large_blocks_on_the_heap() -> None:
    """Or each large read and body is mapped, cleared by the kernel and unmapped again.

    Once glibc has freed a mapped block, it serves smaller ones from the heap, and keeps up to twice that much free
    there: see M_MMAP_THRESHOLD in mallopt(3). Setting the threshold would stop it from rising for still larger bodies.
    """
    bytes(HEAP_BLOCK_BYTES)


def calm_garbage_collector() -> None:
    """Call once started: whatever exists by then is never scanned again."""
    gc.freeze()
    # The middle generation stays small, or a burst of declares would be followed by a long pause.
    gc.set_threshold(YOUNG_OBJECTS_PER_COLLECTION, 1, 50)


def is_compiled() -> bool:
    # The hot modules are compiled together or not at all.
    return not loop.__file__.endswith((".py", ".pyc"))
