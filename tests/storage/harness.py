"""A message store on a fake disk, whose jobs and timers run when the test says so."""

from random import Random

from qcluster.loop.loop import Batcher, Loop
from qcluster.storage.receipt import Receipt
from qcluster.storage.store import MessageStore
from qcluster.wire.message import NO_TTL, Message
from tests.support.fake_disk import FakeDisk


class Owner(Batcher):
    def flush(self):
        pass


class Confirm(Receipt):
    def __init__(self, confirmed, body):
        super().__init__()
        self._confirmed, self._body = confirmed, body

    def finished(self):
        assert self.accepted
        self._confirmed.append(self._body)


class Rig:
    def __init__(self, disk=None, memory_bytes=64 << 10, segment_bytes=8 << 10, seed=0):
        self.disk = disk or FakeDisk()
        self.random = Random(seed)
        self.confirmed = []
        self._sizes = memory_bytes, segment_bytes
        self.start()

    def start(self):
        self.loop = Loop(Random(self.random.getrandbits(64)), 0.0, 0)
        self.jobs = []
        self.store = MessageStore(self.loop, self.disk, *self._sizes)

    def crash(self):
        self.disk.crash(self.random)
        self.start()

    def stop_and_start(self):
        closed = []
        self.store.close(lambda: closed.append(True))
        self.work()
        assert closed
        self.crash()

    def open(self, *ids, durable=True, levels=1):
        return self.store.open(ids or ("q",), durable, levels, Owner(self.loop))

    def publish(self, backlog, body, persistent=True, priority=0, ttl_ms=NO_TTL):
        receipt = Confirm(self.confirmed, body)
        backlog.append(Message(b"\0\1q", b"\0\0", body, persistent, priority, ttl_ms), receipt)
        receipt.release(True)

    def step(self):
        """End the turn, and run the next job of one worker. Returns whether there was one."""
        self.loop.finish_turn()
        self.jobs += self.loop.take_jobs()
        if not self.jobs:
            return False
        worker = self.random.choice(self.jobs).worker
        job = next(job for job in self.jobs if job.worker == worker)
        self.jobs.remove(job)
        job.finish(job.work())
        self.loop.finish_turn()
        return True

    def work(self):
        while self.step():
            pass

    def wait(self, seconds):
        end = self.loop.now + seconds
        self.work()
        while self.loop.next_deadline() <= end:
            self.loop.now = self.loop.next_deadline()
            self.loop.run_timers()
            self.work()
        self.loop.now = end

    def take(self, backlog):
        """The next message, once it is read. None if there is none."""
        while backlog.count:
            if (message := backlog.take()) is not None:
                return message
            assert self.step() or not backlog.count, "the backlog waits for nothing"
        return None

    def drain(self, backlog, settle=True):
        messages = list(iter(lambda: self.take(backlog), None))
        for message in messages if settle else ():
            backlog.settle(message)
        return messages


def bodies(messages):
    return [message.body for message in messages]


def numbered(count, size=100, first=0):
    return [b"%d" % number + b"." * size for number in range(first, first + count)]
