"""Steps that many scenarios take."""

from qcluster.wire.methods import BasicConsume, BasicQos, QueueDeclare
from tests.simulation.client import Client
from tests.simulation.cluster import Cluster
from tests.simulation.convergence import disagreements


def declare(cluster: Cluster, member: str, queue: str, **fields) -> Client:
    client = cluster.connect(member)
    cluster.call(client, QueueDeclare(queue, **fields))
    return client


def consume(cluster: Cluster, member: str, queue: str, prefetch: int = 0) -> Client:
    """A new client with one consumer, whose tag is the queue's name. It acks nothing by itself."""
    client = cluster.connect(member)
    cluster.call(client, BasicQos(prefetch_count=prefetch), BasicConsume(queue, queue))
    return client


def publish(cluster: Cluster, client: Client, key: str, numbers: range, exchange: str = "") -> None:
    """Publish each number as a message, and wait until all are confirmed."""
    publishes = [client.publish(exchange, key, b"%d" % number) for number in numbers]
    cluster.run_until(lambda: not client.unconfirmed, what="confirms")
    assert all(each.is_confirmed and not each.is_returned for each in publishes)


def count(cluster: Cluster, member: str, queue: str) -> int:
    return cluster.call(cluster.connect(member), QueueDeclare(queue, passive=True)).message_count


def received(client: Client) -> list[int]:
    return [int(delivery.body) for delivery in client.deliveries]


def is_any_flagged(client: Client) -> bool:
    return any(delivery.redelivered for delivery in client.deliveries)


def has_queue(cluster: Cluster, member: str, queue: str) -> bool:
    """Looks without asking, which would take time."""
    return cluster[member].broker.catalog.named("/", queue) is not None


def epochs(cluster: Cluster) -> dict[str, int]:
    return {name: member.broker.cluster.view.epoch for name, member in cluster.members.items()}


def split(cluster, side, other_side):
    cluster.network.cut(side, other_side)
    cluster.run_until(lambda: cluster.has_list(side) and cluster.has_list(other_side), within_s=3.0)


def merge(cluster, names):
    cluster.network.heal()
    cluster.await_list(names, within_s=5.0)
    cluster.run(0.1)
    assert disagreements(cluster) == []
