"""Where the topology is stored."""

from __future__ import annotations

from typing import Protocol


class TopologyFile(Protocol):
    """Both methods block."""

    def load(self) -> tuple[list[bytes], bytes | None]:
        """Every entry, and the summary if anything was ever saved."""

    def save(self, entries: dict[bytes, bytes | None], summary: bytes) -> None:
        """Put these entries by key, remove those that are None, and sync, all or nothing."""
