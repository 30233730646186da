"""An auto-delete exchange looks unused from the side of a partition that lacks its private queues."""

import pytest

from qcluster.wire.methods import BasicConsume, ExchangeDeclare, QueueBind, QueueDeclare, QueueDelete
from tests.simulation.steps import declare, merge, publish, received, split


def subscribe(cluster, member):
    client = declare(cluster, member, "mine", exclusive=True)
    cluster.call(client, QueueBind("mine", "events"), BasicConsume("mine", "mine"))
    return client


def check_subscribed(cluster, subscriber):
    publish(cluster, cluster.connect("a"), "", range(1), exchange="events")
    cluster.run(0.1)
    assert received(subscriber) == [0]


@pytest.mark.parametrize("member", "bc", ids=["on the larger side", "on the smaller side"])
def test_a_private_queue_keeps_its_auto_delete_exchange_through_a_partition(simulate, member):
    cluster = simulate(3)
    cluster.call(cluster.connect("a"), ExchangeDeclare("events", "fanout", auto_delete=True))
    subscriber = subscribe(cluster, member)
    split(cluster, "ab", "c")
    cluster.run(0.1)
    merge(cluster, "abc")
    check_subscribed(cluster, subscriber)


def test_so_does_one_that_is_bound_during_the_partition(simulate):
    cluster = simulate(3)
    earlier = cluster.connect("a")
    cluster.call(earlier, ExchangeDeclare("events", "fanout", auto_delete=True))
    split(cluster, "ab", "c")
    cluster.call(earlier, QueueDeclare("brief"), QueueBind("brief", "events"), QueueDelete("brief"))
    subscriber = subscribe(cluster, "c")
    cluster.run(0.1)
    merge(cluster, "abc")
    check_subscribed(cluster, subscriber)
