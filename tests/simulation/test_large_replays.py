"""A topology too large for one turn is sent and taken in over many, while the members go on working."""

import pytest

from qcluster.topology.entities import Binding, Exchange, Home, Policy, QueueSpec, to_json
from qcluster.topology.state import Edit
from qcluster.wire.cluster_methods import Base, Change, Entries
from qcluster.wire.methods import ExchangeDeclare, QueueBind, QueueDeclare
from tests.simulation.convergence import disagreements
from tests.simulation.steps import count, declare, publish
from tests.simulation.test_administration import put

QUEUES = 30
PER_TURN = 2


def grown(simulate):
    cluster = simulate(2, entries_per_turn=PER_TURN)
    client = cluster.connect("a")
    for name in (f"q{number}" for number in range(QUEUES)):
        cluster.call(client, QueueDeclare(name, durable=True), QueueBind(name, "amq.topic", name))
    cluster.tap.clear()
    return cluster


def half_way(cluster):
    newcomer = cluster.add(join="a")
    cluster.run_until(lambda: newcomer.broker and newcomer.broker.topology.count(QueueSpec) > PER_TURN)
    assert not newcomer.broker.topology.is_whole and not newcomer.is_ready
    return newcomer


def assert_complete(cluster, names):
    cluster.await_list(names)
    if len(names) == len(cluster.members):
        cluster.run_until(lambda: not disagreements(cluster))
    for name in names:
        topology = cluster[name].broker.topology
        assert topology.count(QueueSpec) == topology.count(Binding) == QUEUES


def test_only_the_newcomer_is_sent_the_topology(simulate):
    cluster = grown(simulate)
    cluster.add(join="a")
    assert_complete(cluster, "abc")
    assert len(cluster.tap.seen(Entries, "a", "c")) > 2 * QUEUES // PER_TURN
    assert cluster.tap.seen(Base, "a", "b") and not cluster.tap.seen(Entries, "a", "b")


def test_a_newcomer_takes_in_a_few_entries_a_turn(simulate):
    cluster = grown(simulate)
    newcomer, sizes = half_way(cluster), []
    newcomer.broker.topology.watchers.append(lambda updates: sizes.append(len(updates)))
    assert_complete(cluster, "abc")
    assert max(sizes) == PER_TURN


def test_a_change_that_is_ordered_meanwhile_is_kept_for_the_base(simulate):
    cluster = grown(simulate)
    client = cluster.connect("a")
    cluster.add(join="a")
    cluster.run_until(lambda: cluster["a"].names == "abc")
    declared = client.request(ExchangeDeclare("late", "direct"))
    cluster.run_until(lambda: cluster.tap.seen(Change, "a", "c"))
    assert not cluster.tap.seen(Base, "a", "c")
    cluster.wait(declared)
    assert cluster["c"].broker.topology.get(Exchange, "/", "late")
    assert_complete(cluster, "abc")


@pytest.mark.parametrize(("victim", "survivors"), [("a", "bc"), ("b", "ac")])
def test_a_newcomer_finishes_although_a_member_dies_meanwhile(simulate, victim, survivors):
    cluster = grown(simulate)
    half_way(cluster)
    cluster[victim].kill()
    assert_complete(cluster, survivors)


def test_a_newcomer_stores_nothing_of_a_half_taken_topology(simulate):
    cluster = grown(simulate)
    newcomer = half_way(cluster)
    assert newcomer.broker.cluster.keeper.busy_since is None
    newcomer.kill()
    newcomer.start(["a"])
    assert newcomer.broker.topology.count(QueueSpec) == 0
    assert_complete(cluster, "abc")


def test_stored_messages_never_meet_half_a_topology(simulate):
    cluster = simulate(2, entries_per_turn=PER_TURN)
    publish(cluster, declare(cluster, "b", "old", durable=True), "old", range(10))
    cluster["b"].kill()
    cluster.await_list("a")
    cluster.call(cluster.connect("a"), *(QueueDeclare(f"q{number}", durable=True) for number in range(QUEUES)))
    expiry = {"message-ttl": 500, "dead-letter-exchange": "", "dead-letter-routing-key": f"q{QUEUES - 1}"}
    put(cluster, "a", Policy("/", "expire", "^old$", to_json(expiry)))
    cluster.run(1)
    cluster["b"].start("a")
    cluster.await_list("ab")
    cluster.run_until(cluster["b"].broker.catalog.named("/", "old").engine.holder.is_empty)
    assert count(cluster, "a", f"q{QUEUES - 1}") == 10


def test_a_restarted_member_hands_nothing_to_a_home_that_has_yet_to_hear_of_the_queue(simulate):
    cluster = simulate(3, entries_per_turn=PER_TURN)
    client = declare(cluster, "b", "homed", durable=True, arguments={"x-queue-placement": "single"})
    cluster.call(client, *(QueueDeclare(f"q{number}", durable=True) for number in range(QUEUES)))
    publish(cluster, client, "homed", range(10))
    # The home moves while the old one cannot hand over.
    cluster.network.cut("b", "c")
    cluster["a"].process.turn(cluster["a"].broker.cluster.sequencer.order, Edit([Home("/", "homed", "c")]))
    cluster.run(0.2)
    for name in "abc":
        cluster[name].kill()
    cluster.network.heal()
    cluster["c"].wipe()
    for name in "abc":
        cluster[name].start("a")
    cluster.run_until(lambda: all(len(cluster[name].names) == 3 and cluster[name].is_ready for name in "abc"))
    cluster.run(0.5)
    assert count(cluster, "a", "homed") == 10
