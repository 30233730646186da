"""A homed queue keeps its messages on one member: at first, the one that took the declare."""

import pytest

from tests.support.clients import Consumer, accepts, counts, drain, numbered, publish, receive
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only

SINGLE, SPREAD = {"x-queue-placement": "single"}, {"x-queue-placement": "spread"}
HOMED = {
    "single": SINGLE,
    "length": {"x-max-length": 1000},
    "bytes": {"x-max-length-bytes": 100_000},
    "priority": {"x-max-priority": 3},
    "active": {"x-single-active-consumer": True},
}


@pytest.mark.parametrize("kind", HOMED)
def test_publishers_on_all_members_share_one_order(publisher, declarer, reader, new_queue, kind):
    queue = new_queue(arguments=HOMED[kind])
    for n, body in enumerate(numbered(30)):
        publish((publisher, declarer, reader, reader, publisher)[n % 5], queue, [body])
    consumer = Consumer(reader, queue, prefetch=4)
    receive(30, consumer)
    assert consumer.bodies == numbered(30)


def test_consumers_on_all_members_share_the_messages(cluster, publisher, new_queue):
    queue = new_queue(arguments=SINGLE)
    consumers = [Consumer(cluster.channel(member), queue, prefetch=2, ack=False) for member in range(3)]
    publish(publisher, queue, numbered(7))
    receive(6, *consumers)
    eventually(lambda: counts(publisher, queue), (1, 3))


def test_messages_outlive_the_member_that_took_them_only_if_the_queue_is_homed(start_cluster):
    cluster = start_cluster(3)
    home, doomed, reader = cluster.channel(1), cluster.channel(2), cluster.channel(0)
    for queue, arguments in (HOMED | {"spread": SPREAD}).items():
        home.queue_declare(queue, durable=True, arguments=arguments)
        publish(doomed, queue, numbered(3))
    cluster[2].kill()
    cluster.await_list(cluster[0], cluster[1])
    assert {queue: drain(reader, queue) for queue in HOMED} == dict.fromkeys(HOMED, numbered(3))
    assert drain(reader, "spread") == []


@pytest.mark.parametrize("home", [0, 1], ids=["leader", "follower"])
def test_a_killed_home_is_replaced_and_hands_over_its_persistent_messages_on_return(start_cluster, home):
    cluster = start_cluster(3)
    first, second = cluster.channel(1 - home), cluster.channel(2)
    cluster.channel(home).queue_declare("work", durable=True, arguments=SINGLE)
    publish(first, "work", numbered(5), delivery_mode=2)
    publish(first, "work", [b"transient"])
    cluster[home].kill()
    cluster.await_list(cluster[1 - home], cluster[2])

    for n, body in enumerate(numbered(10, 100)):
        publish((first, second)[n % 2], "work", [body])
    consumer = Consumer(second, "work")
    receive(10, consumer)
    assert consumer.bodies == numbered(10, 100)

    cluster[home].start()
    receive(15, consumer)
    assert consumer.bodies[10:] == numbered(5)


def test_the_new_home_keeps_the_limit_but_the_handover_ignores_it(start_cluster):
    cluster = start_cluster(3)
    publisher = cluster.channel(0)
    limit = {"x-max-length": 2, "x-overflow": "reject-publish"}
    cluster.channel(1).queue_declare("work", durable=True, arguments=limit)
    publish(publisher, "work", numbered(2), delivery_mode=2)
    cluster[1].kill()
    cluster.await_list(cluster[0], cluster[2])
    assert [accepts(publisher, "work", body) for body in numbered(3, 2)] == [True, True, False]
    cluster[1].start()
    eventually(lambda: counts(publisher, "work"), (4, 0))
    assert sorted(drain(cluster.channel(2), "work")) == numbered(4)


def test_one_consumer_stays_active_through_the_death_of_the_home_and_of_the_active_one(start_cluster):
    cluster = start_cluster(4)
    publisher = cluster.channel(0)
    cluster.channel(1).queue_declare("work", durable=True, arguments=HOMED["active"])
    active, second, third = (Consumer(cluster.channel(member), "work", ack=False) for member in (3, 2, 0))
    cluster[1].kill()
    cluster.await_list(cluster[0], cluster[2], cluster[3])
    publish(publisher, "work", numbered(3))
    receive(3, active, second, third)
    assert active.bodies == numbered(3)
    cluster[3].kill()
    cluster.await_list(cluster[0], cluster[2])
    publish(publisher, "work", [b"after"])
    eventually(lambda: b"after" in second.poll().bodies)
    receive(0, third)
