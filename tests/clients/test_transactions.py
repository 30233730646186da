"""Tx: publishes and settlements are checked at once and take effect at the commit."""

import pytest
from pika.spec import Basic, Channel, Confirm, Tx

from tests.support.clients import counts, drain, get, numbered, publish, take
from tests.support.dead_letters import dead_letter_to
from tests.support.waiting import eventually
from tests.support.wire import channel_error, encoded

CLOSE = Channel.Close(200, "", 0, 0)


@pytest.fixture
def tx(wire):
    wire.call(Tx.Select())
    return wire


@pytest.fixture
def holding(tx, publisher, queue):
    """A transactional channel that holds three messages of `queue`, with tags 1 to 3."""
    publish(publisher, queue, numbered(3))
    for _ in range(3):
        tx.send(Basic.Get(queue=queue))
        tx.delivery(Basic.GetOk)
    return tx


def check_left(channel, queue, bodies):
    eventually(lambda: counts(channel, queue), (len(bodies), 0))
    assert drain(channel, queue) == bodies


@pytest.mark.parametrize("arguments", [{}, {"x-max-length": 100}], ids=["shared", "homed"])
def test_publishes_appear_at_the_commit_and_in_order(tx, publisher, new_queue, arguments):
    queue = new_queue(arguments=arguments)
    for body in numbered(5):
        tx.publish("", queue, body, encoded(delivery_mode=2))
    tx.round_trip()
    assert counts(publisher, queue) == (0, 0)
    tx.call(Tx.Commit())
    assert drain(publisher, queue) == numbered(5)


def test_rollback_discards_only_what_came_since_the_last_commit(tx, publisher, queue):
    for body, ending in ((b"kept", Tx.Commit()), (b"undone", Tx.Rollback()), (b"also kept", Tx.Commit())):
        tx.publish("", queue, body)
        tx.call(ending)
    assert drain(publisher, queue) == [b"kept", b"also kept"]


def test_an_empty_transaction_can_be_committed_or_rolled_back(tx):
    tx.call(Tx.Commit())
    tx.call(Tx.Rollback())


def test_a_commit_reaches_a_private_queue_on_another_member(tx, publisher):
    private = publisher.queue_declare("", exclusive=True).method.queue
    tx.publish("", private, b"m")
    tx.call(Tx.Commit())
    assert drain(publisher, private) == [b"m"]


def test_a_second_select_keeps_the_open_transaction(tx, publisher, queue):
    tx.publish("", queue, b"m")
    tx.call(Tx.Select())
    tx.call(Tx.Commit())
    assert drain(publisher, queue) == [b"m"]


def test_a_message_is_routed_when_published_not_when_committed(tx, declarer, new_exchange, bound_queue):
    exchange = new_exchange("fanout")
    early = bound_queue(exchange)
    tx.publish(exchange, "", b"m")
    tx.round_trip()
    late = bound_queue(exchange)
    declarer.queue_unbind(early, exchange, "")
    tx.call(Tx.Commit())
    assert (drain(declarer, early), drain(declarer, late)) == ([b"m"], [])


def test_a_return_comes_just_before_commit_ok_and_never_after_a_rollback(tx, name):
    tx.publish("", name, b"undone", mandatory=True)
    tx.call(Tx.Rollback())
    tx.publish("", name, b"returned", mandatory=True)
    tx.round_trip()
    tx.send(Tx.Commit())
    assert tx.delivery(Basic.Return).body == b"returned"
    tx.expect(Tx.CommitOk)


def test_a_bad_publish_is_refused_at_once_and_undoes_the_transaction(tx, publisher, name, queue):
    tx.publish("", queue, b"undone")
    tx.publish(name, "", b"m")
    assert tx.refusal() == channel_error(404, Basic.Publish)
    assert drain(publisher, queue) == []


def test_a_full_queue_fails_the_commit_with_406_but_the_other_publishes_stay(tx, publisher, new_queue, queue):
    tx.publish("", new_queue(arguments={"x-max-length": 0, "x-overflow": "reject-publish"}), b"refused")
    tx.publish("", queue, b"kept")
    assert tx.refusal_of(Tx.Commit()) == channel_error(406, Tx.Commit)
    assert take(publisher, queue, 1) == [b"kept"]


def test_closing_undoes_publishes_and_settlements(holding, declarer, queue):
    holding.publish("", queue, b"undone")
    holding.send(Basic.Ack(1), Basic.Reject(2, requeue=False))
    holding.call(CLOSE)
    check_left(declarer, queue, numbered(3))


def test_committed_settlements_hold(holding, declarer, queue):
    holding.send(Basic.Ack(1), Basic.Reject(3, requeue=False))
    holding.call(Tx.Commit())
    holding.call(CLOSE)
    check_left(declarer, queue, [b"1"])


def test_rollback_redelivers_nothing_and_lets_the_tags_be_settled_again(holding, declarer, queue):
    holding.send(Basic.Ack(2), Basic.Nack(3, multiple=True))
    holding.call(Tx.Rollback())
    assert counts(declarer, queue) == (0, 0)
    holding.send(Basic.Ack(2, multiple=True))
    holding.call(Tx.Commit())
    holding.call(CLOSE)
    check_left(declarer, queue, [b"2"])


def test_a_requeue_waits_for_the_commit(holding, declarer, queue):
    holding.send(Basic.Reject(2, requeue=True))
    holding.round_trip()
    assert counts(declarer, queue) == (0, 0)
    holding.call(Tx.Commit())
    check_left(declarer, queue, [b"1"])


def test_a_dead_letter_waits_for_the_commit(tx, publisher, declarer, new_queue, queue):
    work = new_queue(arguments=dead_letter_to(queue))
    publish(publisher, work, [b"m"])
    tx.send(Basic.Get(queue=work))
    tx.send(Basic.Reject(tx.delivery(Basic.GetOk).method.delivery_tag, requeue=False))
    tx.round_trip()
    assert counts(declarer, queue) == (0, 0)
    tx.call(Tx.Commit())
    assert get(declarer, queue).body == b"m"


def test_recover_spares_a_message_whose_ack_is_pending(holding, declarer, queue):
    holding.send(Basic.Ack(1))
    holding.call(Basic.Recover(requeue=True))
    check_left(declarer, queue, [b"1", b"2"])


def test_an_ack_makes_room_only_at_the_commit(tx, publisher, declarer, queue):
    publish(publisher, queue, numbered(3))
    tx.call(Basic.Qos(prefetch_count=1))
    tx.call(Basic.Consume(queue=queue))
    tx.send(Basic.Ack(tx.delivery().method.delivery_tag))
    tx.round_trip()
    assert get(declarer, queue).body == b"1"
    tx.send(Tx.Commit())
    eventually(lambda: counts(declarer, queue), (0, 1))


@pytest.mark.parametrize("tag", [1, 9], ids=["pending", "unknown"])
def test_a_bad_tag_is_refused_at_once_and_undoes_the_transaction(holding, declarer, queue, tag):
    holding.send(Basic.Ack(1))
    assert holding.refusal_of(Basic.Ack(tag)) == channel_error(406, Basic.Ack)
    holding.send(Channel.CloseOk())
    check_left(declarer, queue, numbered(3))


@pytest.mark.parametrize("method", [Tx.Commit(), Tx.Rollback()], ids=["commit", "rollback"])
def test_without_select_there_is_no_transaction(wire, method):
    assert wire.refusal_of(method) == channel_error(406, method)


@pytest.mark.parametrize(("first", "second"), [(Tx, Confirm), (Confirm, Tx)])
def test_transactions_and_confirms_exclude_each_other(wire, first, second):
    wire.call(first.Select())
    assert wire.refusal_of(second.Select()) == channel_error(406, second.Select)
