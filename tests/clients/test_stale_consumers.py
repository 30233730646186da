"""The arguments that say what becomes of messages relayed to a consumer that has gone."""

import pytest

from tests.support.clients import Consumer, numbered, publish, queue_exists, receive, refused, take

pytestmark = pytest.mark.qcluster_only

POLICY, HOLD_MS = "x-stale-consumer", "x-stale-consumer-hold-ms"


@pytest.mark.parametrize(
    "arguments", [{POLICY: "pass-on"}, {POLICY: "hold"}, {POLICY: "hold", HOLD_MS: 50}, {POLICY: "discard"}], ids=str
)
def test_no_policy_costs_a_live_consumer_a_message(publisher, reader, new_queue, arguments):
    queue = new_queue(arguments=arguments)
    consumer = Consumer(reader, queue, prefetch=2)
    publish(publisher, queue, numbered(10))
    receive(10, consumer)
    assert consumer.bodies == numbered(10)


@pytest.mark.parametrize("arguments", [{}, {POLICY: "pass-on"}, {POLICY: "hold", HOLD_MS: 50}], ids=str)
def test_what_waited_for_a_consumer_that_left_goes_to_another_member(publisher, declarer, reader, new_queue, arguments):
    queue = new_queue(arguments=arguments)
    leaving = Consumer(reader, queue, prefetch=1, ack=False)
    # Each holder relays one message for the one place, so the second waits in an inbox.
    publish(publisher, queue, [b"delivered"])
    receive(1, leaving)
    publish(declarer, queue, [b"waiting"])
    leaving.cancel()
    successor = Consumer(publisher, queue)
    receive(1, successor)
    assert (successor.bodies, successor.redelivered) == ([b"waiting"], [False])


def test_discard_spares_the_messages_that_no_consumer_was_dealt(publisher, reader, new_queue):
    queue = new_queue(arguments={POLICY: "discard"})
    Consumer(reader, queue).cancel()
    publish(publisher, queue, numbered(3))
    assert take(reader, queue, 3) == numbered(3)


@pytest.mark.parametrize(
    ("argument", "value"), [(POLICY, "keep"), (POLICY, ""), (POLICY, 1), (HOLD_MS, -1), (HOLD_MS, "soon")]
)
def test_a_bad_value_is_refused_with_406_and_its_name(declarer, publisher, name, argument, value):
    with refused(406, argument):
        declarer.queue_declare(name, durable=True, arguments={POLICY: "hold"} | {argument: value})
    assert not queue_exists(publisher, name)
