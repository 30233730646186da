"""Quorum queues and streams, while the members that have their replicas die, are cut off and lose their disks."""

import itertools
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fault import disks
from tests.faults.harness import merge, outlast, split
from tests.support.clients import Consumer, drain, numbered, publish, receive, refused, take
from tests.support.cluster import NEVER_S
from tests.support.waiting import PATIENCE_S, eventually

QUEUES = {"work": "quorum", "log": "stream"}


def declare(channel):
    """Both queues get whatever is published to amq.fanout."""
    for queue, queue_type in QUEUES.items():
        channel.queue_declare(queue, durable=True, arguments={"x-queue-type": queue_type})
        channel.queue_bind(queue, "amq.fanout")


def read_log(channel):
    return Consumer(channel, "log", prefetch=10, arguments={"x-stream-offset": "first"})


def leader_of(cluster, queue):
    """Members must log at the debug level."""

    def last_term(member):
        return max(map(int, re.findall(rf"leading queue '{queue}' .* in term (\d+)", member.log())), default=0)

    return max(cluster.members, key=last_term)


@pytest.mark.parametrize("queue", QUEUES)
def test_clients_on_other_members_do_not_notice_the_death_of_a_queues_leader(start, clients, queue):
    cluster = start(3, detection_s=NEVER_S, log_level="debug")
    declare(clients.channel(cluster[0]))
    leader = leader_of(cluster, queue)
    publisher, reader = (clients.channel(member) for member in cluster.members if member is not leader)
    consumer = read_log(reader) if queue == "log" else Consumer(reader, queue, prefetch=10)

    sent, is_dead = [], threading.Event()

    def bodies():
        while not is_dead.is_set():
            sent.extend(numbered(1, len(sent)))
            yield sent[-1]

    with ThreadPoolExecutor(1) as thread:
        publishing = thread.submit(publish, publisher, queue, itertools.chain(bodies(), [b"after"]))
        try:
            eventually(lambda: len(consumer.poll().deliveries) >= 20)
            # Frozen first, so that it dies with a publish and acks in flight.
            cluster.freeze(leader)
            consumer.poll()
            cluster.kill(leader)
        finally:
            is_dead.set()
        publishing.result(PATIENCE_S)

    receive(len(sent) + 1, consumer)
    assert consumer.bodies == [*sent, b"after"]
    assert not consumer.cancelled and leader_of(cluster, queue) is not leader


def test_a_minority_confirms_nothing_and_its_publishes_go_through_once_after_the_merge(start, clients):
    cluster = start(3, log_level="debug")
    declare(clients.channel(cluster[0]))
    alone = leader_of(cluster, "work")
    others = [member for member in cluster.members if member is not alone]
    *publishers, observer = (clients.channel(alone) for _ in range(3))
    majority = clients.channel(others[0])

    with ThreadPoolExecutor(2) as threads:
        cluster.partition(alone)
        try:
            # Sent while it still takes itself for the leader.
            waiting = [threads.submit(publish, *each, [b"minority"]) for each in zip(publishers, QUEUES, strict=True)]
            split(cluster, [alone], others)
            publish(majority, "", [b"majority"], exchange="amq.fanout")
            outlast(observer, periods=1)
            assert not any(each.done() for each in waiting)
            with refused(406, "majority"):
                observer.queue_declare("new", durable=True, arguments={"x-queue-type": "quorum"})
        finally:
            merge(cluster)
        for each in waiting:
            each.result(PATIENCE_S)

    reader = read_log(majority)
    receive(2, reader)
    assert reader.bodies == drain(majority, "work") == [b"majority", b"minority"]


@pytest.mark.parametrize("harm", ["flipped", "wiped"])
def test_a_harmed_replica_is_rebuilt_so_well_that_the_others_can_be_lost(start, clients, harm):
    cluster = start(3, detection_s=NEVER_S)
    m1, m2, m3 = cluster.members
    channel = clients.channel(m2)
    declare(channel)
    bodies = [b"precious " + number for number in numbered(20)]
    publish(channel, "", bodies, exchange="amq.fanout")
    assert take(channel, "work", 5) == bodies[:5]
    cluster.stop(m1)
    if harm == "flipped":
        for path in disks.message_files(m1.data_dir):
            for found in re.finditer(b"precious 10", path.read_bytes()):
                disks.flip_bit(path, found.start(), 0)

    cluster.start(m1, wiped=harm == "wiped")

    for queue in QUEUES:
        eventually(lambda queue=queue: re.search(rf"'{queue}' .* has a new replica on m1", m2.log() + m3.log()))
    assert ("is damaged at offset" in m1.log()) == (harm == "flipped")
    for member in (m2, m3):
        cluster.kill(member)
    survivor = clients.channel(m1)
    reader = read_log(survivor)
    receive(20, reader)
    assert reader.bodies == bodies
    for member in (m2, m3):
        cluster.start(member, wiped=True)
    publish(survivor, "work", [b"later"])
    assert drain(survivor, "work") == [*bodies[5:], b"later"]
