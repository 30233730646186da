"""AMQP 0-8 and 0-9. They differ from 0-9-1 in a few method numbers and layouts, so frames are adapted at the door."""

from __future__ import annotations

import attrs

from qcluster.wire import methods
from qcluster.wire.frames import PROTOCOL_HEADER
from qcluster.wire.method import Method

_EMPTY_TABLE = bytes(4)


def _ids(class_id: int, method_id: int) -> bytes:
    return class_id.to_bytes(2, "big") + method_id.to_bytes(2, "big")


def _ids_of(method: type[Method]) -> bytes:
    return _ids(method.CLASS_ID, method.METHOD_ID)


@attrs.frozen
class Dialect:
    name: str
    # As Connection.Start states it.
    version: tuple[int, int]
    can_redirect: bool = False
    # The ids that it uses in place of ours.
    renumbered: dict[bytes, bytes] = attrs.Factory(dict)
    is_0_8: bool = False

    def encode(self, method: Method) -> bytes:
        payload = method.encode()
        if self.is_0_8 and isinstance(method, methods.ChannelOpenOk):
            return payload[:4]
        theirs = self.renumbered.get(payload[:4])
        return payload if theirs is None else theirs + payload[4:]

    def decode(self, payload: bytes) -> Method:
        for ours, theirs in self.renumbered.items():
            if payload.startswith(theirs):
                payload = ours + payload[4:]
                break
        if self.is_0_8 and payload.startswith(_ids_of(methods.BasicConsume)) and _ends_after_flags(payload):
            payload += _EMPTY_TABLE
        return methods.decode_method(payload)


def _ends_after_flags(consume: bytes) -> bool:
    """Qpid's 0-8 has an arguments table after the ticket, queue, tag and flags. The published one has none."""
    at = 6
    for _ in range(2):
        at += 1 + (consume[at] if at < len(consume) else 0)
    return at + 1 == len(consume)


_0_8 = Dialect(
    "0-8",
    (8, 0),
    can_redirect=True,
    renumbered={
        _ids_of(methods.ConnectionRedirect): _ids(10, 50),
        _ids_of(methods.ConnectionClose): _ids(10, 60),
        _ids_of(methods.ConnectionCloseOk): _ids(10, 61),
    },
    is_0_8=True,
)

# By protocol header.
DIALECTS = {
    PROTOCOL_HEADER: Dialect("0-9-1", (0, 9)),
    b"AMQP\x01\x01\x00\x09": Dialect("0-9", (0, 9), can_redirect=True),
    b"AMQP\x01\x01\x08\x00": _0_8,
    # Early Python and Ruby clients say 9-1 and speak 0-8.
    b"AMQP\x01\x01\x09\x01": _0_8,
}
