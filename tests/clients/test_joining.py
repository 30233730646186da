"""A newcomer ends the list and knows all that the cluster does before it takes a client."""

import pytest

from tests.support.clients import (
    Consumer,
    counts,
    drain,
    numbered,
    publish,
    queue_exists,
    receive,
    refused,
    routes,
)

pytestmark = pytest.mark.qcluster_only


def test_every_member_is_ready_and_reports_the_same_list(cluster):
    statuses = [member.status() for member in cluster.members]
    assert {(status["epoch"], status["leader"]) for status in statuses} == {(statuses[0]["epoch"], "a")}
    for member in cluster.members:
        assert member.members() == ["a", "b", "c"]
        assert member.get("/api/health/checks/ready-to-serve-clients").json() == {"status": "ok"}


def test_a_member_that_joins_through_a_follower_is_told_everything(start_cluster):
    cluster = start_cluster(2)
    leader, follower = cluster.channel(0), cluster.channel(1)
    leader.exchange_declare("outer", "topic")
    follower.exchange_declare("inner", "headers")
    follower.exchange_bind("inner", "outer", "work.#")
    for queue in ("work", "backlog", "solo", "deleted"):
        leader.queue_declare(queue, durable=True)
    leader.queue_delete("deleted")
    leader.queue_bind("work", "inner", "", {"urgent": True})
    publish(follower, "backlog", numbered(3))
    consumers = [Consumer(follower, "work")]
    for owner, private in ((leader, "leader's"), (follower, "follower's")):
        owner.queue_declare(private, exclusive=True)
        owner.queue_bind(private, "outer", "*.new")
        consumers.append(Consumer(owner, private))
    Consumer(follower, "solo", exclusive=True)
    epoch = cluster[0].status()["epoch"]

    newcomer = cluster.add(join=cluster[1])

    channel = cluster.channel(2)
    publish(channel, "work.new", [b"m"], "outer", headers={"urgent": True})
    receive(3, *consumers)
    assert [consumer.bodies for consumer in consumers] == [[b"m"]] * 3
    assert not routes(channel, "outer", "work.old", headers={"urgent": False})
    assert counts(channel, "work") == (0, 1)
    assert drain(channel, "backlog") == numbered(3)
    assert not queue_exists(channel, "deleted")
    with refused(406):
        cluster.channel(2).exchange_declare("outer", "direct")
    with refused(405):
        cluster.channel(2).basic_get("follower's")
    with refused(403):
        Consumer(cluster.channel(2), "solo")
    cluster.await_list(cluster[0], cluster[1], newcomer)
    assert newcomer.status()["epoch"] > epoch


def test_a_newcomers_consumer_gets_the_backlog_of_a_member_that_was_alone(start_cluster):
    cluster = start_cluster(1)
    founder = cluster.channel(0)
    founder.queue_declare("work", durable=True)
    publish(founder, "work", numbered(5))
    cluster.add(join=cluster[0])
    consumer = Consumer(cluster.channel(1), "work")
    receive(5, consumer)
    assert consumer.bodies == numbered(5)


def test_a_killed_leader_rejoins_last_and_learns_what_it_missed(start_cluster):
    cluster = start_cluster(2)
    a, b = cluster.members
    survivor = cluster.channel(1)
    survivor.queue_declare("old", durable=True)
    a.kill()
    cluster.await_list(b)
    survivor.queue_delete("old")
    survivor.queue_declare("new", durable=True)
    consumer = Consumer(survivor, "new")
    a.restart(join=b)
    cluster.await_list(b, a)
    returned = cluster.channel(0)
    assert not queue_exists(returned, "old")
    publish(returned, "new", [b"m"])
    receive(1, consumer)
