"""Clients and checks for clusters of the kit."""

from pathlib import Path

from qcluster.testing import LocalCluster, Member
from tests.support.clients import Consumer, counts, publish, receive
from tests.support.cluster import Broker
from tests.support.waiting import eventually

SCRIPTS = Path(__file__).resolve().parents[2] / "scripts"
# Short enough to wait for, and long enough that a busy machine does not look like a fault.
DETECTION_S = 1.0


class Clients(Broker):
    """Connects to any member that it is given."""

    def port(self, member: Member) -> int:
        return member.port


def split(cluster: LocalCluster, *sides: list[Member]) -> None:
    cluster.partition(*sides)
    for side in sides:
        cluster.wait_for_list(*side)


def merge(cluster: LocalCluster) -> list[Member]:
    cluster.heal()
    return cluster.wait_for_list()


def check_service(channels, name: str) -> None:
    """A queue that the first of these channels declares takes a message from each to a consumer on the last."""
    channels[0].queue_declare(name, durable=True)
    consumer = Consumer(channels[-1], name)
    for channel in channels:
        publish(channel, name, [b"m"])
    receive(len(channels), consumer)


def outlast(channel, periods: int) -> None:
    """Return once the member's own clock has run for this many detection periods, as an expiring message shows."""
    queue = channel.queue_declare("", exclusive=True).method.queue
    publish(channel, queue, [b"timer"], expiration=str(int(periods * DETECTION_S * 1000)))
    eventually(lambda: counts(channel, queue), (0, 0))
