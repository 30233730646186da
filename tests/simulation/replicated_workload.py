"""The clients of a random run of quorum queues and streams. Nothing excuses the loss of a confirmed message."""

from random import Random

from qcluster.broker.envelope import read_headers
from qcluster.wire import methods
from qcluster.wire.errors import Reply
from qcluster.wire.method import Method
from tests.simulation.client import Delivery
from tests.simulation.clock import Violation
from tests.simulation.cluster import Cluster
from tests.simulation.ledger import Entry, Ledger, Mortality
from tests.simulation.workload import GRAVE, LARGE_BYTES, LONE, MORTAL, SCRATCH_QUEUES, TTL_MS, WORK, Workload
from tests.simulation.workload import Actor as AnyActor

LOG, SHORT, BOUNDED, SINGLE = "log", "short", "bounded", "single"
QUORUM, STREAM = {"x-queue-type": "quorum"}, {"x-queue-type": "stream"}
QUEUES = {
    GRAVE: QUORUM,
    WORK: QUORUM,
    LONE: QUORUM,
    SINGLE: QUORUM | {"x-single-active-consumer": True},
    BOUNDED: QUORUM | {"x-max-length": 5, "x-overflow": "reject-publish"},
    MORTAL: QUORUM | {"x-message-ttl": TTL_MS, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": GRAVE},
}
STREAMS = {LOG: STREAM, SHORT: STREAM | {"x-max-length-bytes": 5000}}
FED = (WORK, WORK, LONE, SINGLE, BOUNDED, MORTAL, LOG, LOG, SHORT)


class StrictLedger(Ledger):
    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.offsets: dict[str, dict[int, int]] = {stream: {} for stream in STREAMS}
        self._offset_of: dict[int, int] = {}

    def delivered(self, delivery: Delivery) -> None:
        entry = self._entry_of(delivery)
        if entry.publish.is_confirmed is False and entry.queues:
            raise Violation(f"message {entry.number} came out of {delivery.queue} after a nack")
        if delivery.queue not in STREAMS:
            super().delivered(delivery)
            return
        offset = read_headers(delivery.properties)["x-stream-offset"]
        if delivery.body != entry.publish.body or self._offset_of.setdefault(entry.number, offset) != offset:
            raise Violation(f"message {entry.number} changed, or is in {delivery.queue} twice")
        if self.offsets[delivery.queue].setdefault(offset, entry.number) != entry.number:
            raise Violation(f"offset {offset} of {delivery.queue} has had two messages")

    def check_stream_order(self) -> None:
        for stream, numbers in self.offsets.items():
            latest = {}
            for _, number in sorted(numbers.items()):
                publisher = self.entries[number].publisher
                if latest.get(publisher, -1) > number:
                    raise Violation(f"message {number} is in {stream} after message {latest[publisher]}")
                latest[publisher] = number

    def _is_excused(self, entry: Entry, queue: str) -> bool:
        return queue == SHORT


class ReplicatedWorkload(Workload):
    def __init__(self, cluster: Cluster, random: Random) -> None:
        super().__init__(cluster, random)
        self.ledger = StrictLedger(list(cluster.members.values()), cluster.clock)
        self.ledger.mortal_queues[MORTAL] = Mortality(TTL_MS / 1000, GRAVE)
        # A run that has few queues goes deeper into each.
        self.fed = list(dict.fromkeys(random.choices(FED, k=3)))
        self.names = [*([GRAVE] if MORTAL in self.fed else []), *self.fed]
        self.work_queues = [name for name in self.names if name in QUEUES and name != LONE]
        self.streams = [name for name in self.names if name in STREAMS]
        size = random.choice((3, 3, 3, 5))
        declares = [
            methods.QueueDeclare(name, durable=True, arguments=arguments | {size_argument: size})
            for size_argument, kinds in (("x-quorum-initial-group-size", QUEUES), ("x-initial-cluster-size", STREAMS))
            for name, arguments in kinds.items()
            if name in self.names
        ]
        cluster.call(cluster.connect(random.choice(list(cluster.members))), *declares)
        parts = [Publisher, *([Worker] if self.work_queues else []), *([Reader] if self.streams else [])]
        parts += random.choices([*parts, Meddler, *([Getter] if self.work_queues else [])], k=random.randint(1, 3))
        parts += [LoneConsumer] if LONE in self.names else []
        self.actors = [part(self, f"{part.__name__.lower()}{number}") for number, part in enumerate(parts)]


class Actor(AnyActor):
    # A wiped member knows no queue until it is found again, and a minority has no leader.
    EXCUSES = (Reply.NOT_FOUND,)

    async def begin(self) -> None:
        pass


class Publisher(Actor):
    async def step(self) -> None:
        queue = self.random.choice(self.workload.fed)
        count, size = self.random.choice((1, 1, 2, 6)), self.workload.usual_bytes
        if self.workload.large_messages_left > 0 and self.random.random() < 0.1:
            count, size = self.random.choice((5, 20)), LARGE_BYTES
            self.workload.large_messages_left -= count
        for _ in range(count):
            self.publish("", queue, (queue,), size)


class Worker(Actor):
    MAX_CONSUMERS = 3

    async def step(self) -> None:
        consumers, draw = list(self.client.consumers), self.random.random()
        if not consumers or (draw < 0.2 and len(consumers) < self.MAX_CONSUMERS):
            await self.call(methods.BasicQos(prefetch_count=self.random.choice((1, 3, 10, 200))))
            await self.call(self.consume_method())
        elif draw > 0.9:
            await self.call(methods.BasicCancel(self.random.choice(consumers)))

    def consume_method(self) -> Method:
        return methods.BasicConsume(self.random.choice(self.workload.work_queues))


class LoneConsumer(Worker):
    EXCUSES = (Reply.NOT_FOUND, Reply.ACCESS_REFUSED)
    MAX_CONSUMERS = 1

    def __init__(self, workload: Workload, name: str) -> None:
        super().__init__(workload, name)
        self._member = super().choose_member()
        self.ledger.lone_queues.add(LONE)

    def choose_member(self) -> str:
        return self._member

    def consume_method(self) -> Method:
        return methods.BasicConsume(LONE, exclusive=True)


class Reader(Worker):
    async def begin(self) -> None:
        self._latest: dict[str, int] = {}

    def consume_method(self) -> Method:
        offset = self.random.choice(("first", "last", "next", 3, "1s"))
        return methods.BasicConsume(self.random.choice(self.workload.streams), arguments={"x-stream-offset": offset})

    def on_delivery(self, delivery: Delivery) -> None:
        offset = read_headers(delivery.properties)["x-stream-offset"]
        expected = self._latest.get(delivery.consumer, offset - 1) + 1
        if offset < expected or (offset > expected and delivery.queue == LOG):
            raise Violation(f"{self.name} got offset {offset} of {delivery.queue} where {expected} was next")
        self._latest[delivery.consumer] = offset
        super().on_delivery(delivery)


class Getter(Actor):
    async def step(self) -> None:
        queue = self.random.choice(self.workload.work_queues)
        await self.call(self.random.choice((methods.BasicGet(queue), methods.QueueDeclare(queue, passive=True))))


class Meddler(Actor):
    EXCUSES = (Reply.NOT_FOUND, Reply.PRECONDITION_FAILED, Reply.NOT_IMPLEMENTED)

    async def step(self) -> None:
        choice = self.random.choice
        queue = choice(SCRATCH_QUEUES)
        arguments = choice((QUORUM, QUORUM, QUORUM, {}, QUORUM | {"x-quorum-initial-group-size": 1}))
        await self.call(methods.QueueDeclare(queue, durable=True, arguments=arguments))
        self.publish("", queue, queues=())
        await self.call(
            choice((methods.QueueDelete, methods.QueuePurge, methods.BasicGet, methods.BasicConsume))(queue)
        )
