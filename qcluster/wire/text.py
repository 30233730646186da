"""Strings on the wire. Bytes that are not UTF-8 become surrogates, so any name survives a round trip."""

from typing import Final

from librt.strings import BytesWriter

from qcluster.wire.errors import AmqpError, Reply

MAX_SHORTSTR_BYTES: Final = 255


def decode_text(data: bytes, start: int, end: int) -> str:
    return data[start:end].decode("utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise AmqpError(Reply.SYNTAX_ERROR, f"the string {text[:40]!r} is not valid Unicode") from None


def write_shortstr(out: BytesWriter, text: str) -> None:
    encoded = encode_text(text)
    if len(encoded) > MAX_SHORTSTR_BYTES:
        raise AmqpError(Reply.SYNTAX_ERROR, f"the string starting {text[:40]!r} is over {MAX_SHORTSTR_BYTES} bytes")
    out.append(len(encoded))
    out.write(encoded)
