"""A whole member on no edge at all: its disk answers at once, and time moves when told to."""

from random import Random

from qcluster.broker.broker import Broker
from qcluster.config import Address, MemberConfig
from qcluster.loop.loop import Loop
from qcluster.mqtt.service import Service
from tests.support.fake_disk import FakeDisk
from tests.support.fake_topology_file import FakeTopologyFile

MAX_TURNS = 100_000


class LoneMember:
    def __init__(self):
        self.loop = Loop(Random(0), 0.0, 1_800_000_000_000)
        config = MemberConfig(
            name="a", identity="a", address=Address("a", 5672), secret=b"s", max_message_bytes=1 << 20
        )
        self.broker = Broker(self.loop, config, FakeDisk(), FakeTopologyFile())
        self.mqtt = Service(self.broker, FakeTopologyFile())
        self._sockets = []
        self.turn(self.broker.start)
        assert self.broker.is_ready

    def connect(self, accept):
        socket = self.loop.new_socket("127.0.0.1", len(self._sockets))
        self._sockets.append(socket)
        self.turn(accept, socket)
        return socket

    def send(self, socket, data):
        if socket in self._sockets and not socket.paused:
            self.turn(socket.handler.received, data)

    def drop(self, socket):
        socket.close()
        self.turn(lambda: None)

    def wait(self, seconds):
        end = self.loop.now + seconds
        for _ in range(MAX_TURNS):
            if self.loop.next_deadline() > end:
                return
            self.loop.wall_ms += round(1000 * max(self.loop.next_deadline() - self.loop.now, 0))
            self.loop.now = max(self.loop.now, self.loop.next_deadline())
            self.turn(self.loop.run_timers)
        raise AssertionError("time does not pass")

    def turn(self, function, *arguments):
        function(*arguments)
        self.loop.finish_turn()
        for socket in self.loop.take_touched():
            was_congested = socket.is_congested()
            socket.take_output()
            if socket.closing and socket in self._sockets:
                self._sockets.remove(socket)
                self.turn(socket.handler.lost, "closed", False)
            elif was_congested and socket in self._sockets:
                self.turn(socket.handler.drained)
        for job in self.loop.take_jobs():
            self.turn(job.finish, job.work())
