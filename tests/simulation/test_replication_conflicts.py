from tests.simulation.convergence import disagreements, replica_problems
from tests.simulation.replicas import SEGMENT_BYTES, await_voters, contents, declare_quorum, group
from tests.simulation.steps import consume, declare, publish, received

FULL_AT_TWO = {"x-max-length": 2, "x-overflow": "reject-publish"}


def rivals(simulate, arguments=None):
    """Member c is wiped, and takes five messages into a queue q of its own before the others find it."""
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    declare_quorum(cluster, "a", arguments=arguments)
    cluster["c"].kill()
    cluster["c"].wipe()
    cluster.network.cut("ab", "c")
    cluster["c"].start()
    cluster.await_list("c")
    publish(cluster, declare_quorum(cluster, "c"), "q", range(5))
    cluster.network.heal()
    await_voters(cluster, "abc")
    return cluster


def test_a_classic_queue_that_loses_its_name_drains_into_the_quorum_queue(simulate):
    cluster = simulate(3)
    cluster.network.cut("ab", "c")
    cluster.run_until(lambda: cluster.has_list("ab") and cluster.has_list("c"))
    publish(cluster, declare_quorum(cluster, "a"), "q", range(3))
    publish(cluster, declare(cluster, "c", "q", durable=True), "q", range(3, 6))
    cluster.network.heal()
    await_voters(cluster, "abc")
    cluster["c"].kill()
    assert contents(cluster, "b") == list(range(6))


def test_a_quorum_queue_that_loses_its_name_drains_into_the_other(simulate):
    cluster = rivals(simulate)
    assert contents(cluster, "a") == list(range(5))
    assert disagreements(cluster) == [] and replica_problems(cluster) == []


def test_what_a_full_queue_refuses_of_the_loser_waits_for_room_through_checkpoints(simulate):
    cluster = rivals(simulate, FULL_AT_TWO)
    assert group(cluster, "b").machine.shelf.next == 2
    other = declare(cluster, "c", "other", durable=True)
    for _ in range(3):
        other.publish("", "other", bytes(SEGMENT_BYTES))
        cluster.run(0.1)
    worker = consume(cluster, "a", "q", prefetch=10)
    cluster.run_until(lambda: len(worker.deliveries) == 5)
    assert received(worker) == list(range(5))
    cluster.run_until(lambda: not replica_problems(cluster))


def test_the_losers_consumers_are_forgotten_on_every_member(simulate):
    cluster = simulate(3)
    cluster.network.cut("ab", "c")
    cluster.run_until(lambda: cluster.has_list("ab") and cluster.has_list("c"))
    declare_quorum(cluster, "a")
    declare(cluster, "c", "q", durable=True)
    consume(cluster, "c", "q")
    cluster.network.heal()
    await_voters(cluster, "abc")
    assert disagreements(cluster) == []
