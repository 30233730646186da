"""The network between members is cut, in whole or in part, and healed."""

import pytest

from tests.faults.harness import check_service, merge, outlast, split
from tests.support.clients import Consumer, numbered, publish, queue_exists, receive
from tests.support.cluster import NEVER_S
from tests.support.waiting import eventually


def test_both_sides_serve_and_then_merge_without_dropping_a_client(start, clients):
    cluster = start(3)
    m1, m2, m3 = cluster.members
    channels = [clients.channel(member) for member in cluster.members]
    channels[0].queue_declare("work", durable=True)
    consumer = Consumer(channels[2], "work")

    split(cluster, [m1], [m2, m3])
    assert cluster.leader is m2
    check_service(channels[:1], "minority")
    check_service(channels[1:], "majority")
    publish(channels[0], "work", numbered(3))

    assert merge(cluster) == [m2, m3, m1]
    receive(3, consumer)
    assert consumer.bodies == numbered(3)
    check_service(channels, "together")
    assert queue_exists(channels[0], "majority") and queue_exists(channels[2], "minority")


@pytest.mark.parametrize(
    ("sender", "receiver", "one_way", "kept", "removed"),
    [
        ("m2", "m3", False, "m2", "m3"),
        ("m1", "m2", False, "m3", "m2"),
        ("m3", "m2", True, "m2", "m3"),
        ("m1", "m3", True, "m2", "m3"),
    ],
    ids=["between followers", "from the leader", "one way between followers", "one way from the leader"],
)
def test_a_cut_of_one_pair_puts_the_later_member_out_and_keeps_it_out_until_healed(
    start, clients, sender, receiver, one_way, kept, removed
):
    cluster = start(3)
    inside = [clients.channel(cluster["m1"]), clients.channel(cluster[kept])]
    outside = clients.channel(cluster[removed])

    cluster.cut(sender, receiver, one_way=one_way)
    assert cluster.wait_for_list("m1", kept)[0].name == "m1"
    cluster.wait_for_list(removed)
    epochs = [member.status()["epoch"] for member in cluster.members]
    check_service(inside, "inside")
    check_service([outside], "outside")
    # Longer than the longest pause before a removed member asks to come back.
    outlast(inside[0], periods=2)
    assert [member.status()["epoch"] for member in cluster.members] == epochs

    assert [member.name for member in merge(cluster)] == ["m1", kept, removed]


def test_a_cut_is_silent_and_what_it_held_goes_on_intact(start, clients):
    cluster = start(2, detection_s=NEVER_S)
    m1, m2 = cluster.members
    publisher = clients.channel(m1)
    publisher.queue_declare("work", durable=True)
    consumer = Consumer(clients.channel(m2), "work")
    before = m1.status()["epoch"]
    bodies = [number.ljust(100_000, b".") for number in numbered(50)]

    cluster.cut(m1, m2)
    publish(publisher, "work", bodies)
    receive(0, consumer)
    cluster.heal()

    receive(len(bodies), consumer)
    assert consumer.bodies == bodies
    assert not any(consumer.redelivered)
    assert m1.status()["epoch"] == before


def test_a_one_way_cut_lets_the_other_way_through(start, clients):
    cluster = start(2, detection_s=NEVER_S)
    here, there = map(clients.channel, cluster.members)
    for queue in ("to-here", "to-there"):
        here.queue_declare(queue, durable=True)
    reached, cut_off = Consumer(here, "to-here"), Consumer(there, "to-there")

    cluster.cut("m1", "m2", one_way=True)
    publish(here, "to-there", [b"held"])
    publish(there, "to-here", [b"passed"])

    receive(1, reached)
    receive(0, cut_off)
    cluster.heal()
    receive(1, cut_off)


def test_links_that_are_reset_under_traffic_lose_and_repeat_nothing(start, clients):
    cluster = start(3, detection_s=NEVER_S)
    publisher = clients.channel(cluster["m1"])
    publisher.queue_declare("work", durable=True)
    consumer = Consumer(clients.channel(cluster["m3"]), "work", prefetch=20)
    before = cluster["m1"].status()["epoch"]

    for round_ in range(20):
        # In every other round a cut makes sure that the reset destroys bytes in flight.
        if round_ % 2:
            cluster.cut("m1", "m3")
        publish(publisher, "work", numbered(25, 25 * round_))
        consumer.poll()
        eventually(cluster.reset_links)
        cluster.heal()
        eventually(lambda sent=25 * round_: len(consumer.poll().deliveries) > sent)

    receive(500, consumer)
    assert consumer.bodies == numbered(500)
    assert not any(consumer.redelivered)
    assert cluster["m1"].status()["epoch"] == before
