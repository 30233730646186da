"""Small files: reading what any editor saved, and creating one whole or not at all."""

from __future__ import annotations

import codecs
import os
import tempfile
from pathlib import Path

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_ENCODING_BY_MARK = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode_text(data: bytes) -> str:
    """UTF-8, or what a byte order mark says, with every line end as `\\n`. Raises UnicodeDecodeError."""
    encoding = next((name for mark, name in _ENCODING_BY_MARK if data.startswith(mark)), "utf-8-sig")
    return data.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")


def create_private(path: Path, data: bytes) -> None:
    """Create `path` durably, for this user alone, unless it exists. No reader ever sees a part of it."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.") as draft:
        draft.write(data)
        draft.flush()
        os.fsync(draft.fileno())
        try:
            # Unlike a rename, a link fails if another process came first.
            os.link(draft.name, path)
        except FileExistsError:
            return
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
