"""TLS between a `Socket` and its TCP connection. The logic sees only plain text."""

from __future__ import annotations

import logging
import socket
import ssl
from contextlib import suppress
from typing import TYPE_CHECKING, Final

import attrs
import trio
from trio.lowlevel import wait_readable, wait_writable

from qcluster.config import HANDSHAKE_TIMEOUT_S
from qcluster.loop.socket import Socket
from qcluster.loop.tls import TLS_FAILED, Tls
from qcluster.runtime.certificates import CertificateError, Certificates, refresh
from qcluster.runtime.errors import explain
from qcluster.runtime.transport import CLOSED_THERE, Transport

if TYPE_CHECKING:
    from qcluster.runtime.edge import Edge

log = logging.getLogger(__name__)

# The most text in one record. OpenSSL may hold that much back from an earlier read.
RECORD_BYTES: Final = 16 << 10
HANDSHAKE_THREADS: Final = 2
MAX_DIAL_CONTEXTS: Final = 256
QUIET_AFTER_WARNING_S: Final = 1.0


class Session:
    def __init__(self, context: ssl.SSLContext, server_name: str | None = None) -> None:
        self.incoming, self.outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self.ssl = context.wrap_bio(self.incoming, self.outgoing, server_name is None, server_name)

    async def shake_hands(self, raw: socket.socket, threads: trio.CapacityLimiter, timeout_s: float) -> None:
        """Raises OSError."""
        with trio.move_on_after(timeout_s):
            if self.ssl.server_side:
                await self._receive(raw)
            try:
                # A signature takes milliseconds, so a crowd that connects at once would hold up every message.
                while not await trio.to_thread.run_sync(self._step, limiter=threads):
                    await self._send(raw)
                    await self._receive(raw)
            except ssl.SSLError:
                with suppress(OSError):
                    raw.send(self.outgoing.read())  # The alert tells the peer why.
                raise
            await self._send(raw)
            return
        raise TimeoutError(f"the TLS handshake took over {timeout_s:g} s (handshake-timeout-s)")

    def _step(self) -> bool:
        try:
            self.ssl.do_handshake()
        except ssl.SSLWantReadError:
            return False
        return True

    async def _send(self, raw: socket.socket) -> None:
        data = self.outgoing.read()
        while data:
            try:
                data = data[raw.send(data) :]
            except BlockingIOError:
                await wait_writable(raw)

    async def _receive(self, raw: socket.socket) -> None:
        while True:
            await wait_readable(raw)
            with suppress(BlockingIOError):
                if not self.incoming.write(raw.recv(RECORD_BYTES)):
                    raise ConnectionError(f"{CLOSED_THERE} during the TLS handshake")
                return


class Handshakes:
    """What the TLS connections of one edge share."""

    def __init__(self) -> None:
        self.timeout_s = HANDSHAKE_TIMEOUT_S
        # Apart, so that a crowd of clients does not delay this member's own dials.
        self._accepting = trio.CapacityLimiter(HANDSHAKE_THREADS)
        self._dialling = trio.CapacityLimiter(HANDSHAKE_THREADS)
        # Loaded at start, so that a link has good certificates even if the files are bad when it first dials.
        self.own: dict[Tls, Certificates] = {}
        self._for_dials: dict[Tls, Certificates] = {}
        self._quiet_until = 0.0

    async def accept(self, raw: socket.socket, end: Socket, certificates: Certificates) -> Session | None:
        session = Session(certificates.context)
        try:
            await session.shake_hands(raw, self._accepting, self.timeout_s)
        except OSError as error:
            # A load balancer's probe only connects and leaves.
            is_news = not isinstance(error, ConnectionError) and trio.current_time() >= self._quiet_until
            if is_news:
                self._quiet_until = trio.current_time() + QUIET_AFTER_WARNING_S
            level = logging.WARNING if is_news else logging.DEBUG
            log.log(level, "refused a connection from %s:%d: %s", end.host, end.port, explain(error))
            return None
        _describe(end, session, certificates)
        return session

    async def dial(self, raw: socket.socket, end: Socket, tls: Tls) -> Session:
        """Raises OSError."""
        try:
            certificates = await self._certificates(attrs.evolve(tls, server_name=None))
            session = Session(certificates.context, (tls.server_name or end.host).removesuffix("."))
        except (CertificateError, ValueError, TypeError) as error:
            raise OSError(f"{TLS_FAILED}{error}") from None
        await session.shake_hands(raw, self._dialling, self.timeout_s)
        _describe(end, session, certificates)
        return session

    async def _certificates(self, files: Tls) -> Certificates:
        if (known := self.own.get(files) or self._for_dials.get(files)) is not None:
            await refresh(known)
            return known
        made = self._for_dials[files] = await trio.to_thread.run_sync(Certificates, files, abandon_on_cancel=True)
        if len(self._for_dials) > MAX_DIAL_CONTEXTS:
            del self._for_dials[next(iter(self._for_dials))]
        return made


def _describe(end: Socket, session: Session, certificates: Certificates) -> None:
    end.tls_version = session.ssl.version() or "TLS"
    # Empty unless it was verified.
    if certificate := session.ssl.getpeercert():
        end.peer_name = certificates.name_in(certificate)


class TlsTransport(Transport):
    """The backlog holds encrypted bytes, so congestion and closing work as they do without TLS."""

    def __init__(self, edge: Edge, end: Socket, session: Session | None = None) -> None:
        super().__init__(edge, end)
        self._session = session
        self._written_early = b""
        self._has_ended = False
        self._first_reader = trio.lowlevel.ParkingLot()
        self._read_error: ssl.SSLError | None = None

    async def _prepare(self, raw: socket.socket) -> None:
        assert self._end.dial_tls is not None
        self._session = await self._edge.handshakes.dial(raw, self._end, self._end.dial_tls)
        early, self._written_early = self._written_early, b""
        self._write(early)

    def _unpark(self) -> None:
        if self._first_reader:
            self._is_parked = False
            self._first_reader.unpark()
        else:
            super()._unpark()

    async def _start_reading(self) -> None:
        # The first data may have come with the end of the handshake.
        while self._end.paused and self._write_error is None:
            self._is_parked = True
            await self._first_reader.park()
        buffer = self._edge.read_buffer
        if self._is_open and (size := self._decrypt(buffer)):
            self._edge.turn(self._end.handler.received, buffer[:size].tobytes())
        await super()._start_reading()

    def _receive(self) -> bytes:
        assert self._session is not None
        buffer = self._edge.read_buffer
        if self._read_error is not None:
            raise self._read_error
        # Less than fits, so that no text is left inside OpenSSL, where no poll would find it.
        if self._has_ended or not (size := self._raw.recv_into(buffer, len(buffer) - 2 * RECORD_BYTES)):
            return b""
        self._session.incoming.write(buffer[:size])
        if size := self._decrypt(buffer):
            return buffer[:size].tobytes()
        raise BlockingIOError

    def _decrypt(self, buffer: memoryview) -> int:
        session, size = self._session, 0
        assert session is not None
        try:
            while session.incoming.pending and not self._has_ended:
                count: int = session.ssl.read(RECORD_BYTES, buffer[size:])  # type: ignore[assignment]
                size += count
                self._has_ended = not count
        except ssl.SSLWantReadError:
            pass
        except ssl.SSLError as error:
            self._has_ended = True
            self._read_error = None if isinstance(error, ssl.SSLZeroReturnError) else error
        if self._has_ended:
            # Wakes the reader, which reports the end after the text that came before it.
            self._shut_down(socket.SHUT_RD)
        if session.outgoing.pending:
            super()._write(session.outgoing.read())
            self._end.touch()
        return size

    def _write(self, data: bytes) -> None:
        session = self._session
        if session is None:
            self._written_early += data
            self._end.unsent = len(self._written_early)
            return
        rest, records = memoryview(data), []
        # After a failure, which the reader reports, nothing more can be sent.
        with suppress(ssl.SSLError):
            while rest:
                # In pieces, as OpenSSL's buffer never shrinks.
                rest = rest[session.ssl.write(rest[: 4 * RECORD_BYTES]) :]
                records.append(session.outgoing.read())
        super()._write(b"".join(records))

    def _write_parts(self, parts: list[bytes]) -> None:
        self._write(b"".join(parts))

    async def _linger(self) -> None:
        assert self._session is not None
        with suppress(ssl.SSLError):
            self._session.ssl.unwrap()
        self._backlog += self._session.outgoing.read()
        await super()._linger()
