"""Consumers of different queues that share one limit: a channel's prefetch, or a connection's socket."""

import pytest

from qcluster.wire.methods import BasicConsume, BasicQos, QueueDeclare
from tests.simulation.client import TRANSIENT
from tests.simulation.steps import declare, publish

BIG = bytes(100_000)


def two_consumers(cluster, *first, no_ack=False):
    worker = declare(cluster, "a", "busy")
    consumes = [BasicConsume(queue, queue, no_ack=no_ack) for queue in ("busy", "quiet")]
    cluster.call(worker, QueueDeclare("quiet"), *first, *consumes)
    return worker


@pytest.mark.parametrize("holder", "ab")
@pytest.mark.parametrize("prefetch", [1, 2])
def test_a_backlog_does_not_keep_a_channels_prefetch_to_itself(simulate, holder, prefetch):
    cluster = simulate(2)
    worker = two_consumers(cluster, BasicQos(prefetch_count=prefetch, global_=True))
    publish(cluster, cluster.connect("a"), "busy", range(50))
    publish(cluster, cluster.connect(holder), "quiet", range(1))
    for _ in range(4):
        cluster.run(0.1)
        for tag in list(worker.unacked):
            worker.ack(tag)
    assert "quiet" in [delivery.queue for delivery in worker.deliveries]


@pytest.mark.parametrize("holder", "ab")
@pytest.mark.parametrize("no_ack", [False, True], ids=["acks", "no acks"])
def test_a_backlog_does_not_keep_a_slow_connection_to_itself(simulate, holder, no_ack):
    cluster = simulate(2)
    worker, queues = two_consumers(cluster, no_ack=no_ack), []

    def take(delivery):
        queues.append(delivery.queue)
        if not no_ack:
            worker.ack(delivery.tag)

    worker.on_delivery = take
    worker.set_reading(False)
    publisher = cluster.connect("a")
    for _ in range(150):
        publisher.publish("", "busy", BIG, TRANSIENT)
    cluster.run_until(lambda: not publisher.unconfirmed)
    publish(cluster, cluster.connect(holder), "quiet", range(1))
    worker.set_reading(True)
    cluster.run_until(lambda: len(queues) == 151)
    assert queues.index("quiet") < 75
