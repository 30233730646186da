"""The load: a publisher and a consumer on every member, all on one thread.

Every publisher sends to every queue. All consumers compete for one; each also has one to itself, on which order and
stalls can be judged. The backlog has none until the drain, so its messages must outlast every fault on disk.
Consumers of a stream do not compete: each reads all of it.
"""

import threading
import time
import traceback
import warnings
from collections import Counter

import pika
from pika.adapters.select_connection import IOLoop

from fault.clients import Consumer, Publisher, StreamConsumer
from fault.history import History
from qcluster.testing import ClusterError, Member

SHARED_QUEUE = "shared"
BACKLOG_QUEUE = "backlog"
POLL_S = 0.05
START_LIMIT_S = 30
# Repeats come when members notice a change, so a drain goes on for this long after the last message.
QUIET_S = 0.5
# A drain gives up on what is missing once nothing has happened for this long.
SILENCE_LIMIT_S = 10
DRAIN_LIMIT_S = 300


class Traffic:
    def __init__(self, members: list[Member], history: History, rate: float, queue_type: str) -> None:
        self.counts: Counter[str] = Counter()
        # The traceback, if the clients' thread died.
        self.crash = ""
        self._members = members
        self._history = history
        self._queue_type = queue_type
        self._reader = StreamConsumer if queue_type == "stream" else Consumer
        self._loop = IOLoop()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._delivered: set[tuple[str, int]] = set()
        self._missing: set[tuple[str, int]] = set()
        self._paths: set[tuple[str, str]] = set()
        self._active_at = time.monotonic()
        self._queues = {SHARED_QUEUE: members, BACKLOG_QUEUE: []} | {f"to-{one.name}": [one] for one in members}
        self._publishers = [
            Publisher(f"p-{member.name}", member, list(self._queues), self._loop, self._record, rate=rate)
            for member in members
        ]
        self._consumers = [
            self._reader(f"c-{member.name}", member, [SHARED_QUEUE, f"to-{member.name}"], self._loop, self._record)
            for member in members
        ]

    def start(self) -> None:
        """Return once messages flow from every publisher through every queue, or into the backlog."""
        warnings.filterwarnings("ignore", "BlockingConnection is deprecated")
        with pika.BlockingConnection(pika.URLParameters(self._members[0].amqp_url)) as connection:
            channel = connection.channel()
            for queue, members in self._queues.items():
                channel.queue_declare(queue, durable=True, arguments={"x-queue-type": self._queue_type})
                self._history.record("queue", queue=queue, members=[member.name for member in members])
        self._thread.start()
        deadline = time.monotonic() + START_LIMIT_S
        while len(self._paths) < len(self._publishers) * len(self._queues):
            if self.crash or time.monotonic() > deadline:
                raise ClusterError("messages do not flow even before the first fault")
            time.sleep(POLL_S)
        self._history.record("load")

    def drain(self) -> None:
        """Stop publishing, and wait for every confirm and every confirmed message."""
        self._history.record("drain")
        for publisher in self._publishers:
            publisher.is_publishing = False
        for member in self._members:
            consumer = self._reader(f"b-{member.name}", member, [BACKLOG_QUEUE], self._loop, self._record)
            self._loop.add_callback_threadsafe(consumer.connect)
        began = time.monotonic()
        while not self.crash and (now := time.monotonic()) < began + DRAIN_LIMIT_S:
            is_owed = self._missing or self.is_waiting
            if now - max(self._active_at, began) > (SILENCE_LIMIT_S if is_owed else QUIET_S):
                return
            time.sleep(POLL_S)

    @property
    def is_waiting(self) -> bool:
        """Whether a publish on an open channel has had neither confirm nor nack."""
        return any(publisher.is_waiting for publisher in self._publishers)

    def stop(self) -> None:
        if self._thread.is_alive():
            self._loop.add_callback_threadsafe(self._loop.stop)
            self._thread.join()

    def _run(self) -> None:
        try:
            for client in (*self._consumers, *self._publishers):
                client.connect()
            self._loop.start()
        except Exception:
            self.crash = traceback.format_exc()

    def _record(self, event: str, **fields) -> None:
        self._history.record(event, **fields)
        self.counts[event] += 1
        if event in ("confirm", "deliver"):
            self._active_at = time.monotonic()
            message = fields["publisher"], fields["number"]
            if event == "deliver" or fields["queue"] == BACKLOG_QUEUE:
                self._paths.add((fields["publisher"], fields["queue"]))
            if event == "deliver":
                self._delivered.add(message)
                self._missing.discard(message)
            elif message not in self._delivered:
                self._missing.add(message)
