"""Simulated members that speak MQTT too, and clients for them."""

import string
from contextlib import ExitStack
from functools import partial

import pytest

from qcluster.amqp.handshake import accept
from qcluster.broker.broker import Broker
from qcluster.loop.socket import Handler
from qcluster.mqtt.service import Service
from tests.simulation.client import AMQP_PORT
from tests.simulation.cluster import Cluster
from tests.simulation.member import Member
from tests.support.fake_topology_file import FakeTopologyFile
from tests.support.mqtt import Talker


class _Doorman(Handler):
    """A simulated host has one port, so the first byte picks the front end."""

    def __init__(self, service, socket):
        self._service, self._socket = service, socket
        socket.handler = self

    def received(self, data):
        (partial(accept, self._service.broker) if data.startswith(b"A") else self._service.accept)(self._socket)
        self._socket.handler.received(data)


class MqttMember(Member):
    def _new_data_directory(self):
        super()._new_data_directory()
        self.mqtt_file = FakeTopologyFile()

    def _boot(self, config):
        self.broker = Broker(self.process.loop, config, self.disk, self.topology_file)
        self.mqtt = Service(self.broker, self.mqtt_file)
        self.broker.start()
        self.process.listen(partial(_Doorman, self.mqtt))


class SimulatedClient(Talker, Handler):
    def __init__(self, cluster, member, version=5):
        super().__init__(version)
        self._cluster = cluster
        self._socket = cluster.clients.loop.dial(member, AMQP_PORT, self)

    def send(self, data):
        self._socket.write(data)

    def wait(self, condition):
        __tracebackhide__ = True
        if not condition():
            self._cluster.run_until(condition, 20.0, "a packet")

    def vanish(self):
        self._socket.close()
        self.await_close()

    def received(self, data):
        self.feed(data)

    def lost(self, reason, refused):
        self.is_closed = True


class MqttCluster(Cluster):
    def add(self, join=""):
        name = string.ascii_lowercase[len(self.members)]
        member = self.members[name] = MqttMember(name, self.network, self.journal, self._settings)
        member.start(join)
        return member

    def client(self, member, *arguments, version=5, **options):
        client = SimulatedClient(self, member, version).connect(*arguments, **options)
        assert client.connack.reason == 0
        return client

    def retained(self, member, text="#"):
        """What a new subscriber there is sent."""
        client = self.client(member).subscribe(text, 0)
        client.ping()
        client.leave()
        return {packet.topic: packet.payload for packet in client.packets}

    def settle(self):
        """Heal everything, and wait for one list."""
        self.network.heal()
        for member in self.members.values():
            if member.is_running:
                member.resume()
            else:
                member.start()
        first = self["a"]
        self.run_until(lambda: len(first.names) == len(self.members) and self.has_list(first.names), 30.0, "one list")
        self.run(0.5)


@pytest.fixture
def cluster(seed):
    cluster = MqttCluster(seed)
    with ExitStack() as stack:
        stack.enter_context(cluster.journal.capturing())
        cluster.grow(3)
        yield cluster
    print(cluster.journal.text())
    assert not cluster.journal.errors
