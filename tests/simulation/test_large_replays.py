"""A topology too large for one turn is sent and taken in over many, while the members go on working."""

import pytest

from qcluster.topology.entities import Binding, Exchange, QueueSpec
from qcluster.wire.cluster_methods import Base, Change, Entries
from qcluster.wire.methods import ExchangeDeclare, QueueBind, QueueDeclare
from tests.simulation.convergence import disagreements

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
