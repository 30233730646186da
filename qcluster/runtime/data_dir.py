"""A member's data directory: private, locked while in use, and marked with a format and an identity."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Final

import attrs

from qcluster.runtime.errors import FatalError, explain
from qcluster.runtime.files import create_private

FORMAT: Final = 1
MARKER_NAME: Final = "member.json"


@attrs.frozen
class DataDir:
    path: Path
    identity: str


@contextmanager
def open_data_dir(path: Path) -> Iterator[DataDir]:
    with ExitStack() as stack:
        try:
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The lock is on the directory itself, so nothing is written before the format is known.
            lock = os.open(path, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            identity = _load_identity(path / MARKER_NAME)
        except BlockingIOError:
            raise FatalError(
                f"the data directory {path} is in use by another member; stop that one, or choose another --data-dir"
            ) from None
        except OSError as error:
            cause = "it is not a directory" if isinstance(error, FileExistsError) else explain(error)
            raise FatalError(f"cannot use the data directory {path}: {cause}; choose another --data-dir") from None
        yield DataDir(path, identity)


def _load_identity(marker: Path) -> str:
    if not marker.exists():
        create_private(marker, json.dumps({"format": FORMAT, "identity": os.urandom(16).hex()}).encode() + b"\n")
    try:
        content = json.loads(marker.read_bytes())
    except ValueError:
        content = None
    match content:
        case {"format": int(found)} if found > FORMAT:
            raise FatalError(
                f"the data directory {marker.parent} has format {found}, and this qcluster reads up to {FORMAT}; "
                "upgrade qcluster, or choose another --data-dir"
            )
        case {"format": 1, "identity": str(identity)} if identity:
            return identity
    raise FatalError(f"{marker} is damaged; restore it, or choose an empty --data-dir to start as a new member")
