"""Celery changes its prefetch through py-amqp with `global=false`, and expects that to reach running consumers."""

import amqp
import pytest

from tests.support.clients import numbered, publish, take
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S

pytestmark = pytest.mark.qcluster_only


class Worker:
    def __init__(self, connection, queue, prefetch):
        self.channel, self.messages = connection.channel(), []
        self.limit(prefetch)
        self.channel.basic_consume(queue, callback=self.messages.append)

    def limit(self, prefetch):
        self.channel.basic_qos(0, prefetch, False)

    def receive(self, count):
        while len(self.messages) < count:
            self.channel.connection.drain_events(PATIENCE_S)
        self.channel.exchange_declare("amq.direct", "direct", passive=True)
        assert len(self.messages) == count


@pytest.fixture
def worker(cluster, publisher, queue):
    """Holds two of the queue's ten messages, at prefetch 2."""
    publish(publisher, queue, numbered(10))
    with amqp.Connection(f"{HOST}:{cluster.port(2)}") as connection:
        worker = Worker(connection, queue, prefetch=2)
        worker.receive(2)
        yield worker


def test_a_raised_limit_reaches_a_running_consumer(worker, declarer, queue):
    worker.limit(5)
    worker.receive(5)
    assert sorted(take(declarer, queue, 5)) == numbered(5, 5)


def test_a_lowered_limit_reaches_a_running_consumer(worker, declarer, queue):
    worker.limit(1)
    worker.channel.basic_ack(worker.messages[0].delivery_tag)
    worker.receive(2)
    assert sorted(take(declarer, queue, 8)) == numbered(8, 2)


def test_a_lifted_limit_reaches_a_running_consumer(worker):
    worker.limit(0)
    worker.receive(10)
