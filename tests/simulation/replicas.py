"""Steps that the scenarios of quorum queues and streams take."""

from qcluster.broker.envelope import read_headers
from qcluster.replication.group import Group
from qcluster.wire.methods import BasicConsume, BasicQos
from tests.simulation.client import Client
from tests.simulation.cluster import Cluster
from tests.simulation.steps import consume, declare, received

SEGMENT_BYTES = 16 << 10


def declare_quorum(cluster: Cluster, member: str, queue: str = "q", arguments: dict | None = None) -> Client:
    """The first queue of a cluster is led by a."""
    return declare(cluster, member, queue, durable=True, arguments={"x-queue-type": "quorum"} | (arguments or {}))


def declare_stream(cluster: Cluster, member: str, arguments: dict | None = None) -> Client:
    return declare_quorum(cluster, member, "q", {"x-queue-type": "stream"} | (arguments or {}))


def group(cluster: Cluster, member: str, queue: str = "q") -> Group:
    return cluster[member].broker.catalog.named("/", queue).group


def leader(cluster: Cluster, member: str, queue: str = "q") -> str:
    """As this member knows it."""
    return group(cluster, member, queue).access.leader


def await_voters(cluster: Cluster, names: str, queue: str = "q") -> None:
    """Until these members, and no others, have sound replicas that vote and that agree."""
    __tracebackhide__ = True

    def is_so() -> bool:
        if not all(cluster[name].is_ready and cluster[name].broker.catalog.named("/", queue) for name in names):
            return False
        groups = [group(cluster, name, queue) for name in names]
        if not all(each and each.raft and each.access.leader for each in groups):
            return False
        voters = {each.name: each.raft.id for each in groups}
        is_agreed = len({each.machine.snapshot() for each in groups}) == 1
        return is_agreed and all(each.access.lineup.voters == voters for each in groups)

    cluster.run_until(is_so, what=f"replicas on {names}")


def restart(cluster: Cluster, names: str) -> None:
    for name in names:
        cluster[name].kill()
    for name in names:
        cluster[name].start()


def publish_padded(cluster: Cluster, client: Client, numbers: range) -> None:
    """A kilobyte each, and a few at a time, so that they span many blocks."""
    for first in numbers[::4]:
        some = range(first, min(first + 4, numbers.stop))
        sent = [client.publish("", "q", (b"%d" % number).ljust(1000)) for number in some]
        cluster.run_until(lambda: not client.unconfirmed, what="confirms")
        assert all(each.is_confirmed for each in sent)


def contents(cluster: Cluster, member: str, queue: str = "q") -> list[int]:
    """Everything that a new consumer gets."""
    worker = consume(cluster, member, queue, prefetch=1000)
    cluster.run(0.5)
    return received(worker)


def read_stream(cluster: Cluster, member: str, offset: object, prefetch: int = 1000) -> Client:
    reader = cluster.connect(member)
    cluster.call(reader, BasicQos(prefetch_count=prefetch), BasicConsume("q", arguments={"x-stream-offset": offset}))
    cluster.run(0.2)
    return reader


def offsets(reader: Client) -> list[int]:
    return [read_headers(delivery.properties)["x-stream-offset"] for delivery in reader.deliveries]


def damage(cluster: Cluster, member: str, number: int) -> None:
    """Flip a bit in every stored copy of a padded message."""
    disk, body = cluster[member].disk, (b"%d" % number).ljust(1000)
    places = [(name, data.find(body)) for name, data in disk.contents().items()]
    places = [(name, at) for name, at in places if at >= 0]
    assert places
    for name, at in places:
        disk.sync(name)
        disk.flip_bit(name, at + 500)


def excuse(cluster: Cluster, text: str) -> None:
    """There must have been errors with this text."""
    errors = cluster.journal.errors
    assert any(text in line for line in errors)
    errors[:] = [line for line in errors if text not in line]
