"""Listening, accepting and connecting. Each gives plain non-blocking sockets, which are faster than trio's."""

from __future__ import annotations

import errno
import logging
import os
import resource
import socket
from contextlib import suppress
from typing import Final

import trio

from qcluster.runtime.errors import explain

log = logging.getLogger(__name__)

# The system lowers this to its own limit.
LISTEN_BACKLOG: Final = 65535
MAX_ACCEPTS_AT_ONCE: Final = 64
# For the store and for links to other members, which must not fail for want of one.
RESERVED_FILES: Final = 128
ACCEPT_RETRY_S: Final = 0.1
HANG_UP_S: Final = 1.0
OUT_OF_RESOURCES: Final = frozenset({errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM})
# A name often has an IPv6 address too, on a machine without IPv6.
NO_SUCH_ADDRESS_HERE: Final = frozenset({errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT})


def listen(host: str, port: int) -> list[socket.socket]:
    """A listener for each address of `host` that this machine has. Blocks while the name resolves."""
    listeners: list[socket.socket] = []
    found = dict.fromkeys((info[0], info[4]) for info in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
    for family, address in found:
        try:
            both = address[0] == "::" and socket.has_dualstack_ipv6()
            listeners.append(socket.create_server(address, family=family, backlog=LISTEN_BACKLOG, dualstack_ipv6=both))
        except OSError as error:
            if error.errno not in NO_SUCH_ADDRESS_HERE:
                for listener in listeners:
                    listener.close()
                raise
        else:
            listeners[-1].setblocking(False)
    if not listeners:
        raise _os_error(errno.EADDRNOTAVAIL)
    return listeners


async def accept_some(listener: socket.socket) -> list[tuple[socket.socket, str, int]]:
    """Wait for connections, and return each with its peer's host and port."""
    has_warned = False
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            return _accept_waiting(listener)
        except OSError as error:
            if not has_warned:
                has_warned = True
                port = listener.getsockname()[1]
                log.warning("cannot accept connections on port %d until others close: %s", port, explain(error))
        await trio.sleep(ACCEPT_RETRY_S)


def _accept_waiting(listener: socket.socket) -> list[tuple[socket.socket, str, int]]:
    accepted: list[tuple[socket.socket, str, int]] = []
    while len(accepted) < MAX_ACCEPTS_AT_ONCE:
        try:
            raw, address = listener.accept()
        except OSError as error:
            if error.errno in OUT_OF_RESOURCES and not accepted:
                raise
            # None is left, or this one broke while it waited.
            break
        if _is_last_of_files(raw):
            raw.close()
            if not accepted:
                raise _os_error(errno.EMFILE)
            break
        _tune(raw)
        host: str = address[0]
        # A listener on "::" sees IPv4 peers in IPv6 notation.
        accepted.append((raw, host.removeprefix("::ffff:") if "." in host else host, address[1]))
    return accepted


def _is_last_of_files(raw: socket.socket) -> bool:
    """The lowest free number is given out, so every one below it is taken."""
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return limit != resource.RLIM_INFINITY and raw.fileno() >= limit - min(RESERVED_FILES, limit // 4)


async def connect(host: str, port: int) -> socket.socket:
    """Raises OSError, and ConnectionRefusedError only if every address of `host` refused."""
    try:
        stream = await trio.open_tcp_stream(host, port)
    except (ValueError, OverflowError) as error:
        raise OSError(f"not a valid address: {error}") from None
    except OSError as error:
        raise _most_telling(error) from None
    raw = socket.socket(fileno=stream.socket.detach())
    try:
        # Dialling a free port on this machine can pick the same port as its source, and TCP then talks to itself.
        if raw.getsockname() == raw.getpeername():
            raise _os_error(errno.ECONNREFUSED)
        if hasattr(socket, "TCP_NOTSENT_LOWAT"):
            # trio lowers this to 16 KiB, at which most large writes would have to wait.
            raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, 0)
    except OSError:
        raw.close()
        raise
    _tune(raw)
    return raw


async def hang_up(raw: socket.socket) -> None:
    """Let the peer read our last words, which closing with unread input could destroy."""
    with trio.move_on_after(HANG_UP_S), suppress(OSError):
        raw.shutdown(socket.SHUT_WR)
        while True:
            await trio.lowlevel.wait_readable(raw)
            if not raw.recv(1 << 14):
                return


def _most_telling(error: OSError) -> OSError:
    attempts = error.__cause__.exceptions if isinstance(error.__cause__, BaseExceptionGroup) else [error.__cause__]
    errors = [attempt for attempt in attempts if isinstance(attempt, OSError)] or [error]
    return min(errors, key=lambda one: (one.errno in NO_SUCH_ADDRESS_HERE, one.errno == errno.ECONNREFUSED))


def _tune(raw: socket.socket) -> None:
    raw.setblocking(False)
    try:
        raw.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    except OSError:
        pass  # Some systems refuse once the peer has reset. The first read reports that.


def _os_error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
