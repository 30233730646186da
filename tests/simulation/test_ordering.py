import pytest

from qcluster.wire.cluster_methods import Change, Request
from qcluster.wire.errors import Reply
from qcluster.wire.methods import BasicConsume, ExchangeDeclare, ExchangeDelete, QueueDeclare
from tests.simulation.client import Closed
from tests.simulation.convergence import disagreements
from tests.simulation.steps import declare, has_queue, publish, received


def test_a_request_that_the_leader_never_saw_goes_to_the_next(simulate):
    cluster = simulate(3)
    client = cluster.connect("c")
    cluster["a"].pause()
    reply = client.request(QueueDeclare("q"))
    cluster.run(0.1)
    cluster["a"].kill()
    cluster.wait(reply, within_s=0.1)
    assert has_queue(cluster, "b", "q")


def test_a_retried_request_is_applied_once(simulate):
    cluster = simulate(3, propagation="none")
    deleter, declarer = cluster.connect("c"), cluster.connect("b")
    cluster.call(declarer, ExchangeDeclare("x", "direct"))
    cluster.run(0.1)

    # The delete is applied, and the exchange declared again, but c hears of neither.
    cluster.network.cut_one_way("ab", "c")
    deleted = deleter.request(ExchangeDelete("x"))
    cluster.run(0.1)
    cluster.call(declarer, ExchangeDeclare("x", "fanout"))
    cluster["a"].kill()
    cluster.network.heal([("b", "c")])
    cluster.wait(deleted)

    assert cluster.tap.seen(Request, "c", "a") and cluster.tap.seen(Request, "c", "b")
    cluster.call(deleter, ExchangeDeclare("x", passive=True))


def test_a_change_that_reached_one_follower_reaches_all_after_the_leader_dies(simulate):
    cluster = simulate(4)
    cluster.network.cut_one_way("a", "bc")
    cluster.connect("a").request(QueueDeclare("q"))
    cluster.run_until(lambda: cluster.tap.seen(Change, "a", "d"))
    cluster["a"].kill()
    cluster.await_list("bcd")
    cluster.run(0.1)
    assert all(has_queue(cluster, name, "q") for name in "bcd")


@pytest.mark.parametrize("is_private", [False, True], ids=["shared", "private"])
@pytest.mark.parametrize(("propagation", "needed"), [("all", 5), ("majority", 3), (4, 4), (9, 5), (2, 2), ("none", 1)])
def test_a_reply_waits_for_as_many_members_as_propagation_says(simulate, propagation, needed, is_private):
    cluster = simulate(5, propagation=propagation)
    client = cluster.connect("a")
    for name in "bcde":
        cluster[name].pause()
    reply = client.request(QueueDeclare("q", exclusive=is_private))

    for name in "bcde"[: needed - 1]:
        cluster.run(0.1)
        assert not reply.is_done
        cluster[name].resume()
    cluster.wait(reply, within_s=0.1)
    assert sum(has_queue(cluster, name, "q") for name in "abcde") == needed


def test_even_without_propagation_a_reply_waits_for_the_clients_own_member(simulate):
    cluster = simulate(3, propagation="none")
    cluster["b"].pause()
    declare(cluster, "c", "q")
    assert has_queue(cluster, "c", "q")


def test_a_reply_stops_waiting_for_a_member_that_is_removed(simulate):
    cluster = simulate(3)
    client = cluster.connect("b")
    cluster["c"].pause()
    cluster.wait(client.request(QueueDeclare("q")), within_s=3.0)
    assert cluster["b"].names == "ab"


def race(cluster, names, method):
    """One client on each member makes the same request at once. Returns the winners, and the losers' codes."""
    clients = [cluster.connect(name) for name in names]
    replies = [client.request(method) for client in clients]
    cluster.run_until(lambda: all(reply.is_done for reply in replies))
    cluster.run(0.1)
    assert disagreements(cluster) == []
    return [client for client in clients if not client.closed], [each.closed.code for each in clients if each.closed]


@pytest.mark.parametrize("names", ["abc", "cb", "bbc"])
def test_one_of_racing_exclusive_consumers_wins(simulate, names):
    cluster = simulate(3)
    publisher = declare(cluster, "a", "q")
    [winner], codes = race(cluster, names, BasicConsume("q", exclusive=True))
    assert set(codes) == {Reply.ACCESS_REFUSED}
    publish(cluster, publisher, "q", range(3))
    cluster.run(0.1)
    assert received(winner) == [0, 1, 2]


def test_an_exclusive_consumer_that_races_an_ordinary_one_is_never_beside_it(simulate):
    cluster = simulate(3)
    declare(cluster, "a", "q")
    clients = [cluster.connect("b"), cluster.connect("c")]
    clients[0].request(BasicConsume("q", exclusive=True))
    clients[1].request(BasicConsume("q"))
    cluster.run(0.1)
    assert sum(len(client.consumers) for client in clients) == 1


@pytest.mark.parametrize("names", ["abc", "cb", "bbc"])
def test_one_of_racing_declares_of_a_private_name_wins(simulate, names):
    cluster = simulate(3)
    [winner], codes = race(cluster, names, QueueDeclare("mine", exclusive=True))
    assert set(codes) == {Reply.RESOURCE_LOCKED}
    cluster.call(winner, BasicConsume("mine"))
    with pytest.raises(Closed, match="RESOURCE_LOCKED"):
        declare(cluster, "a", "mine")
