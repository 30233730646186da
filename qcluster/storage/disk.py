"""The file operations that the message store needs."""

from __future__ import annotations

from abc import ABC, abstractmethod


class StorageError(Exception):
    """The store cannot start or go on. The text is one line for the operator."""


class DiskFullError(Exception):
    """There was no room for a write or a new file. Part of the write may have been made."""


class Disk(ABC):
    """One folder. Every call blocks, so it belongs in a job, or at start before the loop runs.

    Calls come one at a time. A name may start with one subfolder, as in `damaged/x`. Failures other than a full
    disk are an `OSError`.
    """

    @abstractmethod
    def twin(self) -> Disk:
        """The same folder, for another thread that works on other files."""

    @abstractmethod
    def names(self) -> list[str]:
        """The files that are directly in the folder, sorted."""

    @abstractmethod
    def describe(self, name: str) -> str:
        """Where an operator finds the file."""

    @abstractmethod
    def size(self, name: str) -> int: ...

    @abstractmethod
    def read(self, name: str, offset: int, length: int) -> bytes:
        """Shorter than `length` only at the end of the file."""

    @abstractmethod
    def create(self, name: str) -> None:
        """Make an empty file, in place of any of that name. Once this returns, the name survives a crash."""

    @abstractmethod
    def write(self, name: str, offset: int, data: bytes) -> None: ...

    @abstractmethod
    def truncate(self, name: str, size: int) -> None: ...

    @abstractmethod
    def sync(self, name: str) -> None:
        """Make the file's content and size survive a crash."""

    @abstractmethod
    def rename(self, name: str, new_name: str) -> None:
        """Replace `new_name` in one step. A crash before `sync_folder` may undo it."""

    @abstractmethod
    def remove(self, name: str) -> None:
        """A crash before `sync_folder` may undo it."""

    @abstractmethod
    def sync_folder(self) -> None: ...

    @abstractmethod
    def free_bytes(self) -> int: ...

    @abstractmethod
    def close(self) -> None:
        """Let go of open files. A later call opens them again."""
