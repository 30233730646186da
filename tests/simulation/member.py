"""One machine: a name, a data directory, and the broker process that may be running on it."""

import math
from collections.abc import Coroutine, Iterable
from contextlib import suppress
from functools import partial

from qcluster.amqp.handshake import accept
from qcluster.broker.broker import Broker
from qcluster.config import Address, MemberConfig
from qcluster.loop.pending import Pending, spawn
from qcluster.wire.errors import AmqpError
from qcluster.wire.tables import decode_table
from tests.simulation.client import AMQP_PORT
from tests.simulation.journal import Journal
from tests.simulation.network import Network
from tests.simulation.process import Process
from tests.support.fake_disk import FakeDisk, PowerCut
from tests.support.fake_topology_file import FakeTopologyFile

SECRET = b"simulated"
STOP_TIMEOUT_S = 3.0
ROOMY_BYTES = 1 << 40


class Member:
    # Those of the latest start.
    process: Process
    broker: Broker

    def __init__(self, name: str, network: Network, journal: Journal, settings: dict) -> None:
        self.name = name
        self.is_running = False
        # Why the latest process gave up, if it did.
        self.failure = ""
        # When it last lost the messages in its memory, and those on its disk. One that has left has none to lose.
        self.lost_memory_at = self.lost_disk_at = -math.inf
        self.has_tried_to_leave = self.was_wiped = False
        self._network = network
        self._journal = journal
        self._settings = settings
        self._new_data_directory()

    @property
    def is_ready(self) -> bool:
        return self.is_running and self.broker.is_ready

    @property
    def has_left(self) -> bool:
        return self.broker.standing.has_left

    @property
    def is_disk_full(self) -> bool:
        return self.disk.capacity < ROOMY_BYTES

    @property
    def names(self) -> str:
        """Its list. Names are single letters."""
        return "".join(self.broker.cluster.view.names)

    @property
    def knows_cluster(self) -> bool:
        """Whether its data directory says which cluster it belongs to."""
        _, summary = self.topology_file.load()
        return summary is not None and bool(decode_table(summary)["cluster_id"])

    def start(self, join: Iterable[str] = ()) -> None:
        assert not self.is_running
        seeds = tuple(Address(name, AMQP_PORT) for name in join)
        self._note(f"starts, to join {' '.join(seed.host for seed in seeds) or 'no one'}")
        address = Address(self.name, AMQP_PORT)
        # A simulated disk is small, so only the store's own reserve applies.
        settings = {"disk_free_bytes": 0} | self._settings
        config = MemberConfig(
            name=self.name, identity=self._identity, address=address, secret=SECRET, join=seeds, **settings
        )
        self.is_running, self.failure = True, ""
        self.process = Process(self.name, self._network, self._journal)
        self.process.turn(self._boot, config)

    def kill(self) -> None:
        self._note("is killed")
        self._note_end()
        self.process.kill()
        self._journal.speaker = self.name
        for job in self.process.running_jobs():
            # Part of the way, such as a write without its sync.
            self.disk.operations_left = self._network.random.randint(0, 4)
            if self.disk.operations_left:
                with suppress(PowerCut):
                    job.work()
        self.disk.crash(self._network.random)

    def stop(self) -> None:
        """As SIGTERM does. It runs on until it has left."""
        self._note("is told to stop")
        self.process.turn(self._leave)

    def wipe(self) -> None:
        assert not self.is_running
        self._note("is wiped")
        self.was_wiped = True
        if not self.has_left:
            self.lost_disk_at = self._network.clock.now
        self._new_data_directory()

    def leave(self) -> None:
        self.has_tried_to_leave = True
        self._command("leave for good", self.broker.standing.leave(force=False))

    def join(self, names: Iterable[str]) -> None:
        self._command("join", self.broker.standing.join([Address(name, AMQP_PORT) for name in names]))

    def forget(self, name: str) -> None:
        self._command(f"forget {name}", self.broker.standing.forget(name, force=False))

    def hang_disk(self, only_worker: str = "") -> None:
        self._note("has a hung disk")
        self.process.is_disk_hung, self.process.hung_worker = True, only_worker

    def release_disk(self) -> None:
        if self.process.is_disk_hung:
            self._note("has a disk that answers")
            self.process.release_disk()

    def fill_disk(self, room_bytes: int = 0) -> None:
        self._note(f"has {room_bytes} bytes left on its disk")
        self.disk.capacity = self.disk.used_bytes() + room_bytes

    def make_room(self) -> None:
        if self.is_disk_full:
            self._note("has room on its disk")
            self.disk.capacity = ROOMY_BYTES

    def flip_bit(self) -> None:
        """In a file that has reached the disk whole."""
        random = self._network.random
        if names := [name for name in self.disk.names() if self.disk.size(name)]:
            name = random.choice(names)
            offset = random.randrange(self.disk.size(name))
            self._note(f"has a flipped bit in {name} at {offset}")
            self.disk.sync(name)
            self.disk.flip_bit(name, offset, random.randrange(8))

    def pause(self) -> None:
        self._note("is paused")
        self.process.pause()

    def resume(self) -> None:
        if self.process.is_paused:
            self._note("resumes")
            self.process.resume()

    def _new_data_directory(self) -> None:
        self._identity = f"{self._network.random.getrandbits(64):016x}"
        self.disk, self.topology_file = FakeDisk(ROOMY_BYTES), FakeTopologyFile()

    def _command(self, what: str, command: Coroutine) -> None:
        """An operator's command, which the member may refuse."""

        async def run() -> None:
            try:
                await command
            except AmqpError as error:
                self._note(f"cannot {what}: {error}")

        assert self.is_running and not self.process.is_paused
        self._note(f"is told to {what}")
        self.process.turn(spawn, run())

    def _note_end(self) -> None:
        self.is_running = False
        if not self.has_left:
            self.lost_memory_at = self._network.clock.now

    def _boot(self, config: MemberConfig) -> None:
        broker = self.broker = Broker(self.process.loop, config, self.disk, self.topology_file)
        broker.start()
        self.process.listen(partial(accept, broker))
        broker.failure.when_done(partial(self._fail, broker.failure))

    def _leave(self) -> None:
        self.process.loop.call_later(STOP_TIMEOUT_S, self._exit_after_turn)
        self.broker.stop().when_done(self._exit_after_turn)

    def _fail(self, failure: Pending[str]) -> None:
        self.failure = failure.result()
        self._note(f"gives up: {self.failure}")
        self._exit_after_turn()

    def _exit_after_turn(self) -> None:
        self._network.clock.after(0, self._exit, self.process)

    def _exit(self, process: Process) -> None:
        if process.is_alive:
            self._note("exits")
            self._note_end()
            process.exit()

    def _note(self, text: str) -> None:
        self._journal.note("*", f"{self.name} {text}")
