"""The simulator's edge: drives one `Loop` as qcluster.runtime.edge does, and can be paused and killed."""

from __future__ import annotations

import math
from collections.abc import Callable
from random import Random

from qcluster.loop.loop import Job, Loop
from qcluster.loop.socket import Socket
from tests.simulation.journal import Journal
from tests.simulation.network import Network, Pipe

START_WALL_MS = 1_800_000_000_000
MAX_WALL_SKEW_MS = 50
# Time must pass between a timer and one that it sets for the same moment.
TIMER_LATENESS_S = 0.00002
MAX_SLICE_S = 0.002
JOB_S = (0.0001, 0.004)
CLOSE_TIMEOUT_S = 3.0
CLOSED_HERE = "closed by this member"


class Process:
    def __init__(self, host: str, network: Network, journal: Journal) -> None:
        self.host = host
        self.network = network
        self.clock = network.clock
        self.is_alive = True
        self.is_paused = False
        self.is_disk_hung = False
        # Those that have not done their work yet, oldest first.
        self.jobs: list[Job] = []
        # If set, a hung disk holds up only this worker's jobs.
        self.hung_worker = ""
        self.transports: dict[Socket, Transport] = {}
        self._journal = journal
        self._random = network.random
        self._wall_ms = START_WALL_MS + self._random.randint(0, MAX_WALL_SKEW_MS)
        self.loop = Loop(Random(self._random.getrandbits(64)), self.clock.now, self._wall_now_ms())
        self._alarm_at = math.inf
        self._busy_workers: set[str] = set()
        self._hung_jobs: list[Job] = []
        self._postponed: list[tuple[Callable, tuple]] = []

    def turn(self, function: Callable, *args: object) -> None:
        if not self.is_alive:
            return
        if self.is_paused:
            self._postponed.append((function, args))
            return
        loop = self.loop
        loop.now, loop.wall_ms = self.clock.now, self._wall_now_ms()
        self._journal.speaker = self.host
        function(*args)
        loop.finish_turn()
        for socket in loop.take_dials():
            Transport(self, socket).dial()
        for socket in loop.take_touched():
            if transport := self.transports.get(socket):
                transport.obey()
            else:
                socket.take_output()
        for job in loop.take_jobs():
            self.jobs.append(job)
            self._start_job(job.worker)
        deadline = loop.next_deadline()
        if deadline < self._alarm_at:
            self._alarm_at = deadline
            # Work that is sliced takes time, in which other things happen.
            slice_s = self._random.random() * MAX_SLICE_S if deadline == loop.now else 0
            self.clock.at(max(deadline, loop.now) + slice_s + TIMER_LATENESS_S, self._ring, deadline)

    def listen(self, accept: Callable[[Socket], object]) -> None:
        def attach(incoming: Pipe, outgoing: Pipe) -> None:
            socket = self.loop.new_socket(incoming.route[0], self._random.randrange(32768, 61000))
            Transport(self, socket).attach(incoming, outgoing)
            self.turn(accept, socket)

        self.network.listeners[self.host] = attach

    def pause(self) -> None:
        """As SIGSTOP does: the kernel still accepts connections and fills their buffers."""
        self.is_paused = True

    def resume(self) -> None:
        if not self.is_paused:
            return
        self.is_paused = False
        postponed, self._postponed = self._postponed, []
        for function, args in postponed:
            self.turn(function, *args)
        # Whether the timers or the sockets are seen first is chance.
        wakers = [transport.wake for transport in self.transports.values()]
        for waker in (*wakers, lambda: self._ring(self._alarm_at)):
            self.clock.after(self._random.random() * TIMER_LATENESS_S, waker)

    def release_disk(self) -> None:
        self.is_disk_hung = False
        hung, self._hung_jobs = self._hung_jobs, []
        for job in hung:
            self.turn(self._work, job)

    def running_jobs(self) -> list[Job]:
        return list({job.worker: job for job in reversed(self.jobs)}.values())

    def exit(self) -> None:
        """End once what was written has left."""
        for transport in self._end():
            transport.close(CLOSED_HERE)

    def kill(self) -> None:
        for transport in self._end():
            transport.abort()

    def _end(self) -> list[Transport]:
        self.is_alive = self.is_paused = self.is_disk_hung = False
        self.network.listeners.pop(self.host, None)
        return list(self.transports.values())

    def _wall_now_ms(self) -> int:
        return self._wall_ms + int(self.clock.now * 1000)

    def _ring(self, deadline: float) -> None:
        if deadline == self._alarm_at and not self.is_paused:
            self._alarm_at = math.inf
            self.turn(self.loop.run_timers)

    def _start_job(self, worker: str) -> None:
        if worker not in self._busy_workers and (job := next((j for j in self.jobs if j.worker == worker), None)):
            self._busy_workers.add(worker)
            self.clock.after(self._random.uniform(*JOB_S), self.turn, self._work, job)

    def _work(self, job: Job) -> None:
        if self.is_disk_hung and self.hung_worker in ("", job.worker):
            self._hung_jobs.append(job)
            return
        self.jobs.remove(job)
        # A moment later, so that a kill can fall between the work and the news of it.
        self.clock.after(self._random.uniform(0, JOB_S[0]), self.turn, self._finish, job, job.work())

    def _finish(self, job: Job, result: object) -> None:
        self._busy_workers.remove(job.worker)
        self._start_job(job.worker)
        job.finish(result)


class Transport:
    """The connection behind one `Socket`."""

    def __init__(self, process: Process, socket: Socket) -> None:
        process.transports[socket] = self
        self._process = process
        self._socket = socket
        self._incoming: Pipe | None = None
        self._outgoing: Pipe | None = None
        self._backlog = bytearray()
        self._is_closed = False
        self._is_waiting_to_read = False
        self._owes_drained = False

    def dial(self) -> None:
        process = self._process
        process.network.dial(process.host, self._socket.host, lambda: not self._is_closed, self._connect, self._refuse)

    def attach(self, incoming: Pipe, outgoing: Pipe) -> None:
        self._incoming, self._outgoing = incoming, outgoing
        incoming.reader = outgoing.writer = self

    def obey(self) -> None:
        socket = self._socket
        self._owes_drained |= socket.is_congested()
        self._backlog += socket.take_output()
        self._write()
        if self._backlog:
            self._owes_drained = True
        if socket.closing:
            self.close(CLOSED_HERE)
        elif (self._owes_drained and not self._backlog) or (self._is_waiting_to_read and not socket.paused):
            self._process.clock.after(0, self.wake)

    def close(self, reason: str, refused: bool = False) -> None:
        if self._is_closed:
            return
        self._is_closed = True
        clock = self._process.clock
        clock.after(0, self._process.turn, self._report_lost, reason, refused)
        clock.after(0, self.wake)
        if self._backlog:
            clock.after(CLOSE_TIMEOUT_S, self.abort)

    def abort(self) -> None:
        self._is_closed = True
        self._backlog.clear()
        if self._outgoing:
            self._outgoing.reset()
            self.readable()

    def wake(self) -> None:
        self._send_backlog()
        self.readable()

    def readable(self) -> None:
        if self._incoming is None:
            return
        self._is_waiting_to_read = not self._is_closed and (self._socket.paused or self._process.is_paused)
        if self._is_waiting_to_read:
            return
        data = self._incoming.read()
        if isinstance(data, str):
            self.close(data)
        elif data and not self._is_closed:
            self._process.turn(self._socket.handler.received, data)

    def writable(self) -> None:
        if self._backlog:
            self._process.clock.after(0, self._send_backlog)

    def _send_backlog(self) -> None:
        if self._process.is_paused or self._outgoing is None:
            return
        self._write()
        if self._backlog:
            return
        if self._is_closed:
            self._outgoing.end()
        elif self._owes_drained:
            self._owes_drained = False
            self._process.turn(self._socket.handler.drained)

    def _write(self) -> None:
        if self._backlog and self._outgoing:
            del self._backlog[: self._outgoing.write(self._backlog)]
        self._socket.unsent = len(self._backlog)

    def _connect(self, incoming: Pipe, outgoing: Pipe) -> None:
        self.attach(incoming, outgoing)
        self._process.turn(self._report_connected)
        self.wake()

    def _refuse(self) -> None:
        self.close("Connection refused", refused=True)

    def _report_connected(self) -> None:
        if not self._is_closed:
            self._socket.handler.connected()

    def _report_lost(self, reason: str, refused: bool) -> None:
        del self._process.transports[self._socket]
        self._socket.handler.lost(reason, refused)
