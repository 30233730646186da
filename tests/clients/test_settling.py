"""Ack, nack, reject and recover, for messages that another member holds."""

import pytest
from pika.spec import Basic, Channel, Connection

from tests.support.clients import counts, drain, numbered, publish, take
from tests.support.waiting import eventually
from tests.support.wire import channel_error, connection_error

CLOSE = Channel.Close(200, "goodbye", 0, 0)


@pytest.fixture
def holding(wire, publisher, queue):
    """A client that consumed bodies 1 to 4 under those delivery tags, and then cancelled."""
    publish(publisher, queue, numbered(4, 1))
    tag = wire.call(Basic.Consume(queue=queue)).consumer_tag
    assert [wire.delivery().method.delivery_tag for _ in range(4)] == [1, 2, 3, 4]
    wire.call(Basic.Cancel(tag))
    return wire


def bodies(*numbers):
    return [b"%d" % number for number in numbers]


@pytest.mark.parametrize(
    ("settlements", "left"),
    [
        pytest.param([Basic.Ack(2)], bodies(1, 3, 4), id="ack"),
        pytest.param([Basic.Ack(4), Basic.Ack(1)], bodies(2, 3), id="acks out of order"),
        pytest.param([Basic.Ack(3, multiple=True)], bodies(4), id="ack multiple"),
        pytest.param([Basic.Ack(2), Basic.Ack(3, multiple=True)], bodies(4), id="ack multiple over a gap"),
        pytest.param([Basic.Ack(0, multiple=True)], [], id="ack all"),
        pytest.param([Basic.Reject(2, requeue=False)], bodies(1, 3, 4), id="reject"),
        pytest.param([Basic.Nack(2, requeue=False)], bodies(1, 3, 4), id="nack"),
        pytest.param([Basic.Nack(2, multiple=True, requeue=False)], bodies(3, 4), id="nack multiple"),
        pytest.param([Basic.Nack(0, multiple=True, requeue=False)], [], id="nack all"),
    ],
)
def test_only_unsettled_messages_return_when_the_channel_closes(holding, declarer, queue, settlements, left):
    holding.send(*settlements)
    holding.call(CLOSE)
    assert take(declarer, queue, len(left)) == left
    assert drain(declarer, queue) == []


@pytest.mark.parametrize(
    ("settlements", "back"),
    [
        pytest.param([Basic.Reject(2, requeue=True)], bodies(2), id="reject"),
        pytest.param([Basic.Nack(2, requeue=True)], bodies(2), id="nack"),
        pytest.param([Basic.Ack(2), Basic.Nack(3, multiple=True, requeue=True)], bodies(1, 3), id="nack multiple"),
        pytest.param([Basic.Nack(0, multiple=True, requeue=True)], bodies(1, 2, 3, 4), id="nack all"),
        pytest.param([Basic.Reject(3), Basic.Reject(1), Basic.Reject(2)], bodies(1, 2, 3), id="out of order"),
        pytest.param([Basic.Ack(1), Basic.RecoverAsync(requeue=True)], bodies(2, 3, 4), id="recover-async"),
    ],
)
def test_requeued_messages_return_to_their_places(holding, publisher, declarer, queue, settlements, back):
    publish(publisher, queue, [b"later"])
    holding.send(*settlements)
    eventually(lambda: counts(declarer, queue), (len(back) + 1, 0))
    assert drain(declarer, queue) == [*back, b"later"]


@pytest.mark.parametrize("ending", ["channel close", "connection close", "lost connection"])
def test_what_a_client_leaves_behind_is_redelivered_in_order(cluster, holding, queue, ending):
    successor = cluster.wire(1)
    successor.call(Basic.Consume(queue=queue))
    if ending == "channel close":
        holding.call(CLOSE)
    elif ending == "connection close":
        holding.call(Connection.Close(200, "goodbye", 0, 0), channel=0)
    else:
        holding.drop()
    deliveries = [successor.delivery() for _ in range(4)]
    assert [(each.body, each.method.redelivered) for each in deliveries] == [(body, True) for body in numbered(4, 1)]


def test_a_rejected_message_comes_again_flagged_and_under_a_new_tag(wire, publisher, queue):
    publish(publisher, queue, [b"first", b"second"])
    wire.call(Basic.Qos(prefetch_count=1))
    wire.call(Basic.Consume(queue=queue))
    seen = []
    for settle in (Basic.Reject, Basic.Nack, Basic.Ack, Basic.Ack):
        method, _, body = wire.delivery()
        seen.append((method.delivery_tag, body, method.redelivered))
        wire.send(settle(method.delivery_tag))
    assert seen == [(1, b"first", False), (2, b"first", True), (3, b"first", True), (4, b"second", False)]


def test_recover_requeues_everything_and_voids_the_old_tags(holding, declarer, queue):
    holding.call(Basic.Recover(requeue=True))
    assert take(declarer, queue, 4) == numbered(4, 1)
    assert holding.refusal_of(Basic.Ack(1)) == channel_error(406, Basic.Ack)


def test_recover_without_requeue_is_not_implemented(wire):
    assert wire.refusal_of(Basic.Recover(requeue=False)) == connection_error(540, Basic.Recover)


@pytest.mark.parametrize(
    "settlement",
    [Basic.Ack(5), Basic.Ack(0), Basic.Ack(5, multiple=True), Basic.Nack(5), Basic.Reject(5), Basic.Ack(2**63)],
    ids=["ack", "ack of zero", "ack multiple", "nack", "reject", "huge"],
)
def test_an_unknown_delivery_tag_is_refused_with_406_and_settles_nothing(holding, declarer, queue, settlement):
    assert holding.refusal_of(settlement) == channel_error(406, settlement)
    assert f"unknown delivery tag {settlement.delivery_tag}" in holding.reason
    holding.send(Channel.CloseOk())
    assert take(declarer, queue, 4) == numbered(4, 1)


@pytest.mark.parametrize("multiple", [False, True])
def test_a_tag_cannot_be_settled_twice(holding, multiple):
    holding.send(Basic.Ack(2))
    assert holding.refusal_of(Basic.Ack(2, multiple)) == channel_error(406, Basic.Ack)


def test_a_tag_is_unknown_on_another_channel(holding):
    holding.call(Channel.Open(), channel=2)
    assert holding.refusal_of(Basic.Ack(1), channel=2) == channel_error(406, Basic.Ack)


def test_a_delivery_without_acknowledgement_cannot_be_acked(wire, publisher, queue):
    publish(publisher, queue, [b"m"])
    wire.call(Basic.Consume(queue=queue, no_ack=True))
    assert wire.refusal_of(Basic.Ack(wire.delivery().method.delivery_tag)) == channel_error(406, Basic.Ack)


def test_acking_all_of_nothing_is_harmless(wire):
    wire.send(Basic.Ack(0, multiple=True))
    wire.round_trip()


def test_a_delivery_from_a_deleted_queue_can_still_be_settled(holding, declarer, queue):
    assert declarer.queue_delete(queue, if_empty=True).method.message_count == 0
    holding.send(Basic.Ack(1), Basic.Reject(2, requeue=True))
    holding.round_trip()


def test_one_ack_settles_messages_of_several_queues_and_members(cluster, wire, declarer, new_queue):
    queues = new_queue(), new_queue()
    for queue in queues:
        wire.call(Basic.Consume(queue=queue))
    for channel in map(cluster.channel, range(3)):
        for queue in queues:
            publish(channel, queue, [b"m"])
    wire.send(Basic.Ack([wire.delivery() for _ in range(6)][-1].method.delivery_tag, multiple=True))
    wire.call(CLOSE)
    for queue in queues:
        eventually(lambda queue=queue: counts(declarer, queue)[1], 0)
        assert drain(declarer, queue) == []
