"""The history of a run, as JSON Lines. docs/testing.md describes each event."""

import json
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

VERSION = 1

Event = dict[str, Any]


class History:
    """Any thread may record. Times never fall from one line to the next, even if the wall clock is set."""

    def __init__(self, path: Path, **header: object) -> None:
        self._file = path.open("w", encoding="utf-8")
        self._lock = threading.Lock()
        self._offset = time.time() - time.monotonic()
        self.record("start", version=VERSION, **header)

    def record(self, event: str, **fields: object) -> None:
        with self._lock:
            line = {"time": round(self._offset + time.monotonic(), 6), "event": event, **fields}
            self._file.write(json.dumps(line, separators=(",", ":")) + "\n")

    def close(self) -> None:
        self.record("end")
        self._file.close()


def read(path: Path) -> Iterator[Event]:
    with path.open(encoding="utf-8") as lines:
        yield from map(json.loads, lines)
