import pytest

from qcluster.wire.errors import Reply
from qcluster.wire.methods import BasicConsume, QueueBind, QueueDeclare, QueueDelete
from tests.simulation.steps import consume, count, declare, has_queue, merge, publish, received, split


@pytest.mark.parametrize(
    ("side", "other_side", "merged"), [("ab", "cde", "cdeab"), ("bc", "ad", "adbc"), ("a", "b", "ab")]
)
def test_both_sides_serve_and_the_larger_absorbs_the_other_with_its_clients(simulate, side, other_side, merged):
    cluster = simulate(len(merged))
    here, there = cluster.connect(side[-1]), cluster.connect(other_side[-1])
    split(cluster, side, other_side)
    cluster.call(here, QueueDeclare("from-here"))
    cluster.call(there, QueueDeclare("from-there"))
    merge(cluster, merged)
    cluster.call(here, QueueDeclare("from-there", passive=True))
    cluster.call(there, QueueDeclare("from-here", passive=True))


@pytest.mark.parametrize("is_durable_there", [True, False], ids=["alike", "differently"])
def test_a_queue_declared_on_both_sides_keeps_the_bindings_and_messages_of_both(simulate, is_durable_there):
    cluster = simulate(2)
    split(cluster, "a", "b")
    here, there = declare(cluster, "a", "q", durable=True), declare(cluster, "b", "q", durable=is_durable_there)
    cluster.call(here, QueueBind("q", "amq.direct", "here"))
    cluster.call(there, QueueBind("q", "amq.direct", "there"))
    publish(cluster, here, "q", range(2))
    publish(cluster, there, "q", range(2, 4))
    worker = consume(cluster, "b", "q")

    merge(cluster, "ab")
    publish(cluster, here, "there", range(4, 5), exchange="amq.direct")
    publish(cluster, there, "here", range(5, 6), exchange="amq.direct")
    cluster.run(0.1)
    assert sorted(received(worker)) == list(range(6))
    assert ("declared differently" in cluster.journal.text()) != is_durable_there
    assert sum(cluster[name].broker.meters.events["conflict"] for name in "ab") == (not is_durable_there)


def test_a_queue_deleted_on_one_side_and_left_alone_on_the_other_is_deleted(simulate):
    cluster = simulate(3)
    declare(cluster, "a", "q")
    split(cluster, "ab", "c")
    cluster.call(cluster.connect("c"), QueueDelete("q"))
    merge(cluster, "abc")
    assert not has_queue(cluster, "a", "q")


def test_a_later_queue_of_the_same_name_inherits_no_messages(simulate):
    cluster = simulate(3)
    publish(cluster, declare(cluster, "c", "q"), "q", range(3))
    split(cluster, "ab", "c")
    cluster.call(cluster.connect("a"), QueueDelete("q"), QueueDeclare("q"))
    merge(cluster, "abc")
    assert count(cluster, "c", "q") == 0


def test_proxies_go_with_their_owners_member_and_return_with_it(simulate):
    cluster = simulate(3)
    owner = declare(cluster, "c", "private", exclusive=True)
    cluster.call(owner, QueueBind("private", "amq.fanout"), BasicConsume("private"))
    split(cluster, "ab", "c")
    assert not has_queue(cluster, "a", "private")
    merge(cluster, "abc")
    publish(cluster, cluster.connect("a"), "", range(1), exchange="amq.fanout")
    cluster.run(0.1)
    assert received(owner) == [0]


def test_in_a_clash_of_private_names_the_absorbed_side_loses_its_connection(simulate):
    cluster = simulate(3)
    split(cluster, "a", "bc")
    absorbed, kept = (declare(cluster, name, "mine", exclusive=True) for name in "ac")
    merge(cluster, "bca")
    assert absorbed.closed.code == Reply.CONNECTION_FORCED
    assert not kept.closed
