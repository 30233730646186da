"""The fields of a method, read and written in order. Each wire type has a method of its own name."""

from typing import Final, final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, read_u64_be, write_u16_be, write_u32_be, write_u64_be

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.tables import Table, decode_table, write_table
from qcluster.wire.text import decode_text, write_shortstr

_LAST_BIT: Final = 0x80


def encode_shortstr(text: str) -> bytes:
    out = BytesWriter()
    write_shortstr(out, text)
    return out.getvalue()


@final
class Reader:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0
        # A bit shares the octet of the one before it if nothing was read in between.
        self._bits_end = -1
        self._bit_mask = 0

    def _take(self, size: int) -> int:
        start = self._at
        if start + size > len(self._data):
            raise AmqpError(Reply.FRAME_ERROR, "a field runs past the end of the frame")
        self._at = start + size
        return start

    def bit(self) -> bool:
        if self._bits_end == self._at and self._bit_mask != _LAST_BIT:
            self._bit_mask <<= 1
        else:
            self._bits_end = self._take(1) + 1
            self._bit_mask = 1
        return self._data[self._at - 1] & self._bit_mask != 0

    def octet(self) -> int:
        return self._data[self._take(1)]

    def short(self) -> int:
        return int(read_u16_be(self._data, self._take(2)))

    def long(self) -> int:
        return int(read_u32_be(self._data, self._take(4)))

    def longlong(self) -> int:
        return int(read_u64_be(self._data, self._take(8)))

    def timestamp(self) -> int:
        return self.longlong()

    def shortstr(self) -> str:
        start = self._take(self.octet())
        return decode_text(self._data, start, self._at)

    def longstr(self) -> bytes:
        start = self._take(self.long())
        return self._data[start : self._at]

    def table(self) -> Table:
        start = self._at
        self._take(self.long())
        return decode_table(self._data[start : self._at])

    def finish(self) -> None:
        if self._at != len(self._data):
            raise AmqpError(Reply.FRAME_ERROR, f"{len(self._data) - self._at} bytes follow the last field")


@final
class Writer:
    def __init__(self) -> None:
        self._out = BytesWriter()
        # A bit shares the octet of the one before it if nothing was written in between.
        self._bits_end = -1
        self._bit_mask = 0
        self._bits = 0

    def bit(self, value: bool) -> None:
        if self._bits_end == len(self._out) and self._bit_mask != _LAST_BIT:
            self._bit_mask <<= 1
        else:
            self._out.append(0)
            self._bits_end = len(self._out)
            self._bit_mask = 1
            self._bits = 0
        if value:
            self._bits |= self._bit_mask
            self._out[self._bits_end - 1] = self._bits

    def octet(self, value: int) -> None:
        self._out.append(_unsigned(value, 8))

    def short(self, value: int) -> None:
        write_u16_be(self._out, _unsigned(value, 16))

    def long(self, value: int) -> None:
        write_u32_be(self._out, _unsigned(value, 32))

    def longlong(self, value: int) -> None:
        write_u64_be(self._out, _unsigned(value, 64))

    def timestamp(self, value: int) -> None:
        self.longlong(value)

    def shortstr(self, value: str) -> None:
        write_shortstr(self._out, value)

    def longstr(self, value: bytes) -> None:
        self.long(len(value))
        self._out.write(value)

    def table(self, value: Table) -> None:
        write_table(self._out, value)

    def getvalue(self) -> bytes:
        return self._out.getvalue()


def _unsigned(value: int, bits: int) -> int:
    if value < 0 or value.bit_length() > bits:
        raise AmqpError(Reply.SYNTAX_ERROR, f"{value} does not fit an unsigned field of {bits} bits")
    return value
