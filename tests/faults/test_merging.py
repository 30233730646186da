"""What each side of a partition did to a queue, and what is left of it after the merge.

m1's list absorbs m2's. Each rule is tried both ways round, on a queue named after the side that acts first.
"""

import pytest
from pika.exceptions import ChannelClosedByBroker, ConnectionClosedByBroker

from tests.faults.harness import merge, split
from tests.support.clients import Consumer, counts, numbered, publish, queue_exists, receive, round_trip, routes
from tests.support.waiting import eventually


class Halves:
    def __init__(self, cluster, clients):
        self.cluster = cluster
        self.channels = first, second = [clients.channel(member) for member in cluster.members]
        # A queue's name, one side, and the other.
        self.both_ways = [("first", first, second), ("second", second, first)]

    def declare_bound_queues(self):
        for queue, one, _ in self.both_ways:
            one.queue_declare(queue, durable=True)
            one.queue_bind(queue, "amq.direct", queue)

    def split(self):
        split(self.cluster, *([member] for member in self.cluster.members))

    def merge(self):
        merge(self.cluster)
        # Its reply comes once both members have applied it, and so all that went before.
        self.channels[1].exchange_declare("merged")


@pytest.fixture
def halves(start, clients):
    return Halves(start(2), clients)


def accepts_declare(channel, queue, arguments):
    try:
        with channel.connection.channel() as probe:
            probe.queue_declare(queue, durable=True, arguments=arguments)
    except ChannelClosedByBroker as error:
        if error.reply_code != 406:
            raise
        return False
    return True


def test_a_queue_declared_alike_on_both_sides_is_one_with_the_bindings_and_messages_of_both(halves):
    halves.split()
    for index, (key, one, _) in enumerate(halves.both_ways):
        one.queue_declare("work", durable=True)
        one.queue_bind("work", "amq.direct", key)
        publish(one, "work", numbered(1, index))
    halves.merge()
    for index, (key, _, other) in enumerate(halves.both_ways):
        publish(other, key, numbered(1, 2 + index), "amq.direct")
    consumer = Consumer(halves.channels[0], "work")
    receive(4, consumer)
    assert sorted(consumer.bodies) == numbered(4)
    assert not any("declared differently" in member.log() for member in halves.cluster.members)


def test_of_two_definitions_one_wins_everywhere_no_message_is_dropped_and_the_conflict_is_reported(halves, clients):
    definitions = [{"x-message-ttl": 3_600_000}, {"x-message-ttl": 7_200_000}]
    halves.split()
    for index, channel in enumerate(halves.channels):
        channel.queue_declare("work", durable=True, arguments=definitions[index])
        publish(channel, "work", numbered(2, 2 * index))
    halves.merge()
    here, there = ([accepts_declare(channel, "work", one) for one in definitions] for channel in halves.channels)
    assert here == there and sorted(here) == [False, True]
    # On a new connection: pika would raise the refusal once more on the old one.
    consumer = Consumer(clients.channel(halves.cluster["m2"]), "work")
    receive(4, consumer)
    assert sorted(consumer.bodies) == numbered(4)
    assert any("declared differently" in member.log() for member in halves.cluster.members)


def test_a_queue_deleted_on_one_side_and_untouched_on_the_other_is_deleted_with_its_messages(halves):
    halves.declare_bound_queues()
    for queue, _, other in halves.both_ways:
        publish(other, queue, numbered(3), delivery_mode=2)
    halves.split()
    for queue, one, _ in halves.both_ways:
        one.queue_delete(queue)
    halves.merge()
    for queue, one, other in halves.both_ways:
        assert not queue_exists(one, queue) and not queue_exists(other, queue)
        one.queue_declare(queue, durable=True)
        assert counts(other, queue) == (0, 0)
        assert not routes(other, "amq.direct", queue)


def test_a_queue_made_anew_while_a_member_was_down_does_not_inherit_its_messages(halves, clients):
    cluster, (survivor, doomed) = halves.cluster, halves.channels
    halves.declare_bound_queues()
    publish(doomed, "first", numbered(3), delivery_mode=2)
    cluster.kill("m2")
    cluster.wait_for_list()
    survivor.queue_delete("first")
    survivor.queue_delete("second")
    survivor.queue_declare("first", durable=True)
    cluster.start("m2")
    cluster.wait_for_list()
    returned = clients.channel(cluster["m2"])
    assert counts(returned, "first") == (0, 0)
    assert not queue_exists(returned, "second")


def test_a_deleted_queue_stays_with_its_bindings_if_the_other_side_took_messages_for_it(halves):
    halves.declare_bound_queues()
    halves.split()
    for queue, one, other in halves.both_ways:
        one.queue_delete(queue)
        publish(other, queue, [b"during"])
    halves.merge()
    for queue, one, _ in halves.both_ways:
        assert routes(one, "amq.direct", queue)
        consumer = Consumer(one, queue)
        receive(2, consumer)
        assert sorted(consumer.bodies) == [b"during", b"probe"]


def test_a_deleted_queue_stays_with_its_bindings_if_the_other_side_has_consumers_on_it(halves):
    halves.declare_bound_queues()
    consumers = {queue: Consumer(other, queue) for queue, _, other in halves.both_ways}
    halves.split()
    for queue, one, _ in halves.both_ways:
        one.queue_delete(queue)
    halves.merge()
    for queue, one, _ in halves.both_ways:
        eventually(lambda one=one, queue=queue: counts(one, queue), (0, 1))
        assert routes(one, "amq.direct", queue)
        receive(1, consumers[queue])
        assert not consumers[queue].cancelled


def test_of_two_private_queues_of_one_name_the_absorbed_sides_loses_its_connection(halves, clients):
    winner, loser = halves.channels
    bystander = clients.channel(halves.cluster["m2"])
    halves.split()
    for channel in halves.channels:
        channel.queue_declare("mine", exclusive=True)
    merge(halves.cluster)
    with pytest.raises(ConnectionClosedByBroker, match="320"):
        eventually(lambda: round_trip(loser))
    consumer = Consumer(winner, "mine")
    publish(bystander, "mine", [b"m"])
    receive(1, consumer)
