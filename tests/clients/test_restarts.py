"""What survives a restart. No member is told whom to join: it knows from its data directory."""

import itertools

import pytest

from tests.support.clients import (
    Consumer,
    counts,
    drain,
    exchange_exists,
    get,
    numbered,
    publish,
    queue_exists,
    receive,
    refused,
    reject,
    routes,
)
from tests.support.dead_letters import dead_letter_to, deaths
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only

PERSISTENT = {"delivery_mode": 2}
# The first member to start waits this long for others.
DETECTION_S = 1


def kill_all(cluster):
    # Frozen first, so that no survivor sees the others go.
    for member in cluster.members:
        member.freeze()
    for member in cluster.members:
        member.kill()


def start_all(cluster, order=(0, 1, 2)):
    for member in order:
        cluster[member].start()
    cluster.await_members(*cluster.members)


@pytest.mark.timeout(180)
def test_durable_topology_and_confirmed_messages_survive_kill_in_every_starting_order(start_cluster):
    cluster = start_cluster(3, detection_s=DETECTION_S)
    for order in itertools.permutations(range(3)):
        name = "".join(map(str, order))
        declarer = cluster.channel(order[-1])
        declarer.exchange_declare(name, "topic", durable=True)
        declarer.queue_declare(name, durable=True)
        declarer.queue_bind(name, name, "#")
        for member in range(3):
            publish(cluster.channel(member), "key", numbered(5, 10 * member), name, **PERSISTENT)
        kill_all(cluster)
        start_all(cluster, order)

        consumer = Consumer(cluster.channel(order[0]), name)
        receive(15, consumer)
        for member in range(3):
            assert [body for body in consumer.bodies if int(body) // 10 == member] == numbered(5, 10 * member)
        assert all(consumer.redelivered)
        assert all(routes(cluster.channel(member), name, "key") for member in range(3))


def test_a_lone_member_keeps_arguments_bindings_properties_and_commits(start_cluster):
    cluster = start_cluster(1, detection_s=DETECTION_S)
    channel = cluster.connect(0).channel()
    arguments = dead_letter_to("dead") | {"x-max-priority": 5}
    channel.exchange_declare("front", "direct", durable=True, arguments={"alternate-exchange": "middle"})
    channel.exchange_declare("middle", "fanout", durable=True, internal=True)
    channel.exchange_bind("amq.headers", "middle")
    channel.queue_declare("dead", durable=True)
    channel.queue_declare("work", durable=True, arguments=arguments)
    channel.queue_bind("work", "amq.headers", "", {"kind": "task"})
    channel.tx_select()
    large = bytes(range(256)) * 2000
    publish(channel, "key", [b"low"], "front", headers={"kind": "task"}, priority=1, **PERSISTENT)
    publish(channel, "key", [large], "front", headers={"kind": "task"}, priority=5, message_id="id", **PERSISTENT)
    channel.tx_commit()
    publish(channel, "work", [b"uncommitted"], **PERSISTENT)
    cluster[0].restart()

    channel = cluster.channel(0)
    channel.queue_declare("work", durable=True, arguments=arguments)
    assert counts(channel, "work") == (2, 0)
    method, properties, body = get(channel, "work")
    assert (method.exchange, method.routing_key, properties.message_id, body) == ("front", "key", "id", large)
    reject(channel, "work")
    assert deaths(get(channel, "dead")) == [("work", "rejected", 1)]
    assert routes(channel, "front", headers={"kind": "task"})
    assert not routes(channel, "front", headers={"kind": "other"})


def test_settled_and_purged_messages_stay_gone_after_sigterm(start_cluster):
    cluster = start_cluster(3, detection_s=DETECTION_S)
    publisher, reader = cluster.channel(0), cluster.channel(2)
    for queue in ("work", "purged"):
        reader.queue_declare(queue, durable=True)
        publish(publisher, queue, numbered(6), **PERSISTENT)
    reader.queue_purge("purged")
    consumer = Consumer(reader, "work", ack=False)
    receive(6, consumer)
    reader.basic_ack(consumer.tags[1], multiple=True)
    reader.basic_reject(consumer.tags[4], requeue=False)
    reader.connection.close()
    eventually(lambda: counts(publisher, "work"), (3, 0))
    assert [member.terminate() for member in cluster.members] == [0, 0, 0]
    start_all(cluster)

    reader = cluster.channel(1)
    eventually(lambda: counts(reader, "work"), (3, 0))
    assert (drain(reader, "work"), drain(reader, "purged")) == ([b"2", b"3", b"5"], [])


def test_what_is_not_durable_survives_the_restart_of_each_member_but_not_of_all(start_cluster):
    cluster = start_cluster(3, detection_s=DETECTION_S)
    channel = cluster.channel(2)
    channel.exchange_declare("passing", "fanout")
    channel.queue_declare("passing")
    channel.queue_declare("lasting", durable=True)
    for queue in ("passing", "lasting"):
        channel.queue_bind(queue, "passing")
    publish(channel, "", [b"transient"], "passing")
    publish(channel, "", [b"persistent"], "passing", **PERSISTENT)

    for member in (0, 1):
        cluster[member].restart()
        cluster.await_members(*cluster.members)
        channel = cluster.channel(member)
        assert exchange_exists(channel, "passing")
        assert counts(channel, "passing") == counts(channel, "lasting") == (2, 0)

    kill_all(cluster)
    start_all(cluster)
    for member in range(3):
        channel = cluster.channel(member)
        eventually(lambda channel=channel: queue_exists(channel, "passing"), False)
        eventually(lambda channel=channel: exchange_exists(channel, "passing"), False)
    channel.exchange_declare("passing", "fanout")
    assert not routes(channel, "passing")
    channel.queue_declare("passing")
    assert (drain(channel, "passing"), drain(channel, "lasting")) == ([], [b"persistent"])


def test_a_returning_member_brings_its_persistent_messages_to_a_waiting_consumer(start_cluster):
    cluster = start_cluster(3)
    holder, reader = cluster.channel(1), cluster.channel(2)
    holder.queue_declare("work", durable=True)
    publish(holder, "work", [b"transient"])
    publish(holder, "work", numbered(5), **PERSISTENT)
    cluster[1].kill()
    cluster.await_list(cluster[0], cluster[2])
    consumer = Consumer(reader, "work")
    cluster[1].start()
    receive(5, consumer)
    assert (consumer.bodies, consumer.redelivered) == (numbered(5), [True] * 5)


def test_a_queue_deleted_while_a_member_was_down_stays_deleted_and_leaves_its_namesake_nothing(start_cluster):
    cluster = start_cluster(3)
    channel, holder = cluster.channel(0), cluster.channel(1)
    for queue in ("deleted", "replaced"):
        channel.queue_declare(queue, durable=True)
        channel.queue_bind(queue, "amq.direct", "key")
    publish(holder, "key", [b"old"], "amq.direct", **PERSISTENT)
    cluster[1].kill()
    cluster.await_list(cluster[0], cluster[2])
    channel.queue_delete("deleted")
    channel.queue_delete("replaced")
    channel.queue_declare("replaced", durable=True)
    publish(channel, "replaced", [b"new"], **PERSISTENT)
    cluster[1].start()
    cluster.await_members(*cluster.members)

    for member in range(3):
        channel = cluster.channel(member)
        assert not queue_exists(channel, "deleted")
        assert not routes(channel, "amq.direct", "key")
    channel.queue_declare("deleted", durable=True)
    assert (drain(channel, "deleted"), drain(channel, "replaced")) == ([], [b"new"])


def test_if_empty_is_refused_for_a_durable_queue_while_a_member_is_absent(start_cluster):
    cluster = start_cluster(3)
    channel = cluster.channel(2)
    channel.queue_declare("lasting", durable=True)
    channel.queue_declare("passing")
    cluster[1].kill()
    cluster.await_list(cluster[0], cluster[2])
    channel.queue_delete("passing", if_empty=True)
    with refused(406):
        channel.queue_delete("lasting", if_empty=True)
    cluster[1].start()
    cluster.await_members(*cluster.members)
    cluster.channel(2).queue_delete("lasting", if_empty=True)
