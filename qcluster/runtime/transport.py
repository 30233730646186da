"""The real TCP connection behind one `Socket`."""

from __future__ import annotations

import socket
from typing import TYPE_CHECKING, Final

import trio
from trio.lowlevel import wait_readable, wait_writable

from qcluster.loop.socket import Socket
from qcluster.runtime import tcp
from qcluster.runtime.errors import explain

if TYPE_CHECKING:
    from qcluster.runtime.edge import Edge

# How long a closed socket may take to write what is left and to see the peer close too.
CLOSE_TIMEOUT_S: Final = 3.0
# Large frames cost little for their size. Reads of 1 MB measured slower than these.
LARGE_READ_BYTES: Final = 512 << 10
# The kernel refuses a gathering write of more pieces.
MAX_PARTS: Final = 1024
CLOSED_HERE: Final = "closed by this member"
CLOSED_THERE: Final = "closed by the other end"


class Transport:
    """The poller reads. One task lasts as long as the connection, and another only while a write has to wait."""

    # These are set while `_is_open`.
    _raw: socket.socket
    _nursery: trio.Nursery

    def __init__(self, edge: Edge, end: Socket) -> None:
        self._edge = edge
        self._end = end
        self._backlog = bytearray()
        self._is_open = False
        self._has_writer = False
        self._write_error: OSError | None = None
        self._reason: str | None = None
        # Covers the dial, and then the open connection.
        self._scope = trio.CancelScope()
        self._is_watched = False
        self._is_parked = False

    def obey(self) -> None:
        """Do what the logic asked of the socket in the turn that is ending."""
        end = self._end
        was_congested = end.is_congested()
        if end.spliced_bytes:
            self._write_parts(end.take_parts())
        elif data := end.take_output():
            self._write(data)
        if end.closing:
            self.close()
        elif (was_congested or self._backlog) and self._is_open and not self._has_writer:
            self._start_writer()
        if self._is_parked and not end.paused:
            self._unpark()

    def close(self, reason: str = CLOSED_HERE) -> None:
        if self._reason is None:
            self._reason = reason
            self._is_open = False
            self._set_watched(False)
            self._scope.cancel()

    async def dial(self) -> None:
        raw: socket.socket | None = None
        try:
            with self._scope:
                raw = await tcp.connect(self._end.host, self._end.port)
                try:
                    await self._prepare(raw)
                except BaseException:
                    raw.close()
                    raise
        except OSError as error:
            self._report_lost(explain(error), refused=isinstance(error, ConnectionRefusedError))
            return
        if raw is not None and self._reason is None:
            self._scope = trio.CancelScope()
            await self.run(raw, was_dialled=True)
            return
        if raw is not None:
            raw.close()
        self._report_lost(CLOSED_HERE)

    async def run(self, raw: socket.socket, *, was_dialled: bool = False) -> None:
        self._raw = raw
        with raw:
            with self._scope:
                async with trio.open_nursery() as self._nursery:
                    self._is_open = self._reason is None
                    if self._backlog:
                        self._start_writer()
                    if was_dialled:
                        self._edge.turn(self._end.handler.connected)
                    try:
                        await self._start_reading()
                        await trio.sleep_forever()
                    finally:
                        self._is_open = False
                        self._set_watched(False)
            # At once, so that a peer that does not read cannot delay the logic's cleaning up.
            self._report_lost(self._reason or CLOSED_HERE)
            await self._linger()

    async def _prepare(self, raw: socket.socket) -> None:
        """What a dialled connection needs before the logic may use it. Raises OSError."""

    def _receive(self) -> bytes:
        """Empty at the end of the stream. Raises OSError."""
        if self._end.has_large_frames:
            return self._raw.recv(LARGE_READ_BYTES)
        buffer = self._edge.read_buffer
        return buffer[: self._raw.recv_into(buffer)].tobytes()

    async def _start_reading(self) -> None:
        self._set_watched(self._is_open)

    def _set_watched(self, is_watched: bool) -> None:
        if is_watched and not self._is_watched:
            self._edge.poller.watch(self._raw.fileno(), self._read)
        elif self._is_watched and not is_watched:
            self._edge.poller.forget(self._raw.fileno())
        self._is_watched = is_watched

    def _unpark(self) -> None:
        self._is_parked = False
        self._set_watched(self._is_open)

    def _read(self) -> int:
        """Once, even when more is known to be there, so that the other sockets get their turn."""
        end = self._end
        if not self._is_open:
            return 0
        if end.paused:
            self._is_parked = True
            self._set_watched(False)
            if self._write_error is not None:
                self.close(explain(self._write_error))
            return 0
        try:
            data = self._receive()
        except BlockingIOError:
            return 0
        except OSError as error:
            self.close(explain(error))
            return 0
        if size := len(data):
            end.received_bytes += size
            self._edge.turn(end.handler.received, data)
        else:
            self.close(CLOSED_THERE if self._write_error is None else explain(self._write_error))
        return size

    def _write(self, data: bytes) -> None:
        if self._is_open and not self._backlog:
            sent = self._send(data)
            if sent == len(data):
                return
            self._backlog += memoryview(data)[sent:]
        else:
            self._backlog += data
        self._end.unsent = len(self._backlog)

    def _write_parts(self, parts: list[bytes]) -> None:
        sent = 0
        if self._is_open and not self._backlog:
            try:
                sent = self._raw.sendmsg(parts[:MAX_PARTS])
            except BlockingIOError:
                pass
            except OSError as error:
                self._fail_writing(error)
                return
        for part in parts:
            if sent < len(part):
                self._backlog += memoryview(part)[sent:]
            sent = max(sent - len(part), 0)
        self._end.unsent = len(self._backlog)

    def _send(self, data: bytes | bytearray) -> int:
        """How much of `data` needs no more writing."""
        try:
            return self._raw.send(data)
        except BlockingIOError:
            return 0
        except OSError as error:
            self._fail_writing(error)
            return len(data)

    def _fail_writing(self, error: OSError) -> None:
        # The reader ends the connection, after the peer's last bytes: they often say why it left.
        self._write_error = self._write_error or error
        self._shut_down(socket.SHUT_RDWR)
        if self._is_parked:
            self._unpark()

    def _shut_down(self, how: int) -> None:
        try:
            self._raw.shutdown(how)
        except OSError:
            pass  # It is broken already, which the next read finds.

    def _start_writer(self) -> None:
        self._has_writer = True
        self._nursery.start_soon(self._write_until_drained)

    async def _write_until_drained(self) -> None:
        await self._write_backlog()
        self._has_writer = False
        if self._is_open and self._write_error is None:
            self._edge.turn(self._end.handler.drained)

    async def _write_backlog(self) -> None:
        while self._backlog:
            await wait_writable(self._raw)
            del self._backlog[: self._send(self._backlog)]
            self._end.unsent = len(self._backlog)

    def _report_lost(self, reason: str, *, refused: bool = False) -> None:
        del self._edge.transports[self._end]
        self._edge.turn(self._end.handler.lost, reason, refused)

    async def _linger(self) -> None:
        # Closing with unread input sends a reset, which can destroy what the peer has not read yet.
        with trio.move_on_after(CLOSE_TIMEOUT_S):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._discard_input)
                await self._write_backlog()
                self._shut_down(socket.SHUT_WR)
        self._backlog = bytearray()

    async def _discard_input(self) -> None:
        while True:
            await wait_readable(self._raw)
            try:
                if not self._raw.recv_into(self._edge.read_buffer):
                    return
            except BlockingIOError:
                continue
            except OSError:
                return
