"""A message's properties, kept as the bytes that arrived: a flag word, then the values whose flags are set."""

from typing import Final, final

from librt.strings import BytesWriter, read_u16_be, read_u32_be, write_u16_be

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.tables import MAX_TABLE_DEPTH, sized_end, skip_table, skip_value
from qcluster.wire.text import decode_text

# Names and types, from the highest flag down. A test holds this, and scan(), to protocol_spec/amqp.toml.
PROPERTIES: Final[list[tuple[str, str]]] = [
    ("content_type", "shortstr"),
    ("content_encoding", "shortstr"),
    ("headers", "table"),
    ("delivery_mode", "octet"),
    ("priority", "octet"),
    ("correlation_id", "shortstr"),
    ("reply_to", "shortstr"),
    ("expiration", "shortstr"),
    ("message_id", "shortstr"),
    ("timestamp", "timestamp"),
    ("type", "shortstr"),
    ("user_id", "shortstr"),
    ("app_id", "shortstr"),
    ("cluster_id", "shortstr"),
]

_CONTENT_TYPE: Final = 0x8000
_CONTENT_ENCODING: Final = 0x4000
_HEADERS: Final = 0x2000
_DELIVERY_MODE: Final = 0x1000
_PRIORITY: Final = 0x0800
_CORRELATION_ID: Final = 0x0400
_REPLY_TO: Final = 0x0200
_EXPIRATION: Final = 0x0100
_MESSAGE_ID: Final = 0x0080
_TIMESTAMP: Final = 0x0040
_TYPE: Final = 0x0020
_USER_ID: Final = 0x0010
_APP_ID: Final = 0x0008
_CLUSTER_ID: Final = 0x0004
_UNDEFINED_FLAGS: Final = 0x0003

_PERSISTENT_MODE: Final = 2

# The names CC and BCC with their length octets, as integers.
_CC: Final = 0x024343
_BCC: Final = 0x03424343
_RECEIVED_FROM: Final = b"x-received-from"
_RECEIVED_FROM_BYTES: Final = 15


@final
class PropertyScan:
    """What a broker needs from every message's properties, found without allocating.

    Each `_at` is the offset of a value's length prefix, or 0 if the property is absent.
    """

    def __init__(self, max_depth: int = MAX_TABLE_DEPTH) -> None:
        self._max_depth = max_depth
        self.persistent = False
        self.priority = 0
        self.headers_at = 0
        self.reply_to_at = 0
        self.expiration_at = 0
        self.user_id_at = 0
        self.has_routing_headers = False
        # Whether it has crossed a federation link.
        self.has_hops = False

    def scan(self, properties: bytes) -> None:
        """Validate all of `properties` and set every attribute. Unrolled, because each message passes here."""
        flags = _read_flags(properties)
        at = 2
        if flags & _CONTENT_TYPE:
            at += 1 + _octet(properties, at)
        if flags & _CONTENT_ENCODING:
            at += 1 + _octet(properties, at)
        self.has_routing_headers = False
        self.has_hops = False
        self.headers_at = 0
        if flags & _HEADERS:
            self.headers_at = at
            at = self._scan_headers(properties, at)
        self.persistent = False
        if flags & _DELIVERY_MODE:
            self.persistent = _octet(properties, at) == _PERSISTENT_MODE
            at += 1
        self.priority = 0
        if flags & _PRIORITY:
            self.priority = _octet(properties, at)
            at += 1
        if flags & _CORRELATION_ID:
            at += 1 + _octet(properties, at)
        self.reply_to_at = 0
        if flags & _REPLY_TO:
            self.reply_to_at = at
            at += 1 + _octet(properties, at)
        self.expiration_at = 0
        if flags & _EXPIRATION:
            self.expiration_at = at
            at += 1 + _octet(properties, at)
        if flags & _MESSAGE_ID:
            at += 1 + _octet(properties, at)
        if flags & _TIMESTAMP:
            at += 8
        if flags & _TYPE:
            at += 1 + _octet(properties, at)
        self.user_id_at = 0
        if flags & _USER_ID:
            self.user_id_at = at
            at += 1 + _octet(properties, at)
        if flags & _APP_ID:
            at += 1 + _octet(properties, at)
        if flags & _CLUSTER_ID:
            at += 1 + _octet(properties, at)
        if at != len(properties):
            raise _wrong_length()

    def _scan_headers(self, properties: bytes, at: int) -> int:
        end = sized_end(properties, at, len(properties))
        at += 4
        while at < end:
            name_bytes = properties[at]
            after = skip_value(properties, at + 1 + name_bytes, end, 1, self._max_depth)
            if name_bytes in (2, 3):
                # The type letter follows the name, so four bytes are there either way.
                head = int(read_u32_be(properties, at))
                if head >> 8 == _CC or head == _BCC:
                    self.has_routing_headers = True
            elif name_bytes == _RECEIVED_FROM_BYTES and properties[at + 1 : at + 1 + name_bytes] == _RECEIVED_FROM:
                self.has_hops = True
            at = after
        return end


def _read_flags(properties: bytes) -> int:
    if len(properties) < 2:
        raise AmqpError(Reply.FRAME_ERROR, "a content header has no property flags")
    flags = int(read_u16_be(properties, 0))
    # Passed on, these would make a consumer's parser look for a second flag word or a fifteenth property.
    if flags & _UNDEFINED_FLAGS:
        raise AmqpError(Reply.FRAME_ERROR, "a content header sets property flags that the basic class does not have")
    return flags


def _octet(properties: bytes, at: int) -> int:
    if at >= len(properties):
        raise _wrong_length()
    return properties[at]


def _wrong_length() -> AmqpError:
    return AmqpError(Reply.FRAME_ERROR, "a content header's length does not match its properties")


def read_shortstr(data: bytes, at: int) -> str:
    if at >= len(data) or at + data[at] >= len(data):
        raise AmqpError(Reply.FRAME_ERROR, "a short string runs past the end of its frame")
    return decode_text(data, at + 1, at + 1 + data[at])


def split_properties(properties: bytes) -> dict[str, bytes]:
    """Each property that is present, by name, with its encoded value (length prefix included)."""
    flags = _read_flags(properties)
    values: dict[str, bytes] = {}
    at = 2
    for index, (name, type_name) in enumerate(PROPERTIES):
        if flags & (_CONTENT_TYPE >> index):
            if type_name == "shortstr":
                after = at + 1 + _octet(properties, at)
            elif type_name == "table":
                after = skip_table(properties, at, len(properties))
            else:
                after = at + (1 if type_name == "octet" else 8)
            values[name] = properties[at:after]
            at = after
    if at != len(properties):
        raise _wrong_length()
    return values


def join_properties(values: dict[str, bytes]) -> bytes:
    flags = 0
    present: list[str] = []
    for index, (name, _) in enumerate(PROPERTIES):
        if name in values:
            flags |= _CONTENT_TYPE >> index
            present.append(name)
    if len(present) != len(values):
        unknown = ", ".join([name for name in values if name not in present])
        raise AmqpError(Reply.SYNTAX_ERROR, f"unknown message properties: {unknown}")
    out = BytesWriter()
    write_u16_be(out, flags)
    for name in present:
        out.write(values[name])
    return out.getvalue()
