from qcluster.wire.methods import BasicCancel, QueueDeclare
from tests.simulation.steps import consume, declare, publish, received
from tests.simulation.test_dealing import STEADY, stuck_inbox


def test_a_message_that_expires_in_a_held_inbox_is_not_delivered(simulate):
    arguments = {"x-stale-consumer": "hold", "x-stale-consumer-hold-ms": 5000, "x-message-ttl": 500}
    cluster, full, _ = stuck_inbox(simulate, arguments)
    cluster.call(full, BasicCancel("q"))
    cluster.run(1.0)
    late = consume(cluster, "c", "q")
    cluster.run(0.1)
    assert received(late) == []


def test_messages_expire_in_order_when_the_first_is_in_a_stuck_inbox(simulate):
    cluster = simulate(3, STEADY)
    arguments = {"x-message-ttl": 200, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "dead"}
    publisher = declare(cluster, "a", "q", arguments=arguments)
    cluster.call(publisher, QueueDeclare("dead"))
    undertaker, filler = consume(cluster, "a", "dead"), cluster.connect("c")
    consume(cluster, "c", "q", prefetch=1)
    filler.publish("", "q", b"99")
    publish(cluster, publisher, "q", range(3))
    cluster.run(1.0)
    assert received(undertaker) == [0, 1, 2]
