"""What the generated method classes share."""

from typing import ClassVar

from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import Reader, Writer


class Method:  # noqa: PLW1641 (mutable, so unhashable on purpose)
    __slots__ = ()

    CLASS_ID: ClassVar[int]
    METHOD_ID: ClassVar[int]
    NAME: ClassVar[str]
    HAS_CONTENT: ClassVar[bool] = False
    FIELDS: ClassVar[tuple[str, ...]] = ()

    def read_fields(self, reader: Reader) -> None:
        """Set every attribute from the bytes that follow the ids."""

    def write_fields(self, writer: Writer) -> None:
        """Write the bytes that follow the ids."""

    def encode(self) -> bytes:
        """The payload of this method's frame, ids included."""
        writer = Writer()
        writer.short(self.CLASS_ID)
        writer.short(self.METHOD_ID)
        self.write_fields(writer)
        return writer.getvalue()

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in self.FIELDS)

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={_show(getattr(self, name))}" for name in self.FIELDS)
        return f"{type(self).__name__}({fields})"


def _show(value: object) -> str:
    # A longstr can hold a password, and reprs end up in logs.
    return f"<{len(value)} bytes>" if isinstance(value, bytes) else repr(value)


def decode_among(methods: dict[tuple[int, int], type[Method]], payload: bytes) -> Method:
    """Decode a method frame's payload, which must be exactly one of `methods`."""
    if len(payload) < 4:
        raise AmqpError(Reply.FRAME_ERROR, f"a method frame of {len(payload)} bytes is too short to name a method")
    reader = Reader(payload)
    ids = reader.short(), reader.short()
    method_class = methods.get(ids)
    if method_class is None:
        raise AmqpError(Reply.NOT_IMPLEMENTED, f"unknown method {ids[1]} of class {ids[0]}")
    method = method_class.__new__(method_class)
    try:
        method.read_fields(reader)
        reader.finish()
    except AmqpError as error:
        raise AmqpError(error.code, f"cannot decode {method.NAME}: {error.detail}") from None
    return method
