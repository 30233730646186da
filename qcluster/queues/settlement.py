"""What can become of a message that a holder has dealt, and how runs of such outcomes travel."""

from __future__ import annotations

from typing import Final

from librt.strings import BytesWriter, read_i64_be, read_u32_be, write_i64_be, write_u32_be

from qcluster.wire.errors import AmqpError, Reply

ACKED: Final = 0
# Refused for good: dead-lettered or dropped.
REJECTED: Final = 1
# A consumer saw it and gave it back.
REQUEUED: Final = 2
# It left the inbox without reaching a consumer.
RETURNED: Final = 3

_RUN_BYTES: Final = 13

# An outcome, the first sequence number, and how many consecutive ones share it.
Run = tuple[int, int, int]


def pack_runs(runs: list[Run]) -> bytes:
    out = BytesWriter()
    for outcome, first, count in runs:
        out.append(outcome)
        write_i64_be(out, first)
        write_u32_be(out, count)
    return out.getvalue()


def unpack_runs(data: bytes) -> list[Run]:
    if len(data) % _RUN_BYTES:
        raise AmqpError(Reply.FRAME_ERROR, "a run of settlements is cut short")
    return [
        (data[at], int(read_i64_be(data, at + 1)), int(read_u32_be(data, at + 9)))
        for at in range(0, len(data), _RUN_BYTES)
    ]
