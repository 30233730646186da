"""What tests connect to: a local cluster of real processes, or a RabbitMQ that stands in for one."""

import contextlib
import secrets
import string
import threading
from pathlib import Path

import pika
from pika.adapters.blocking_connection import BlockingChannel

from tests.support.api import Api
from tests.support.member import Member
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S, eventually
from tests.support.wire import Wire

# A `detection_s` longer than any test: a frozen member stays in the list, and only a closed socket removes one.
NEVER_S = 600


class Broker:
    """Opens clients to members, which it knows by their index, and closes them after the test."""

    def __init__(self) -> None:
        self._connections: list[pika.BlockingConnection] = []
        self._wires: list[Wire] = []

    def port(self, member: int) -> int:
        raise NotImplementedError

    def http_url(self, member: int) -> str:
        return f"http://{HOST}:{self.port(member) + 10000}"

    def url(self, member: int) -> str:
        return f"amqp://guest:guest@{HOST}:{self.port(member)}/"

    def connect(self, member: int, **parameters) -> pika.BlockingConnection:
        options = pika.ConnectionParameters(HOST, self.port(member), stack_timeout=PATIENCE_S, **parameters)
        self._connections.append(pika.BlockingConnection(options))
        return self._connections[-1]

    def channel(self, member: int) -> BlockingChannel:
        """A confirming channel on a connection of its own."""
        channel = self.connect(member).channel()
        channel.confirm_delivery()
        return channel

    def api(self, member: int) -> Api:
        return Api(self.http_url(member))

    def dial(self, member: int) -> Wire:
        """A frame-by-frame client that has sent nothing yet."""
        self._wires.append(Wire(self.port(member)))
        return self._wires[-1]

    def wire(self, member: int, **options) -> Wire:
        """A frame-by-frame client with channel 1 open."""
        wire = self.dial(member)
        wire.handshake(**options)
        return wire

    def close_clients(self) -> None:
        while self._wires:
            self._wires.pop().drop()
        # pika would wait for ever on a broker that a failed test left stuck.
        closer = threading.Thread(target=_close_all, args=[self._connections], daemon=True)
        self._connections = []
        closer.start()
        closer.join(PATIENCE_S)


def _close_all(connections: list[pika.BlockingConnection]) -> None:
    for connection in connections:
        with contextlib.suppress(pika.exceptions.AMQPError):
            connection.close()


class RabbitMQ(Broker):
    """One running node that plays every member."""

    def __init__(self, port: int) -> None:
        super().__init__()
        self._port = port

    def port(self, member: int) -> int:
        return self._port

    def delete(self, names: list[str]) -> None:
        """Remove whatever bears these names, since this broker outlives the tests."""
        with self.connect(0) as connection:
            for name in names:
                # An exclusive queue is locked until its connection has finished closing, and then goes by itself.
                with contextlib.suppress(pika.exceptions.ChannelClosedByBroker), connection.channel() as channel:
                    channel.exchange_delete(name)
                    channel.queue_delete(name)


class Cluster(Broker):
    """Members are named a, b, c and so on. `settings` reach each of them as QCLUSTER_ variables."""

    def __init__(self, home: Path, **settings: object) -> None:
        super().__init__()
        self.members: list[Member] = []
        self._home = home
        self._settings = {"secret": secrets.token_hex(16)} | settings

    def __getitem__(self, member: int) -> Member:
        return self.members[member]

    def port(self, member: int) -> int:
        return self.members[member].port

    def http_url(self, member: int) -> str:
        return self.members[member].http_url

    def add(self, join: Member | None = None, **settings: object) -> Member:
        member = Member(string.ascii_lowercase[len(self.members)], self._home, self._settings | settings)
        self.members.append(member)
        member.start(join)
        return member

    def start(self, size: int) -> None:
        leader = self.add()
        for _ in range(size - 1):
            self.add(join=leader)
        self.await_list(*self.members)

    def await_list(self, *members: Member) -> None:
        """Wait until each of these members lists exactly these members, in this order."""
        names = [member.name for member in members]
        eventually(lambda: [member.members() for member in members], [names] * len(members))

    def await_members(self, *members: Member) -> None:
        """Wait until these members, and no others, share one list in whatever order."""
        names = sorted(member.name for member in members)

        def agreed() -> list[str] | None:
            first, *others = (member.members() for member in members)
            return sorted(first) if all(other == first for other in others) else None

        eventually(agreed, names)

    def faults(self) -> list[str]:
        return [fault for member in self.members for fault in member.faults()]

    def close(self) -> None:
        for member in self.members:
            member.close()
        self.close_clients()
