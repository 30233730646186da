"""A member's ports: which front end is on each, and with which certificates."""

from __future__ import annotations

import errno
import logging
import signal
import socket
import ssl
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Final

import attrs
import trio

from qcluster.config import Address, CertificateName
from qcluster.loop.socket import Socket
from qcluster.loop.tls import Tls
from qcluster.runtime import tcp
from qcluster.runtime.certificates import CertificateError, Certificates, refresh
from qcluster.runtime.edge import Edge
from qcluster.runtime.errors import FatalError, explain

log = logging.getLogger(__name__)

WATCH_INTERVAL_S: Final = 1.0


@attrs.frozen
class ServerTls:
    files: Tls
    clients: ssl.VerifyMode
    name: CertificateName = "common-name"


@attrs.frozen
class Listener:
    # The front end, as its URLs name it without TLS.
    protocol: str
    address: Address
    # The setting that moves it.
    flag: str
    tls: ServerTls | None = None
    # Nobody chose its port, so the member starts without it if that is taken.
    is_optional: bool = False

    @property
    def url(self) -> str:
        return f"{self.protocol}{'s' if self.tls else ''}://{self.address}"


class Ports:
    """Binds at once, and raises FatalError if it cannot. `stack` closes the sockets."""

    def __init__(self, listeners: Iterable[Listener], stack: ExitStack) -> None:
        self._certificates: dict[ServerTls | None, Certificates] = {}
        self._for_links: dict[Tls, Certificates] = {}
        self._bound: list[tuple[Listener, socket.socket]] = []
        self.listening: list[Listener] = []
        self.warnings: list[str] = []
        for listener in sorted(listeners, key=lambda listener: listener.is_optional):
            if listener.tls is not None and listener.tls not in self._certificates:
                self._load(listener.tls)
            try:
                self._bound += [(listener, stack.enter_context(raw)) for raw in _listen(listener)]
                self.listening.append(listener)
            except FatalError as error:
                if not listener.is_optional:
                    raise
                self.warnings.append(f"starting without this port: {error}")

    def _load(self, tls: ServerTls) -> None:
        try:
            self._certificates[tls] = Certificates(tls.files, tls.clients, tls.name)
            if tls.files.ca_file is not None:
                self._for_links[tls.files] = Certificates(tls.files)
        except CertificateError as error:
            raise FatalError(str(error)) from None
        # A reload that comes while the member starts or stops must not kill it.
        signal.signal(signal.SIGHUP, signal.SIG_IGN)

    def serve(self, edge: Edge, front_ends: Mapping[str, Callable[[Socket], object]]) -> None:
        edge.handshakes.own = self._for_links
        for listener, raw in self._bound:
            edge.serve(raw, front_ends[listener.protocol], self._certificates.get(listener.tls))

    async def keep_certificates_fresh(self) -> None:
        if not self._certificates:
            return
        with trio.open_signal_receiver(signal.SIGHUP) as hangups:
            while True:
                with trio.move_on_after(WATCH_INTERVAL_S) as waiting:
                    await anext(hangups)
                    log.info("reloading the TLS certificates on SIGHUP")
                await refresh(
                    *self._certificates.values(), *self._for_links.values(), force=not waiting.cancelled_caught
                )


def _listen(listener: Listener) -> list[socket.socket]:
    address, flag = listener.address, listener.flag
    try:
        return tcp.listen(address.host, address.port)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            advice = f"stop what is using that port, or choose another {flag}"
        elif isinstance(error, PermissionError):
            advice = f"choose a {flag} above 1023"
        else:
            advice = "--host must be an address of this machine"
        protocol = listener.protocol.upper() + (" over TLS" if listener.tls else "")
        raise FatalError(f"cannot listen for {protocol} on {address}: {explain(error)}; {advice}") from None
