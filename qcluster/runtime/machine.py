"""What the operating system knows of this member, under the names of RabbitMQ's nodes."""

from __future__ import annotations

import os
import resource
import shutil
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from qcluster.loop.loop import Loop
from qcluster.runtime.listeners import Listener
from qcluster.runtime.memory import resident_bytes


class Machine:
    def __init__(self, loop: Loop, data_dir: Path, listeners: Iterable[Listener], memory_bytes: int) -> None:
        self._loop = loop
        self._data_dir = data_dir
        self._listeners = [_describe_listener(listener) for listener in listeners]
        self._memory_bytes = memory_bytes
        self._free_bytes = 0
        self._free_bytes = self._ask_disk()
        self._is_asking = False

    def describe(self) -> dict[str, Any]:
        """The free space is that of the look before, since a disk may take any time to answer."""
        if not self._is_asking:
            self._is_asking = True
            self._loop.run_blocking("machine", self._ask_disk, self._note_free_bytes)
        return {
            "os_pid": str(os.getpid()),
            "processors": os.cpu_count() or 1,
            "cpu_seconds": round(sum(os.times()[:2]), 2),
            "mem_used": resident_bytes(),
            "mem_limit": self._memory_bytes,
            "fd_used": _open_files(),
            "fd_total": resource.getrlimit(resource.RLIMIT_NOFILE)[0],
            "disk_free": self._free_bytes,
            "listeners": self._listeners,
        }

    def _ask_disk(self) -> int:
        try:
            return shutil.disk_usage(self._data_dir).free
        except OSError:
            return self._free_bytes

    def _note_free_bytes(self, free_bytes: int) -> None:
        self._free_bytes, self._is_asking = free_bytes, False


def _describe_listener(listener: Listener) -> dict[str, Any]:
    suffix = "" if listener.tls is None else "s" if listener.protocol == "http" else "/ssl"
    return {"protocol": listener.protocol + suffix, "ip_address": listener.address.host, "port": listener.address.port}


def _open_files() -> int:
    try:
        # Recent Linux gives the number as the folder's size, which saves listing it.
        return (sys.platform == "linux" and Path("/dev/fd").stat().st_size) or len(os.listdir("/dev/fd"))  # noqa: PTH208
    except OSError:
        # Listing takes a descriptor, and there is none left.
        return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
