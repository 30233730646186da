"""A disk in memory that loses what was not synced."""

from __future__ import annotations

import copy
import errno
from random import Random

from qcluster.storage.disk import Disk, DiskFullError


class PowerCut(BaseException):
    """Raised in place of the operation at which `FakeDisk.operations_left` runs out, and of every later one."""


class _File:
    def __init__(self) -> None:
        self.data = bytearray()
        # Since the last sync: the offset, the bytes written (None for a truncation), and how to undo it.
        self.changes: list[tuple[int, bytes | None, bytes, int]] = []

    def change(self, offset: int, data: bytes | None) -> None:
        replaced = self.data[offset:] if data is None else self.data[offset : offset + len(data)]
        self.changes.append((offset, data, bytes(replaced), len(self.data)))
        self._apply(offset, data)

    def crash(self, random: Random) -> None:
        for offset, _, replaced, size in reversed(self.changes):
            self._apply(offset, replaced)
            del self.data[size:]
        for offset, data, _, _ in self.changes:
            fate = random.choice(("kept", "lost", "cut", "holed"))
            if fate == "lost":
                continue
            if data and fate == "cut":
                data = data[: random.randrange(len(data))]
            elif data and fate == "holed":
                start = random.randrange(len(data))
                end = random.randint(start + 1, len(data))
                self._apply(offset, data[:start])
                offset, data = offset + end, data[end:]
            self._apply(offset, data)
        self.changes.clear()

    def _apply(self, offset: int, data: bytes | None) -> None:
        self.data.extend(bytes(max(0, offset - len(self.data))))
        if data is None:
            del self.data[offset:]
        else:
            self.data[offset : offset + len(data)] = data


class FakeDisk(Disk):
    def __init__(self, capacity: int = 1 << 40) -> None:
        self.capacity = capacity
        self.syncs_fail = False
        # How many more changes or syncs succeed before a `PowerCut`. None is no limit.
        self.operations_left: int | None = None
        self.operations = 0
        self.syncs = 0
        self.bytes_read = 0
        self.bytes_written = 0
        self._files: dict[str, _File] = {}
        self._synced_files: dict[str, _File] = {}
        # Each is one step, which a crash keeps or loses whole. None removes the name.
        self._folder_changes: list[dict[str, _File | None]] = []

    def crash(self, random: Random) -> None:
        """Lose power: each unsynced change is kept, lost or torn, whatever became of the others."""
        files = self._synced_files
        for change in self._folder_changes:
            if random.random() < 0.5:
                files = {name: file for name, file in (files | change).items() if file is not None}
        for file in files.values():
            file.crash(random)
        self._files = files
        self._synced_files = files.copy()
        self._folder_changes.clear()
        self.operations_left = None

    def copy(self) -> FakeDisk:
        return copy.deepcopy(self)

    def flip_bit(self, name: str, offset: int, bit: int = 0) -> None:
        self._file(name).data[offset] ^= 1 << bit

    def used_bytes(self) -> int:
        return sum(len(file.data) for file in self._files.values())

    def contents(self) -> dict[str, bytes]:
        """Every file, those in subfolders too."""
        return {name: bytes(file.data) for name, file in self._files.items()}

    def twin(self) -> Disk:
        return self

    def names(self) -> list[str]:
        return sorted(name for name in self._files if "/" not in name)

    def describe(self, name: str) -> str:
        return name

    def size(self, name: str) -> int:
        return len(self._file(name).data)

    def read(self, name: str, offset: int, length: int) -> bytes:
        data = bytes(self._file(name).data[offset : offset + length])
        self.bytes_read += len(data)
        return data

    def create(self, name: str) -> None:
        self._operate()
        self._files[name] = _File()
        self._folder_changes.append({name: self._files[name]})
        self.sync_folder()

    def write(self, name: str, offset: int, data: bytes) -> None:
        self._operate()
        file = self._file(name)
        fitting = data[: max(0, len(file.data) + self.free_bytes() - offset)]
        if fitting:
            file.change(offset, fitting)
            self.bytes_written += len(fitting)
        if len(fitting) < len(data):
            raise DiskFullError("No space left on device")

    def truncate(self, name: str, size: int) -> None:
        self._operate()
        self._file(name).change(size, None)

    def sync(self, name: str) -> None:
        self._sync()
        self._file(name).changes.clear()

    def rename(self, name: str, new_name: str) -> None:
        self._operate()
        self._files[new_name] = self._file(name)
        del self._files[name]
        self._folder_changes.append({name: None, new_name: self._files[new_name]})

    def remove(self, name: str) -> None:
        self._operate()
        self._file(name)
        del self._files[name]
        self._folder_changes.append({name: None})

    def sync_folder(self) -> None:
        self._sync()
        self._synced_files = self._files.copy()
        self._folder_changes.clear()

    def free_bytes(self) -> int:
        return max(0, self.capacity - self.used_bytes())

    def close(self) -> None:
        pass

    def _file(self, name: str) -> _File:
        if name not in self._files:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", name)
        return self._files[name]

    def _sync(self) -> None:
        self._operate()
        if self.syncs_fail:
            raise OSError(errno.EIO, "Input/output error")
        self.syncs += 1

    def _operate(self) -> None:
        if self.operations_left is not None:
            if self.operations_left == 0:
                raise PowerCut
            self.operations_left -= 1
        self.operations += 1
