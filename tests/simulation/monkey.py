"""Clients that pipeline any method on several channels, over a few names, so that operations meet half done."""

from random import Random

from qcluster.loop.socket import Handler
from qcluster.wire import methods
from qcluster.wire.fields import encode_shortstr
from qcluster.wire.frames import METHOD, PROTOCOL_HEADER, FrameReader, method_frame, write_content
from qcluster.wire.method import Method
from qcluster.wire.properties import join_properties
from qcluster.wire.tables import encode_table
from tests.simulation.client import AMQP_PORT, CAPABILITIES, FRAME_MAX
from tests.simulation.clock import Violation
from tests.simulation.cluster import Cluster

CHANNELS = 3
REPLY_TO = "amq.rabbitmq.reply-to"
EXCHANGES = {
    "fanout": {"auto_delete": True},
    "topic": {"durable": True},
    "direct": {"arguments": {"alternate-exchange": "fanout"}},
    "headers": {},
}
DEAD = {"x-dead-letter-exchange": "fanout"}
QUEUES = {
    "plain": {"durable": True},
    "fleeting": {"auto_delete": True, "arguments": {"x-stale-consumer": "hold", "x-stale-consumer-hold-ms": 30}},
    "private": {"exclusive": True, "auto_delete": True, "arguments": DEAD},
    "expiring": {"arguments": {"x-expires": 200, "x-message-ttl": 10, **DEAD}},
    "short": {"durable": True, "arguments": {"x-max-length": 2, "x-max-priority": 3, **DEAD}},
    "strict": {"arguments": {"x-max-length": 2, "x-overflow": "reject-publish-dlx", **DEAD}},
    "single": {"durable": True, "arguments": {"x-single-active-consumer": True}},
}
PROPERTIES = {
    "delivery_mode": b"\2",
    "priority": b"\2",
    "expiration": encode_shortstr("5"),
    "headers": encode_table({"CC": ["plain"], "BCC": ["short"]}),
}


class Channel:
    def __init__(self, is_transactional: bool) -> None:
        self.is_transactional = is_transactional
        self.is_closing = False
        self.replies_due = 0
        self.published = 0
        self.unconfirmed: set[int] = set()
        self.unacked: list[int] = []
        self.tags: list[str] = []


class Monkey(Handler):
    def __init__(self, cluster: Cluster, member: str, random: Random) -> None:
        self.is_open = self.is_over = False
        self._random = random
        self._channels: dict[int, Channel] = {}
        self._reader = FrameReader(0)
        self._socket = cluster.clients.loop.dial(member, AMQP_PORT, self)

    def is_answered(self) -> bool:
        return self.is_over or not any(each.replies_due or each.unconfirmed for each in self._channels.values())

    def act(self) -> None:
        random, number = self._random, self._random.randint(1, CHANNELS)
        channel = self._channels.get(number)
        if not self.is_open or (channel and channel.is_closing):
            return
        if channel is None:
            channel = self._channels[number] = Channel(is_transactional=random.random() < 0.2)
            self._ask(number, methods.ChannelOpen())
            self._ask(number, methods.TxSelect() if channel.is_transactional else methods.ConfirmSelect())
        elif random.random() < 0.3:
            self._publish(number, channel)
        elif channel.unacked and random.random() < 0.5:
            tag = channel.unacked.pop(random.randrange(len(channel.unacked)))
            self._send(number, random.choice([methods.BasicAck(tag), methods.BasicReject(tag, random.random() < 0.5)]))
        elif random.random() < 0.02:
            channel.is_closing = True
            self._ask(number, methods.ChannelClose())
        else:
            for method in self._some_methods(channel):
                self._ask(number, method)

    def quit(self) -> None:
        if self.is_open and self._random.random() < 0.5:
            self._send(0, methods.ConnectionClose())
        else:
            self._socket.close()
        self.is_open = False

    def connected(self) -> None:
        self._socket.write(PROTOCOL_HEADER)
        self._send(0, methods.ConnectionStartOk({"capabilities": CAPABILITIES}, "PLAIN", b"\0guest\0guest"))
        self._send(0, methods.ConnectionTuneOk(CHANNELS, FRAME_MAX, 0))
        self._send(0, methods.ConnectionOpen("/"))

    def lost(self, reason: str, refused: bool) -> None:
        self.is_open, self.is_over = False, True

    def received(self, data: bytes) -> None:
        reader = self._reader
        reader.feed(data)
        while reader.advance():
            if reader.kind != METHOD:
                continue
            method = methods.decode_method(reader.payload())
            if reader.channel:
                self._on_channel(reader.channel, self._channels[reader.channel], method)
            elif isinstance(method, methods.ConnectionOpenOk):
                self.is_open = True
            elif isinstance(method, methods.ConnectionClose):
                if method.reply_code != 320:
                    raise Violation(f"a client that broke no rule of the connection got {method}")
                self.is_open = False
                self._send(0, methods.ConnectionCloseOk())
            elif isinstance(method, methods.ConnectionCloseOk):
                self._socket.close()

    def _some_methods(self, channel: Channel) -> list[Method]:
        random = self._random
        queue, exchange, other = random.choice([*QUEUES]), random.choice([*EXCHANGES]), random.choice([*EXCHANGES])
        declare = methods.QueueDeclare(queue, **QUEUES[queue])
        make = methods.ExchangeDeclare(exchange, exchange, **EXCHANGES[exchange])
        tag = f"{random.getrandbits(64):x}"
        rare = [random.random() < 0.2 for _ in range(3)]
        priority = {"x-priority": int(rare[2])}
        choices = [
            [declare, make, methods.QueueBind(queue, exchange, queue)],
            [declare, methods.BasicConsume(queue, tag, no_ack=rare[0], exclusive=rare[1], arguments=priority)],
            [methods.BasicCancel(random.choice(channel.tags or [tag]))],
            [declare, methods.BasicGet(queue, no_ack=rare[0])],
            [methods.BasicQos(prefetch_count=random.randint(0, 2), global_=rare[0])],
            [methods.TxRollback() if rare[0] else methods.TxCommit()] if channel.is_transactional else [declare],
        ]
        seldom = [
            [methods.QueueDelete(queue, if_unused=rare[0], if_empty=rare[1])],
            [methods.QueueUnbind(queue, exchange, queue)],
            [methods.QueuePurge(queue)],
            [methods.ExchangeDelete(exchange, if_unused=rare[0])],
            [make, methods.ExchangeBind(exchange, other)],
            [methods.BasicRecover(requeue=True)],
            [methods.BasicConsume(REPLY_TO, tag, no_ack=True, arguments={"x-priority": "bad" if rare[0] else 0})],
        ]
        return random.choice(seldom if random.random() < 0.2 else choices)

    def _publish(self, number: int, channel: Channel) -> None:
        random = self._random
        exchange = random.choice([*EXCHANGES]) if random.random() < 0.1 else ""
        properties = {name: value for name, value in PROPERTIES.items() if random.random() < 0.3}
        self._send(number, methods.BasicPublish(exchange, random.choice([*QUEUES]), mandatory=True))
        write_content(self._socket.out, number, join_properties(properties), b"m", FRAME_MAX)
        if not channel.is_transactional:
            channel.published += 1
            channel.unconfirmed.add(channel.published)

    def _on_channel(self, number: int, channel: Channel, method: Method) -> None:
        match method:
            case methods.ChannelClose():
                self._send(number, methods.ChannelCloseOk())
                if not channel.is_closing:
                    del self._channels[number]
            case methods.ChannelCloseOk():
                del self._channels[number]
            case methods.BasicAck(delivery_tag=tag) | methods.BasicNack(delivery_tag=tag):
                if tag not in channel.unconfirmed:
                    raise Violation(f"{method} answers a publish that is not open")
                channel.unconfirmed -= set(range(1, tag + 1)) if method.multiple else {tag}
            case methods.BasicDeliver():
                channel.unacked.append(method.delivery_tag)
            case methods.BasicCancel() | methods.BasicReturn():
                pass
            case _:
                channel.replies_due -= 1
                if isinstance(method, methods.BasicConsumeOk):
                    channel.tags.append(method.consumer_tag)
                elif isinstance(method, methods.BasicGetOk):
                    channel.unacked.append(method.delivery_tag)

    def _ask(self, number: int, method: Method) -> None:
        self._channels[number].replies_due += 1
        self._send(number, method)

    def _send(self, number: int, method: Method) -> None:
        self._socket.write(method_frame(number, method))
