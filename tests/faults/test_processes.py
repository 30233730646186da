"""Members are killed, stopped, frozen, wiped and added."""

import shutil

from tests.faults.harness import check_service
from tests.support.clients import Consumer, numbered, publish, queue_exists, receive
from tests.support.cluster import NEVER_S
from tests.support.waiting import eventually


def test_a_killed_leader_is_noticed_by_its_closed_port_and_returns_with_its_messages(start, clients):
    cluster = start(3, detection_s=NEVER_S)
    m1, m2, m3 = cluster.members
    doomed, *survivors = map(clients.channel, cluster.members)
    doomed.queue_declare("work", durable=True)
    publish(doomed, "work", numbered(5), delivery_mode=2)

    cluster.kill(cluster.leader)
    assert cluster.leader is m2
    assert cluster.wait_for_list() == [m2, m3]
    check_service(survivors, "meanwhile")

    cluster.start(m1)
    assert cluster.wait_for_list() == [m2, m3, m1]
    consumer = Consumer(survivors[1], "work")
    receive(5, consumer)
    assert consumer.bodies == numbered(5)


def test_a_frozen_member_is_removed_and_returns_with_its_clients_and_messages(start, clients):
    cluster = start(3)
    m1, m2, m3 = cluster.members
    sleeper, *others = map(clients.channel, cluster.members)
    sleeper.queue_declare("work", durable=True)
    publish(sleeper, "work", numbered(3))

    cluster.freeze(m1)
    assert cluster.wait_for_list() == [m2, m3]
    check_service(others, "meanwhile")

    cluster.thaw(m1)
    assert cluster.wait_for_list() == [m2, m3, m1]
    eventually(lambda: queue_exists(sleeper, "meanwhile"))
    consumer = Consumer(others[0], "work")
    receive(3, consumer)
    assert consumer.bodies == numbered(3)


def test_a_wiped_member_returns_under_its_old_name_and_learns_the_topology(start, clients):
    cluster = start(2, detection_s=NEVER_S)
    m1, m2 = cluster.members
    survivor = clients.channel(m2)
    survivor.queue_declare("work", durable=True)
    identity = (m1.data_dir / "member.json").read_text()

    cluster.kill(m1)
    cluster.start(m1, wiped=True)

    assert (m1.data_dir / "member.json").read_text() != identity
    assert cluster.wait_for_list() == [m2, m1]
    assert m2.status()["absent"] == []
    publish(clients.channel(m1), "work", [b"m"])
    receive(1, Consumer(survivor, "work"))


def test_a_member_that_returns_with_another_clusters_data_is_refused(start, clients):
    ours, theirs = start(2, secret="shared"), start(2, secret="shared")
    clients.channel(theirs["m2"]).queue_declare("foreign", durable=True)
    for cluster, name in ((theirs, "m1"), (theirs, "m2"), (ours, "m2")):
        cluster.stop(name)
    shutil.rmtree(ours["m2"].data_dir)
    shutil.copytree(theirs["m2"].data_dir, ours["m2"].data_dir)

    ours.start("m2")

    eventually(lambda: "belong to different clusters" in ours["m2"].log())
    for member in ours.members:
        assert ours.wait_for_list(member) == [member]
    assert not queue_exists(clients.channel(ours["m1"]), "foreign")


def test_an_added_member_ends_the_list_and_can_be_cut_off_like_the_rest(start):
    cluster = start(1)
    newcomer = cluster.add()
    assert cluster.wait_for_list() == [cluster[0], newcomer]
    cluster.partition(newcomer)
    assert cluster.wait_for_list(newcomer) == [newcomer]
