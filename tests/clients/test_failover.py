"""Members die or leave, and the clients of the others carry on over the same connections."""

import pytest
from pika.spec import Basic, Confirm, Queue

from tests.support.clients import Consumer, counts, numbered, publish, queue_exists, receive, routes
from tests.support.cluster import NEVER_S
from tests.support.waiting import eventually
from tests.support.wire import connection_error

pytestmark = pytest.mark.qcluster_only


def check_service(channels, name):
    """These channels can change the topology together, and each reaches a consumer on the last."""
    channels[0].exchange_declare(name, "fanout")
    channels[-1].queue_declare(name, durable=True)
    channels[0].queue_bind(name, name)
    consumer = Consumer(channels[-1], name)
    for channel in channels:
        publish(channel, "", [b"m"], name)
    receive(len(channels), consumer)


def test_each_next_member_takes_over_down_to_the_last(start_cluster):
    cluster = start_cluster(4, detection_s=NEVER_S)
    channels = [cluster.channel(member) for member in range(4)]
    channels[0].queue_declare("work", durable=True)
    channels[0].queue_bind("work", "amq.direct", "task")
    consumer = Consumer(channels[-1], "work")
    for dead in range(3):
        survivors = cluster.members[dead + 1 :]
        epoch = survivors[0].status()["epoch"]
        cluster[dead].kill()
        cluster.await_list(*survivors)
        assert {member.status()["leader"] for member in survivors} == {survivors[0].name}
        assert survivors[0].status()["epoch"] > epoch
        publish(channels[dead + 1], "task", numbered(1, dead), "amq.direct")
        receive(dead + 1, consumer)
        check_service(channels[dead + 1 :], f"after-{dead}")
    assert consumer.bodies == numbered(3)


def test_the_third_member_takes_over_when_the_first_two_die_together(start_cluster):
    cluster = start_cluster(4, detection_s=NEVER_S)
    a, b, c, d = cluster.members
    channels = [cluster.channel(2), cluster.channel(3)]
    channels[0].queue_declare("work", durable=True)
    publish(channels[0], "work", numbered(3))
    # Frozen, the second cannot take over in the moment between the two kills.
    b.freeze()
    a.kill()
    b.kill()
    cluster.await_list(c, d)
    check_service(channels, "afterwards")
    receive(3, Consumer(channels[1], "work"))


def test_a_declare_that_the_leader_never_answered_completes_under_the_next(start_cluster):
    cluster = start_cluster(3, detection_s=NEVER_S)
    wire, witness = cluster.wire(2), cluster.channel(1)
    cluster[0].freeze()
    wire.send(Queue.Declare(queue="work", durable=True))
    # Once a later client has been served, the member has read the declare and sent it on.
    cluster.wire(2).round_trip()
    cluster[0].kill()
    assert wire.expect(Queue.DeclareOk).queue == "work"
    assert queue_exists(witness, "work")


def test_what_a_killed_members_consumer_held_is_redelivered(start_cluster):
    cluster = start_cluster(3)
    publisher = cluster.channel(0)
    publisher.queue_declare("work", durable=True)
    publish(publisher, "work", numbered(10))
    receive(4, Consumer(cluster.channel(1), "work", prefetch=4, ack=False))
    cluster[1].kill()
    eventually(lambda: counts(publisher, "work"), (10, 0))
    successor = Consumer(cluster.channel(2), "work")
    receive(10, successor)
    assert successor.bodies == numbered(10)
    assert successor.redelivered[:4] == [True] * 4


def test_a_killed_member_takes_its_private_queues_and_consumers_with_it(start_cluster):
    cluster = start_cluster(3)
    leader, doomed, follower = (cluster.channel(member) for member in range(3))
    doomed.queue_declare("private", exclusive=True)
    doomed.queue_bind("private", "amq.direct", "key")
    doomed.queue_declare("solo", durable=True)
    doomed.queue_declare("passing", auto_delete=True)
    Consumer(doomed, "solo", exclusive=True)
    Consumer(doomed, "passing")
    cluster[1].kill()
    cluster.await_list(cluster[0], cluster[2])
    for channel in (leader, follower):
        assert not queue_exists(channel, "private")
        assert not routes(channel, "amq.direct", "key")
    follower.queue_declare("private", exclusive=True)
    Consumer(follower, "solo", exclusive=True)
    eventually(lambda: queue_exists(leader, "passing"), False)


def test_a_publish_that_a_killed_members_private_queue_never_took_is_nacked(start_cluster):
    cluster = start_cluster(2, detection_s=NEVER_S)
    cluster.channel(1).queue_declare("private", exclusive=True)
    wire = cluster.wire(0)
    wire.call(Confirm.Select())
    cluster[1].freeze()
    wire.publish("", "private", b"m")
    wire.round_trip()
    cluster[1].kill()
    assert wire.expect(Basic.Nack).delivery_tag == 1


def test_a_delivery_from_a_killed_holder_can_still_be_acked(start_cluster):
    cluster = start_cluster(2)
    holder, survivor = cluster.channel(0), cluster.channel(1)
    holder.queue_declare("work", durable=True)
    publish(holder, "work", [b"orphan"])
    consumer = Consumer(survivor, "work", prefetch=1, ack=False)
    receive(1, consumer)
    cluster[0].kill()
    cluster.await_list(cluster[1])
    survivor.basic_ack(consumer.tags[0])
    publish(survivor, "work", [b"next"])
    receive(2, consumer)


@pytest.mark.parametrize("leaving", [0, 1], ids=["leader", "follower"])
def test_sigterm_tells_the_members_clients_and_leaves_the_rest_working(start_cluster, leaving):
    cluster = start_cluster(3)
    staying = [member for member in range(3) if member != leaving]
    channels = [cluster.channel(member) for member in staying]
    client = cluster.wire(leaving)
    assert cluster[leaving].terminate() == 0
    assert client.refusal() == connection_error(320)
    cluster.await_list(*(cluster[member] for member in staying))
    check_service(channels, "afterwards")


def test_sigterm_stops_a_lone_member(start_cluster):
    assert start_cluster(1)[0].terminate() == 0
