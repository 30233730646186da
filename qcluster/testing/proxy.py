"""The process that carries the links between members, and stalls or breaks them on command.

Each member advertises a port of this process. Who dialled it is in the link's Connection.Start-Ok. A cut only stops
the copying, so nothing is refused or lost: both ends hear silence, and the stream goes on when the cut is lifted.

Commands come as lines of JSON on standard input, and each is answered with a line once it has taken effect.
"""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import signal
import socket
import struct
import sys
from typing import Any, Final

import trio
from trio.socket import SocketType

from qcluster.runtime import process, tcp
from qcluster.testing.ports import HOST
from qcluster.wire.errors import AmqpError
from qcluster.wire.frames import PROTOCOL_HEADER, FrameReader
from qcluster.wire.method import decode_among
from qcluster.wire.methods import METHODS, ConnectionStartOk

READ_BYTES: Final = 256 << 10
START_OK_MAX_BYTES: Final = 64 << 10
MEMBER_POLL_S: Final = 0.02
OWNER_POLL_S: Final = 0.5


class Door:
    """A member's advertised port. It listens only while the member does, because a refusal is how a kill shows."""

    def __init__(self, proxy: Proxy, name: str, port: int, member_port: int) -> None:
        self._proxy = proxy
        self._name = name
        self._port = port
        self._member_port = member_port
        self._listener: socket.socket | None = None

    def open(self) -> None:
        if self._listener is None:
            (self._listener,) = tcp.listen(HOST, self._port)
            self._proxy.nursery.start_soon(self._accept, self._listener)

    def close(self) -> None:
        if self._listener is not None:
            trio.lowlevel.notify_closing(self._listener)
            self._listener.close()
            self._listener = None

    async def open_when_member_listens(self) -> None:
        while True:
            if self._listener is None:
                with contextlib.suppress(OSError):
                    (await tcp.connect(HOST, self._member_port)).close()
                    self.open()
            await trio.sleep(MEMBER_POLL_S)

    async def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(trio.ClosedResourceError):
            while self._listener is listener:
                for near, _, _ in await tcp.accept_some(listener):
                    self._proxy.nursery.start_soon(self._carry, trio.socket.from_stdlib_socket(near))

    async def _carry(self, near: SocketType) -> None:
        with near:
            try:
                far = trio.socket.from_stdlib_socket(await tcp.connect(HOST, self._member_port))
            except OSError:
                self.close()
                return
            with far:
                await Stream(self._proxy, self._name, near, far).run()


class Stream:
    """One TCP connection, from `near` to the member at `far`."""

    def __init__(self, proxy: Proxy, acceptor: str, near: SocketType, far: SocketType) -> None:
        # Stays empty for a client that was redirected here, which no fault touches.
        self.dialler = ""
        self.acceptor = acceptor
        self._proxy = proxy
        self._near, self._far = near, far
        self._scope = trio.CancelScope()

    async def run(self) -> None:
        self._proxy.streams.add(self)
        with self._scope:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._copy, self._far, self._near)
                with contextlib.suppress(OSError):
                    await self._introduce()
                await self._copy(self._near, self._far)
        self._proxy.streams.discard(self)

    def reset(self) -> None:
        for end in (self._near, self._far):
            with contextlib.suppress(OSError):
                end.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self._scope.cancel()

    async def _introduce(self) -> None:
        missing = len(PROTOCOL_HEADER)
        while missing and (data := await self._near.recv(missing)):
            missing -= len(data)
            await _send_all(self._far, data)
        held, reader = b"", FrameReader(START_OK_MAX_BYTES)
        with contextlib.suppress(AmqpError):
            while data := await self._near.recv(READ_BYTES):
                held += data
                reader.feed(data)
                if reader.advance():
                    if isinstance(method := decode_among(METHODS, reader.payload()), ConnectionStartOk):
                        self.dialler = str(method.client_properties.get("member", ""))
                    break
        if door := self._proxy.doors.get(self.dialler):
            # It is about to be dialled back, perhaps before the next poll.
            door.open()
            await self._await_both_ways()
        await _send_all(self._far, held)

    async def _await_both_ways(self) -> None:
        """No connection forms across a cut, even a one-way one, and one that the dialler gives up leaves no trace."""

        async def end_with_dialler() -> None:
            await trio.lowlevel.wait_readable(self._near)
            self._scope.cancel()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_with_dialler)
            await self._proxy.await_open((self.dialler, self.acceptor), (self.acceptor, self.dialler))
            nursery.cancel_scope.cancel()

    async def _copy(self, source: SocketType, target: SocketType) -> None:
        while True:
            try:
                data = await source.recv(READ_BYTES)
            except OSError:
                data = b""
            # The end of the stream waits too: it is a packet like any other.
            way = (self.dialler, self.acceptor) if source is self._near else (self.acceptor, self.dialler)
            await self._proxy.await_open(way)
            try:
                if not data:
                    target.shutdown(socket.SHUT_WR)
                    return
                await _send_all(target, data)
            except OSError:
                return


async def _send_all(target: SocketType, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[await target.send(rest) :]


class Proxy:
    def __init__(self, nursery: trio.Nursery) -> None:
        self.nursery = nursery
        self.doors: dict[str, Door] = {}
        self.streams: set[Stream] = set()
        # Pairs of sender and receiver.
        self._cuts: set[tuple[str, str]] = set()
        self._healed = trio.Event()

    async def await_open(self, *ways: tuple[str, str]) -> None:
        while not self._cuts.isdisjoint(ways):
            await self._healed.wait()

    def obey(self, command: list[Any]) -> int:
        """Returns how many connections it reset."""
        match command:
            case ["add", name, port, member_port]:
                self.doors[name] = Door(self, name, port, member_port)
                self.nursery.start_soon(self.doors[name].open_when_member_listens)
            case ["refuse", name]:
                self.doors[name].close()
            case ["cut", ways]:
                self._cuts.update(map(tuple, ways))
            case ["heal"]:
                self._cuts.clear()
                self._healed.set()
                self._healed = trio.Event()
            case ["reset", ways]:
                chosen = {stream for stream in self.streams if [stream.dialler, stream.acceptor] in ways}
                for stream in chosen:
                    stream.reset()
                self.streams -= chosen
                return len(chosen)
        return 0


async def _serve(owner: int) -> None:
    async with trio.open_nursery() as nursery, trio.lowlevel.FdStream(sys.stdin.fileno()) as commands:
        proxy, rest = Proxy(nursery), b""
        # The end of the input is not enough: a process that the owner forked may hold it open.
        while os.getppid() == owner:
            with trio.move_on_after(OWNER_POLL_S):
                if not (data := await commands.receive_some()):
                    break
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    with contextlib.suppress(BrokenPipeError):
                        print(proxy.obey(json.loads(line)), flush=True)
        nursery.cancel_scope.cancel()


def main(owner: str, scratch: str) -> None:
    """Serves until the owner kills it. If the owner dies first, ends the members, which are in its process group."""
    # Sent to a group that loses its parent while one of its processes is stopped.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    process.raise_open_file_limit()
    trio.run(_serve, int(owner))
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(*sys.argv[1:])
