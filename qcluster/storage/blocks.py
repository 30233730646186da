"""The checksummed block, of which every message file is made. docs/storage.md has the layout."""

from __future__ import annotations

import re
import struct
from collections.abc import Iterator
from typing import Final, final

from zlib_ng.zlib_ng import crc32

FORMAT: Final = 1

# Kinds of block.
MESSAGES: Final = 1
SETTLED: Final = 2
# Everything before it was synced when it was written.
MARK: Final = 3
# The member stopped in good order.
CLOSED: Final = 4
# These three make up the logs of replicas.
VOTE: Final = 5
ENTRY: Final = 6
SNAPSHOT: Final = 7

# Flags: of messages, of a vote, and of a snapshot.
HAS_TTL: Final = 1
DAMAGED: Final = 1
REPLACES_LOG: Final = 1

MAGIC: Final = b"QB"
_HEAD: Final = struct.Struct(">2sBBBBIIqqIIq")
_CRC: Final = struct.Struct(">I")
_PREAMBLE: Final = struct.Struct(">8sI")
PREAMBLE_BYTES: Final = 16
# Without the owner's name.
HEADER_BYTES: Final = 50
MAX_HEADER_BYTES: Final = HEADER_BYTES + 255
MAX_NUMBER: Final = 1 << 48
# A queue's id, and for a replica its own after a space.
_OWNER: Final = re.compile(rb"[!-~]*( [!-~]*)?")


@final
class Block:
    """What `first`, `end` and the counts mean depends on the kind."""

    def __init__(self, kind: int, owner: bytes = b"", level: int = 0, payload: bytes = b"") -> None:
        self.kind = kind
        self.owner = owner
        self.level = level
        self.payload = payload
        self.flags = 0
        self.first = 0
        self.end = 0
        self.count = 0
        self.body_bytes = 0
        self.time_ms = 0
        # Set by reading or writing it.
        self.payload_at = 0
        self.payload_bytes = 0
        self.payload_crc = 0

    def size(self) -> int:
        return HEADER_BYTES + len(self.owner) + len(self.payload)


@final
class FileImage:
    """Blocks laid out for one place in one file."""

    def __init__(self, name: str, offset: int) -> None:
        self.name = name
        self.start = offset
        self.end = offset
        self._parts: list[bytes] = []
        if offset == 0:
            self._parts.append(_checked(_PREAMBLE.pack(b"qcluster", FORMAT), 0))
            self.end = PREAMBLE_BYTES

    def add(self, block: Block) -> None:
        block.payload_bytes = len(block.payload)
        block.payload_crc = crc32(block.payload)
        head = _HEAD.pack(
            MAGIC,
            block.kind,
            block.flags,
            block.level,
            len(block.owner),
            block.payload_bytes,
            block.payload_crc,
            block.first,
            block.end,
            block.count,
            block.body_bytes,
            block.time_ms,
        )
        header = _checked(head + block.owner, _seed(self.name, self.end))
        self._parts.append(header)
        self._parts.append(block.payload)
        block.payload_at = self.end + len(header)
        self.end = block.payload_at + block.payload_bytes

    def data(self) -> bytes:
        return b"".join(self._parts)

    def pieces(self, limit_bytes: int) -> Iterator[tuple[int, bytes]]:
        """Each with its offset, so that the whole need not be copied at once."""
        offset = self.start
        size = 0
        first = 0
        for at in range(len(self._parts)):
            size += len(self._parts[at])
            if size >= limit_bytes or at + 1 == len(self._parts):
                yield offset, b"".join(self._parts[first : at + 1])
                offset += size
                size = 0
                first = at + 1


def format_of(preamble: bytes) -> int | None:
    """None if the preamble is damaged."""
    if len(preamble) < PREAMBLE_BYTES or _checked(preamble[:12], 0) != preamble[:PREAMBLE_BYTES]:
        return None
    return int(_PREAMBLE.unpack_from(preamble)[1])


def parse_header(data: bytes, name: str, offset: int) -> Block | None:
    """The block whose header `data` starts with, without its payload. None unless it was written at this place."""
    if len(data) < _HEAD.size or not data.startswith(MAGIC):
        return None
    fields = _HEAD.unpack_from(data)
    owner_end: int = _HEAD.size + fields[4]
    if _checked(data[:owner_end], _seed(name, offset)) != data[: owner_end + 4]:
        return None
    block = Block(fields[1], data[_HEAD.size : owner_end], fields[3])
    block.flags = fields[2]
    block.payload_bytes = fields[5]
    block.payload_crc = fields[6]
    block.first = fields[7]
    block.end = fields[8]
    block.count = fields[9]
    block.body_bytes = fields[10]
    block.time_ms = fields[11]
    block.payload_at = offset + owner_end + 4
    return block if _makes_sense(block) else None


def _makes_sense(block: Block) -> bool:
    """A checksum can hold by chance. What no member would have written is damage too."""
    owner = _OWNER.fullmatch(block.owner)
    if owner is None or not (0 <= block.first < MAX_NUMBER and 0 <= block.end < MAX_NUMBER):
        return False
    if block.kind == MESSAGES:
        return block.count <= block.end - block.first
    return block.kind not in (VOTE, ENTRY, SNAPSHOT) or owner[1] is not None


def _checked(data: bytes, seed: int) -> bytes:
    return data + _CRC.pack(crc32(data, seed))


def _seed(name: str, offset: int) -> int:
    # A file's name is partly random, so a body that imitates a block is never taken for one.
    return crc32(name.partition(".")[0].encode(), offset & 0xFFFFFFFF)
