from qcluster.wire.methods import BasicCancel
from tests.simulation.steps import consume, received
from tests.simulation.test_dealing import stuck_inbox


def test_a_message_that_expires_in_a_held_inbox_is_not_delivered(simulate):
    arguments = {"x-stale-consumer": "hold", "x-stale-consumer-hold-ms": 5000, "x-message-ttl": 500}
    cluster, full, _ = stuck_inbox(simulate, arguments)
    cluster.call(full, BasicCancel("q"))
    cluster.run(1.0)
    late = consume(cluster, "c", "q")
    cluster.run(0.1)
    assert received(late) == []
