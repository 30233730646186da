"""The message store's folder, on the real file system."""

from __future__ import annotations

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from qcluster.storage.disk import Disk, DiskFullError

MAX_OPEN_FILES = 16

# macOS has no fdatasync.
_sync_data = getattr(os, "fdatasync", os.fsync)


class RealDisk(Disk):
    def __init__(self, path: Path) -> None:
        self._path = path
        # The least recently used is first.
        self._open: dict[str, int] = {}
        _make_folder(path)
        # Held for good, so that syncing the folder needs no free descriptor.
        self._folder: int | None = os.open(path, os.O_RDONLY)

    def twin(self) -> Disk:
        return RealDisk(self._path)

    def names(self) -> list[str]:
        return sorted(entry.name for entry in self._path.iterdir() if entry.is_file())

    def describe(self, name: str) -> str:
        return str(self._path / name)

    def size(self, name: str) -> int:
        return (self._path / name).stat().st_size

    def read(self, name: str, offset: int, length: int) -> bytes:
        descriptor = self._descriptor(name)
        data = os.pread(descriptor, length, offset)
        while len(data) < length and (more := os.pread(descriptor, length - len(data), offset + len(data))):
            data += more
        return data

    def create(self, name: str) -> None:
        folder = (self._path / name).parent
        self._forget(name)
        with _noticing_a_full_disk():
            _make_folder(folder)
            self._descriptor(name, os.O_CREAT | os.O_TRUNC)
        if folder == self._path:
            self.sync_folder()
        else:
            _sync_folder(folder)

    def write(self, name: str, offset: int, data: bytes) -> None:
        descriptor = self._descriptor(name)
        view = memoryview(data)
        written = 0
        with _noticing_a_full_disk():
            while written < len(data):
                written += os.pwrite(descriptor, view[written:], offset + written)

    def truncate(self, name: str, size: int) -> None:
        os.ftruncate(self._descriptor(name), size)

    def sync(self, name: str) -> None:
        _sync_data(self._descriptor(name))

    def rename(self, name: str, new_name: str) -> None:
        self._forget(name)
        self._forget(new_name)
        (self._path / name).replace(self._path / new_name)

    def remove(self, name: str) -> None:
        self._forget(name)
        (self._path / name).unlink()

    def sync_folder(self) -> None:
        if self._folder is None:
            self._folder = os.open(self._path, os.O_RDONLY)
        os.fsync(self._folder)

    def free_bytes(self) -> int:
        status = os.statvfs(self._path)
        return status.f_bavail * status.f_frsize

    def close(self) -> None:
        for name in list(self._open):
            self._forget(name)
        if self._folder is not None:
            os.close(self._folder)
            self._folder = None

    def _descriptor(self, name: str, flags: int = 0) -> int:
        descriptor = self._open.pop(name, None)
        if descriptor is None:
            if len(self._open) >= MAX_OPEN_FILES:
                self._forget(next(iter(self._open)))
            descriptor = self._open_file(name, flags)
        self._open[name] = descriptor
        return descriptor

    def _open_file(self, name: str, flags: int) -> int:
        while True:
            try:
                return os.open(self._path / name, os.O_RDWR | flags, 0o600)
            except OSError as error:
                # When sockets have used up the descriptors, trade one of ours.
                if error.errno not in (errno.EMFILE, errno.ENFILE) or not self._open:
                    raise
                self._forget(next(iter(self._open)))

    def _forget(self, name: str) -> None:
        descriptor = self._open.pop(name, None)
        if descriptor is not None:
            os.close(descriptor)


@contextmanager
def _noticing_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise DiskFullError(error.strerror) from error
        raise


def _make_folder(path: Path) -> None:
    if not path.is_dir():
        path.mkdir(mode=0o700, parents=True)
        _sync_folder(path.parent)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
