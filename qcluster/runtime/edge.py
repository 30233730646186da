"""Drives a `Loop` from trio: every call into the logic is one turn, and goes through here."""

from __future__ import annotations

import math
import socket
import time
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from random import SystemRandom
from typing import Final, TypeVar, TypeVarTuple

import trio

from qcluster.loop.loop import Job, Loop
from qcluster.loop.pending import Pending
from qcluster.loop.socket import Socket
from qcluster.runtime import tcp
from qcluster.runtime.certificates import Certificates
from qcluster.runtime.poller import Poller
from qcluster.runtime.tls import Handshakes, TlsTransport
from qcluster.runtime.transport import Transport
from qcluster.runtime.workers import Workers

T = TypeVar("T")
Args = TypeVarTuple("Args")
Accept = Callable[[Socket], object]

# The most that one turn takes from a socket: enough to spread the turn's cost, too little to hold up the others.
READ_BYTES: Final = 256 << 10
# How long the last bytes may delay the end of the process.
EXIT_FLUSH_S: Final = 1.0


class Edge:
    """Made by `open_edge`."""

    def __init__(self, nursery: trio.Nursery, poller: Poller) -> None:
        self._clock = trio.lowlevel.current_clock().current_time
        self.loop = Loop(SystemRandom(), self._clock(), time.time_ns() // 1_000_000)
        # Shared by reads, most of which are short: a plain `recv` would allocate this much for each.
        self.read_buffer = memoryview(bytearray(READ_BYTES))
        self.transports: dict[Socket, Transport] = {}
        self.handshakes = Handshakes()
        self.poller = poller
        self._nursery = nursery
        self._is_halted = False
        self._alarm = trio.CancelScope()
        self._alarm_at = math.inf
        self._services: list[trio.CancelScope] = []
        self._workers = Workers(self._job_finished, self._job_failed)
        nursery.start_soon(self._run_timers, self._new_service())
        nursery.start_soon(self._run_poller, self._new_service())

    def turn(self, function: Callable[[*Args], object], *args: *Args) -> None:
        """Run `function` in a turn of its own. Not for the logic, which is in a turn already."""
        if self._is_halted:
            return
        loop = self.loop
        loop.now = self._clock()
        loop.wall_ms = time.time_ns() // 1_000_000
        try:
            function(*args)
            loop.finish_turn()
        except BaseException:
            # Other tasks run before the exception has cancelled them, and must not act on half a turn.
            self._is_halted = True
            raise
        for dialled in loop.take_dials():
            self.transports[dialled] = (Transport if dialled.dial_tls is None else TlsTransport)(self, dialled)
            self._nursery.start_soon(self.transports[dialled].dial)
        for touched in loop.take_touched():
            transport = self.transports.get(touched)
            if transport is None:
                touched.take_output()
            else:
                transport.obey()
        for job in loop.take_jobs():
            self._workers.submit(job)
        # An alarm that is too early costs one empty turn. Moving it both ways would cost on every turn.
        deadline = loop.next_deadline()
        if deadline < self._alarm_at:
            self._alarm.deadline = self._alarm_at = deadline

    def call(self, function: Callable[[*Args], T], *args: *Args) -> T:
        """`turn`, for a function whose result is wanted."""
        results: list[T] = []
        self.turn(lambda: results.append(function(*args)))
        if not results:
            raise trio.ClosedResourceError("the member has stopped")
        return results[0]

    async def wait(self, pending: Pending[T]) -> T:
        done = trio.Event()
        self.turn(pending.when_done, done.set)
        await done.wait()
        return pending.result()

    def serve(self, listener: socket.socket, accept: Accept, tls: Certificates | None = None) -> None:
        """Take over `listener`. `accept` gets a turn for each connection, after any handshake, and sets its handler."""
        self._nursery.start_soon(self._accept_all, self._new_service(), listener, accept, tls)

    def halt(self) -> None:
        """Call the logic no more, stop listening, and close every socket once its output has left."""
        self._is_halted = True
        self._workers.stop()
        for service in self._services:
            service.cancel()
        for transport in self.transports.values():
            transport.close()

    def _job_finished(self, job: Job, result: object) -> None:
        self.turn(job.finish, result)

    def _job_failed(self, error: BaseException) -> None:
        async def end_the_edge() -> None:
            raise error

        self._is_halted = True
        with suppress(RuntimeError):  # The nursery has closed, so the edge has ended already.
            self._nursery.start_soon(end_the_edge)

    def _new_service(self) -> trio.CancelScope:
        self._services.append(trio.CancelScope())
        return self._services[-1]

    async def _accept_all(
        self, service: trio.CancelScope, listener: socket.socket, accept: Accept, tls: Certificates | None
    ) -> None:
        local_port = listener.getsockname()[1]
        with listener, service:
            async with trio.open_nursery() as handshakes:
                while True:
                    for raw, host, port in await tcp.accept_some(listener):
                        end = self.loop.new_socket(host, port)
                        end.local_port = local_port
                        if tls is None:
                            self._admit(raw, end, Transport(self, end), accept)
                        else:
                            handshakes.start_soon(self._accept_tls, raw, end, accept, tls)

    async def _accept_tls(self, raw: socket.socket, end: Socket, accept: Accept, tls: Certificates) -> None:
        with ExitStack() as unless_admitted:
            unless_admitted.enter_context(raw)
            if session := await self.handshakes.accept(raw, end, tls):
                unless_admitted.pop_all()
                self._admit(raw, end, TlsTransport(self, end, session), accept)
            else:
                await tcp.hang_up(raw)

    def _admit(self, raw: socket.socket, end: Socket, transport: Transport, accept: Accept) -> None:
        if self._is_halted:
            raw.close()
            return
        self.transports[end] = transport
        self._nursery.start_soon(transport.run, raw)
        self.turn(accept, end)

    async def _run_poller(self, service: trio.CancelScope) -> None:
        with service:
            await self.poller.run()

    async def _run_timers(self, service: trio.CancelScope) -> None:
        with service:
            while True:
                self._alarm_at = self.loop.next_deadline()
                with trio.CancelScope(deadline=self._alarm_at) as self._alarm:
                    await trio.sleep_forever()
                self.turn(self.loop.run_timers)


@asynccontextmanager
async def open_edge() -> AsyncIterator[Edge]:
    """An edge that runs for as long as the block does. An exception from the logic comes out of the block."""
    with closing(Poller()) as poller:
        async with trio.open_nursery() as nursery:
            edge = Edge(nursery, poller)
            yield edge
            edge.halt()
            nursery.cancel_scope.deadline = trio.current_time() + EXIT_FLUSH_S
