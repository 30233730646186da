"""The AMQP handshake of a link, in which both ends prove the cluster secret."""

from __future__ import annotations

import hmac
from collections.abc import Generator
from typing import TypeVar

from qcluster.cluster.view import Member
from qcluster.loop.loop import Loop
from qcluster.loop.socket import Socket
from qcluster.wire import cluster_methods, methods
from qcluster.wire.cluster_methods import Hello
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.frames import PROTOCOL_HEADER, method_frame
from qcluster.wire.method import Method, decode_among

MECHANISM = "QCLUSTER-HMAC"
CAPABILITY = "cluster-peer"
OLDEST_VERSION = NEWEST_VERSION = 1
NONCE_BYTES = 32
HANDSHAKE_FRAME_MAX = 8192

_METHODS = methods.METHODS | cluster_methods.METHODS

M = TypeVar("M", bound=Method)
# Is sent each method that arrives. Ends with the other end's Hello.
Handshake = Generator[None, Method, Hello]


class Refused(Exception):
    """The other end closed the link, with a reason."""


def decode_method(payload: bytes) -> Method:
    """An AMQP or Cluster method."""
    return decode_among(_METHODS, payload)


def dial(loop: Loop, socket: Socket, secret: bytes, hello: Hello) -> Handshake:
    nonce = loop.random.randbytes(NONCE_BYTES)
    socket.write(PROTOCOL_HEADER)
    start = _expect((yield), methods.ConnectionStart)
    if start.server_properties.get("product") != "qcluster":
        raise Refused("it is not a qcluster member")
    _send(
        socket,
        methods.ConnectionStartOk({"product": "qcluster", "member": hello.member["name"]}, MECHANISM, nonce, "en_US"),
    )
    nonces = nonce + _expect((yield), methods.ConnectionSecure).challenge
    _send(socket, methods.ConnectionSecureOk(_proof(secret, b"dialler", nonces)))
    _expect((yield), methods.ConnectionTune)
    _send(socket, methods.ConnectionTuneOk())
    _send(socket, methods.ConnectionOpen("/", CAPABILITY))
    _expect((yield), methods.ConnectionOpenOk)
    _send(socket, hello)
    theirs = _expect((yield), Hello)
    if not hmac.compare_digest(theirs.proof, _proof(secret, b"acceptor", nonces)):
        raise AmqpError(Reply.ACCESS_REFUSED, "it could not prove the cluster secret")
    _check_hello(theirs)
    return theirs


def accept(loop: Loop, socket: Socket, secret: bytes, their_nonce: bytes, reply: Hello) -> Handshake:
    """Goes on from Connection.Start-Ok. It puts the proof in `reply`, which the caller completes and sends."""
    if len(their_nonce) != NONCE_BYTES:
        raise AmqpError(Reply.ACCESS_REFUSED, f"{MECHANISM} starts with a nonce of {NONCE_BYTES} bytes")
    nonce = loop.random.randbytes(NONCE_BYTES)
    nonces = their_nonce + nonce
    _send(socket, methods.ConnectionSecure(nonce))
    # The dialler proves first, so a stranger gets nothing to guess the secret against.
    response = _expect((yield), methods.ConnectionSecureOk).response
    if not hmac.compare_digest(response, _proof(secret, b"dialler", nonces)):
        raise AmqpError(Reply.ACCESS_REFUSED, "wrong cluster secret; give every member the same QCLUSTER_SECRET")
    _send(socket, methods.ConnectionTune())
    _expect((yield), methods.ConnectionTuneOk)
    if CAPABILITY not in _expect((yield), methods.ConnectionOpen).capabilities.split():
        raise AmqpError(Reply.NOT_ALLOWED, f"a link must require the capability {CAPABILITY}")
    _send(socket, methods.ConnectionOpenOk())
    theirs = _expect((yield), Hello)
    _check_hello(theirs)
    reply.proof = _proof(secret, b"acceptor", nonces)
    return theirs


def _proof(secret: bytes, role: bytes, nonces: bytes) -> bytes:
    return hmac.digest(secret, role + nonces, "sha256")


def _check_hello(hello: Hello) -> None:
    if hello.oldest_version > NEWEST_VERSION or hello.newest_version < OLDEST_VERSION:
        raise AmqpError(
            Reply.NOT_IMPLEMENTED,
            f"no link protocol in common: one member speaks versions {hello.oldest_version} to "
            f"{hello.newest_version} and the other {OLDEST_VERSION} to {NEWEST_VERSION}",
        )
    Member.from_table(hello.member)


def _send(socket: Socket, method: Method) -> None:
    socket.write(method_frame(0, method))


def _expect(method: Method, wanted: type[M]) -> M:
    if isinstance(method, methods.ConnectionClose):
        raise Refused(method.reply_text)
    if not isinstance(method, wanted):
        raise AmqpError(Reply.COMMAND_INVALID, f"expected {wanted.NAME} on a link, not {method.NAME}")
    return method
