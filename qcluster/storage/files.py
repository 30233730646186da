"""The names of message files, and reading them block by block."""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Iterator

import attrs
from zlib_ng.zlib_ng import crc32

from qcluster.storage.blocks import MAGIC, MAX_HEADER_BYTES, MESSAGES, PREAMBLE_BYTES, Block, format_of, parse_header
from qcluster.storage.disk import Disk, DiskFullError
from qcluster.wire.message import are_whole_records

log = logging.getLogger(__name__)

JOURNAL = "journal"
SEGMENT = "segment"
# A segment that holds nothing durable, or is not complete yet. A start removes it.
SCRATCH = "scratch"

_NAME = re.compile(rf"([0-9]{{12}})-[0-9a-f]{{16}}\.({JOURNAL}|{SEGMENT}|{SCRATCH})")


def file_name(number: int, salt: str, kind: str) -> str:
    return f"{number:012d}-{salt}.{kind}"


def parse_name(name: str) -> tuple[int, str] | None:
    """The number and the kind, if it is a file of ours."""
    match = _NAME.fullmatch(name)
    return (int(match[1]), match[2]) if match else None


@attrs.frozen
class Bad:
    """Bytes that are not what was written."""

    offset: int
    end: int
    # None if the header that said so is among them.
    owner: bytes | None = None


def scan(read: Callable[[int, int], bytes], name: str, size: int, with_payloads: bool) -> Iterator[Block | Bad]:
    if format_of(read(0, PREAMBLE_BYTES)) is None:
        yield Bad(0, min(size, PREAMBLE_BYTES), b"")
    offset = PREAMBLE_BYTES
    while offset < size:
        block = parse_header(read(offset, MAX_HEADER_BYTES), name, offset)
        if block is None:
            end = _next_header(read(offset, size - offset), name, offset)
            yield Bad(offset, end)
        else:
            end = block.payload_at + block.payload_bytes
            if with_payloads:
                block.payload = read(block.payload_at, block.payload_bytes)
            is_whole = end <= size and (not with_payloads or _has_sound_payload(block))
            yield block if is_whole else Bad(offset, min(end, size), block.owner)
        offset = end


def set_aside(disk: Disk, name: str, bad: Bad) -> None:
    """Keep a copy of damaged bytes for the operator, since their file will be rewritten without them."""
    copy = f"damaged/{name}.{bad.offset}"
    try:
        disk.create(copy)
        disk.write(copy, 0, disk.read(name, bad.offset, bad.end - bad.offset))
        disk.sync(copy)
        outcome = f"a copy is in {disk.describe(copy)}"
    except DiskFullError:
        outcome = "the disk has no room for a copy"
    log.error(
        "%s is damaged at offset %d: %d bytes%s cannot be used; %s",
        disk.describe(name),
        bad.offset,
        bad.end - bad.offset,
        f" of the queue with id {bad.owner.decode()}" if bad.owner else "",
        outcome,
    )


def _has_sound_payload(block: Block) -> bool:
    return crc32(block.payload) == block.payload_crc and (block.kind != MESSAGES or are_whole_records(block.payload))


def _next_header(rest: bytes, name: str, offset: int) -> int:
    at = 0
    while (at := rest.find(MAGIC, at + 1)) >= 0:
        if parse_header(rest[at : at + MAX_HEADER_BYTES], name, offset + at) is not None:
            return offset + at
    return offset + len(rest)
