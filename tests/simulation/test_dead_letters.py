from qcluster.wire.methods import QueueDeclare
from tests.simulation.steps import consume, declare, publish

DEAD = {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "grave"}


def flags(client):
    return [delivery.redelivered for delivery in client.deliveries]


def rejecter_and_mourner(simulate):
    """A consumer on b has a message that a holds, and another waits for its dead letter."""
    cluster = simulate(2)
    mourner = declare(cluster, "b", "grave", durable=True)
    cluster.call(mourner, QueueDeclare("q", durable=True, arguments=DEAD))
    publish(cluster, cluster.connect("a"), "q", range(1))
    rejecter, mourner = consume(cluster, "b", "q"), consume(cluster, "b", "grave")
    cluster.run(0.1)
    return cluster, rejecter, mourner


def test_a_dead_letter_that_is_made_again_after_a_crash_is_flagged(simulate):
    cluster, rejecter, mourner = rejecter_and_mourner(simulate)
    cluster["a"].fill_disk()
    rejecter.nack(1, requeue=False)
    cluster.run(0.1)
    cluster["a"].kill()
    cluster["a"].make_room()
    cluster["a"].start()
    cluster.run_until(lambda: rejecter.unacked)
    rejecter.nack(2, requeue=False)
    cluster.run(0.1)
    assert flags(mourner) == [False, True]


def test_a_requeue_does_not_flag_the_dead_letter(simulate):
    cluster, rejecter, mourner = rejecter_and_mourner(simulate)
    rejecter.nack(1)
    cluster.run(0.1)
    rejecter.nack(2, requeue=False)
    cluster.run(0.1)
    assert flags(rejecter) == [False, True] and flags(mourner) == [False]
