"""The clients of a random run. Each plays one part, over as many connections as it takes.

The ledger follows messages to the lasting queues, which no one deletes, and to private ones. The
scratch queues and exchanges come and go, and promise only that a repeat is flagged.
"""

from __future__ import annotations

from collections.abc import Callable
from random import Random

from qcluster.loop.pending import Pending, spawn
from qcluster.wire import methods
from qcluster.wire.errors import Reply
from qcluster.wire.method import Method
from tests.simulation.client import PERSISTENT, TRANSIENT, Client, Closed, Delivery
from tests.simulation.clock import Violation
from tests.simulation.cluster import Cluster
from tests.simulation.ledger import Ledger, Mortality

WORK, HELD, HOMED, LONE = "work", "held", "homed", "lone"
MORTAL, GRAVE = "mortal", "grave"
TTL_MS = 150
LASTING_QUEUES = {
    WORK: {},
    HELD: {"x-stale-consumer": "hold", "x-stale-consumer-hold-ms": 30},
    HOMED: {"x-queue-placement": "single"},
    LONE: {},
    MORTAL: {"x-message-ttl": TTL_MS, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": GRAVE},
    GRAVE: {},
}
FED_QUEUES = (WORK, HELD, HOMED, LONE, MORTAL)
WORK_QUEUES = (WORK, HELD, HOMED, MORTAL, GRAVE)
EVERYWHERE = "everywhere"
SCRATCH_QUEUES = ("s0", "s1", "s2")
SCRATCH_EXCHANGES = ("x0", "x1")
SCRATCH_KEYS = ("k", "k.l", "#")
# A few of the middle size are more than a queue keeps decoded when memory is short.
SMALL_BYTES, MIDDLE_BYTES, LARGE_BYTES = 16, 3000, 300_000
# Runs with large messages take several times as long.
LARGE_CHANCE = 0.1


def lasting_topology() -> list[Method]:
    return [
        methods.ExchangeDeclare(EVERYWHERE, "fanout", durable=True),
        # The grave before the queue that needs it.
        *(methods.QueueDeclare(name, durable=True, arguments=LASTING_QUEUES[name]) for name in (GRAVE, *FED_QUEUES)),
        *(methods.QueueBind(name, EVERYWHERE) for name in FED_QUEUES),
    ]


class Workload:
    def __init__(self, cluster: Cluster, random: Random) -> None:
        self.cluster = cluster
        self.random = random
        self.ledger = Ledger(list(cluster.members.values()), cluster.clock)
        self.ledger.mortal_queues[MORTAL] = Mortality(TTL_MS / 1000, GRAVE)
        self.ledger.homed_queues.add(HOMED)
        # Once set, actors start nothing new, keep their consumers, and ack all that they get.
        self.is_winding_down = False
        self.large_messages_left = 25 if random.random() < LARGE_CHANCE else 0
        self.usual_bytes = random.choice((SMALL_BYTES, MIDDLE_BYTES))
        # The data directories that are known to have the lasting topology.
        self.furnished: set[str] = set()
        parts = [Publisher, Worker, LoneConsumer, Owner, Meddler]
        parts += random.choices((Publisher, Transactor, Worker, Getter, Owner, Meddler), k=random.randint(1, 4))
        self.actors = [part(self, f"{part.__name__.lower()}{number}") for number, part in enumerate(parts)]

    def start(self) -> None:
        for actor in self.actors:
            self.cluster.clients.turn(spawn, actor.live())

    def hurry(self, duration_s: float) -> None:
        """Make every actor busy for a while. The moments around a fault are the ones worth the time."""
        for actor in self.actors:
            actor.hurry(duration_s)

    def wind_down(self) -> None:
        self.is_winding_down = True
        self.hurry(0)

    def open_clients(self) -> list[Client]:
        return [actor.client for actor in self.actors if actor.client and not actor.client.closed]

    def unanswered(self) -> list[str]:
        problems = [f"{actor.name} is not done" for actor in self.actors if not actor.is_done]
        for client in self.open_clients():
            problems += [f"{client.member} has not answered {request}" for request, _ in client.requests]
            if client.is_blocked:
                problems.append(f"{client.member} still blocks a publisher")
            if client.unconfirmed:
                problems.append(f"{client.member} has not answered {len(client.unconfirmed)} publishes")
        return problems


class Actor:
    # The reply codes with which the broker may end this part's channel.
    EXCUSES: tuple[int, ...] = ()
    IS_TRANSACTIONAL = False
    LEAVE_CHANCE = 0.04
    IDLE_S, BUSY_S = 0.8, 0.01

    def __init__(self, workload: Workload, name: str) -> None:
        self.name = name
        self.client: Client | None = None
        self.is_done = False
        self.workload = workload
        self.random = workload.random
        self.ledger = workload.ledger
        self._cluster = workload.cluster
        self._loop = workload.cluster.clients.loop
        self._busy_until = 0.0
        self._nap: Pending[None] = Pending(self._loop)

    async def live(self) -> None:
        while not self.workload.is_winding_down:
            self.client = Client(self._loop, self.choose_member(), self.IS_TRANSACTIONAL)
            self.client.on_delivery = self.on_delivery
            try:
                await self._use_connection()
            except Closed as closed:
                self.note(f"is disconnected: {closed}")
                await self.nap()
            self.check_connection()
        self.is_done = True

    def check_connection(self) -> None:
        closed = self.client.closed
        if closed and closed.code not in (0, Reply.CONNECTION_FORCED, *self.EXCUSES):
            raise Violation(f"{self.client.member} refused {self.name}: {closed}")
        if kept := [queue for queue in self.client.cancelled_queues if queue not in SCRATCH_QUEUES]:
            raise Violation(f"{self.client.member} cancelled a consumer of {kept[0]}, which no one deleted")

    def choose_member(self) -> str:
        return self.random.choice(list(self._cluster.members))

    async def begin(self) -> None:
        # A member that lost its data may be serving alone. Any other must remember what it has confirmed.
        identity = self._cluster[self.client.member].broker.config.identity
        if identity not in self.workload.furnished:
            for reply in [self.client.request(method) for method in lasting_topology()]:
                await reply
            self.workload.furnished.add(identity)

    async def step(self) -> None:
        raise NotImplementedError

    def hurry(self, duration_s: float) -> None:
        self._busy_until = self._cluster.clock.now + duration_s
        self._cluster.clients.turn(self._nap.resolve, None)

    async def nap(self) -> None:
        if not self.workload.is_winding_down:
            nap = self._nap = Pending(self._loop)
            longest_s = self.BUSY_S if self._loop.now < self._busy_until else self.IDLE_S
            self._loop.call_later(self.random.uniform(0, longest_s), lambda: nap.resolve(None))
            await nap

    async def call(self, method: Method):
        self.note(repr(method))
        return await self.client.request(method)

    def note(self, text: str) -> None:
        self._cluster.journal.note(f"@{self.client.member}", f"{self.name} {text}")

    def publish(self, exchange: str, key: str, queues: tuple[str, ...], size: int = SMALL_BYTES) -> None:
        is_persistent = self.random.random() < 0.8
        self.note(f"publishes {len(self.ledger.entries)} to '{exchange}' '{key}'")
        body = self.ledger.next_body(size)
        publish = self.client.publish(exchange, key, body, PERSISTENT if is_persistent else TRANSIENT)
        self.ledger.published(publish, self.client, self._cluster[self.client.member], is_persistent, queues)

    def on_delivery(self, delivery: Delivery) -> None:
        again = " again" if delivery.redelivered else ""
        self.note(f"gets {delivery.body[:SMALL_BYTES].split()[0].decode()} from {delivery.queue}{again}")
        self.ledger.delivered(delivery)
        if self.IS_TRANSACTIONAL:
            return
        if delivery.tag in self.client.unacked and (self.workload.is_winding_down or self.random.random() < 0.5):
            self.ledger.finished(self.client.ack(delivery.tag))

    def settle_some(self) -> None:
        if not self.client.unacked:
            return
        tag, multiple, draw = self.random.choice(list(self.client.unacked)), self.random.random() < 0.7, self.random
        if draw.random() < 0.7:
            self.ledger.finished(self.client.ack(tag, multiple))
        elif draw.random() < 0.6:
            self.client.nack(tag, multiple)
        else:
            self.ledger.rejected(self.client.nack(tag, multiple, requeue=False))

    async def _use_connection(self) -> None:
        client = self.client
        await client.opened
        await self.begin()
        while not self.workload.is_winding_down:
            if client.closed:
                raise client.closed
            if self.random.random() < self.LEAVE_CHANCE:
                await self._leave()
                return
            await self.step()
            await self.nap()
            self.settle_some()
        if client.unacked:
            self.ledger.finished(client.ack(max(client.unacked), multiple=True))

    async def _leave(self) -> None:
        if farewell := self.random.choice((None, methods.ChannelClose, methods.ConnectionClose)):
            await self.call(farewell(Reply.SUCCESS))
        else:
            self.note("drops its connection")
            self.client.drop()


class Publisher(Actor):
    async def step(self) -> None:
        queue = self.random.choice([*FED_QUEUES, EVERYWHERE, *list(self.ledger.owners)[-2:]])
        count, size = self.random.choice((1, 1, 2, 6)), self.workload.usual_bytes
        if self.workload.large_messages_left > 0 and self.random.random() < 0.1:
            count, size = self.random.choice((5, 20)), LARGE_BYTES
            self.workload.large_messages_left -= count
        for _ in range(count):
            if queue == EVERYWHERE:
                self.publish(EVERYWHERE, "", FED_QUEUES, size)
            else:
                self.publish("", queue, (queue,), size)


class Transactor(Publisher):
    """Publishes, and acks what it gets, in transactions. Nothing stays open from one step to the next."""

    # A commit fails when a member that it needs goes away.
    EXCUSES = (Reply.PRECONDITION_FAILED,)
    IS_TRANSACTIONAL = True

    async def step(self) -> None:
        await super().step()
        delivery = await self.call(methods.BasicGet(self.random.choice(WORK_QUEUES)))
        acked = self.client.ack(delivery.tag) if delivery and not self.client.closed else []
        if self.random.random() < 0.7:
            self.ledger.finished(acked)
            await self.call(methods.TxCommit())
        else:
            await self.call(methods.TxRollback())
            if acked:
                # The ack is undone, so the close requeues the message.
                await self.call(methods.ChannelClose(Reply.SUCCESS))


class Worker(Actor):
    async def begin(self) -> None:
        await super().begin()
        if self.random.random() < 0.2:
            await self.call(methods.BasicQos(prefetch_count=self.random.choice((1, 4)), global_=True))

    async def step(self) -> None:
        consumers, draw = list(self.client.consumers), self.random.random()
        if not consumers or (draw < 0.1 and self.has_room_for_consumer()):
            await self.call(methods.BasicQos(prefetch_count=self.random.choice((0, 1, 1, 3, 10))))
            await self.call(self.consume_method())
        elif draw > 0.9:
            await self.call(methods.BasicCancel(self.random.choice(consumers)))
        elif draw > 0.8:
            self.client.set_reading(False)
            await self.nap()
            self.client.set_reading(True)

    def has_room_for_consumer(self) -> bool:
        return len(self.client.consumers) < 3

    def consume_method(self) -> Method:
        arguments = {"x-priority": 1} if self.random.random() < 0.1 else {}
        return methods.BasicConsume(self.random.choice(WORK_QUEUES), arguments=arguments)


class LoneConsumer(Worker):
    """Keeps to one member, which then knows whether its last consumer has gone, even in a partition."""

    EXCUSES = (Reply.ACCESS_REFUSED,)

    def __init__(self, workload: Workload, name: str) -> None:
        super().__init__(workload, name)
        self._member = super().choose_member()
        self.ledger.lone_queues.add(LONE)

    def choose_member(self) -> str:
        return self._member

    def has_room_for_consumer(self) -> bool:
        return False

    def consume_method(self) -> Method:
        return methods.BasicConsume(LONE, exclusive=True)


class Owner(Worker):
    """Consumes from a private queue."""

    LEAVE_CHANCE = 0.01

    async def begin(self) -> None:
        name = self.random.choice(("", f"{self.name}.{self._loop.new_id()}"))
        self._queue = (await self.call(methods.QueueDeclare(name, exclusive=True))).queue
        self.ledger.owners[self._queue] = self.client
        self.ledger.lone_queues.add(self._queue)
        await self.call(methods.QueueBind(self._queue, "amq.topic", self.random.choice(SCRATCH_KEYS)))

    def has_room_for_consumer(self) -> bool:
        return False

    def consume_method(self) -> Method:
        return methods.BasicConsume(self._queue)


class Getter(Actor):
    async def step(self) -> None:
        queue = self.random.choice(WORK_QUEUES)
        if self.random.random() < 0.8:
            asked_at = self._loop.now
            if delivery := await self.call(methods.BasicGet(queue)):
                self.ledger.got(delivery, asked_at)
        else:
            await self.call(methods.QueueDeclare(self.random.choice((queue, LONE)), passive=True))


class Meddler(Actor):
    """Fights the others of its kind over a few names."""

    EXCUSES = (Reply.ACCESS_REFUSED, Reply.NOT_FOUND, Reply.RESOURCE_LOCKED, Reply.PRECONDITION_FAILED)

    async def begin(self) -> None:
        pass

    async def step(self) -> None:
        choice = self.random.choice
        queue, exchange, key = choice(SCRATCH_QUEUES), choice(SCRATCH_EXCHANGES), choice(SCRATCH_KEYS)

        def rarely() -> bool:
            return self.random.random() < 0.15

        def declare_queue() -> Method:
            return methods.QueueDeclare(queue, durable=not rarely(), exclusive=rarely(), auto_delete=queue == "s0")

        def declare_exchange() -> Method:
            return methods.ExchangeDeclare(exchange, "direct" if rarely() else "topic", auto_delete=exchange == "x0")

        scripts: list[Callable[[], list[Method]]] = [
            lambda: [declare_queue(), declare_exchange(), methods.QueueBind(queue, exchange, key)],
            lambda: [declare_queue(), methods.BasicConsume(queue, no_ack=rarely(), exclusive=rarely())],
            lambda: [declare_exchange(), methods.ExchangeBind(exchange, "amq.topic", key)],
            lambda: [methods.QueueUnbind(queue, exchange, key)],
            lambda: [methods.QueueDelete(queue, if_unused=rarely(), if_empty=rarely())],
            lambda: [methods.ExchangeDelete(exchange, if_unused=rarely())],
            lambda: [declare_queue(), choice((methods.QueuePurge, methods.BasicGet))(queue)],
            lambda: [methods.BasicCancel(tag) for tag in list(self.client.consumers)[:1]],
        ]
        for method in choice(scripts)():
            await self.call(method)
        self.publish(*choice((("", queue), ("amq.topic", key))), queues=())
