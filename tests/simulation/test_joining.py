from qcluster.wire.cluster_methods import Base, Entries, Join, Owned, Synch
from qcluster.wire.methods import BasicConsume, QueueBind, QueueDeclare
from tests.simulation.client import Client
from tests.simulation.convergence import consumers, disagreements, private_queues
from tests.simulation.network import Conditions
from tests.simulation.steps import declare, has_queue, publish, received


def test_a_follower_passes_a_join_to_the_leader_which_puts_the_newcomer_last(simulate):
    cluster = simulate(2)
    cluster.add(join="b")
    cluster.await_list("abc", within_s=0.5)
    assert [(join.source, join.target) for join in cluster.tap.seen(Join)][:2] == [("c", "b"), ("b", "a")]


def test_newcomers_that_arrive_together_all_get_in(simulate):
    cluster = simulate(2)
    for seed in "ababa":
        cluster.add(join=seed)
    cluster.run(2.0)
    assert disagreements(cluster) == []
    assert cluster["a"].names.startswith("ab")


def replaying(simulate):
    """Members with something to replay, and a newcomer to whom it comes a few bytes at a time."""
    cluster = simulate(2, Conditions(window_bytes=64))
    declare(cluster, "a", "shared")
    owner = cluster.connect("b")
    for name in ("p0", "p1", "p2"):
        cluster.call(owner, QueueDeclare(name, exclusive=True), QueueBind(name, "amq.fanout"), BasicConsume(name))
    cluster.call(owner, BasicConsume("shared"))
    cluster.tap.clear()
    return cluster, owner, cluster.add(join="b")


def test_a_replay_takes_effect_whole_at_its_synch(simulate):
    cluster, _, newcomer = replaying(simulate)
    cluster.run_until(lambda: len(cluster.tap.seen(Owned, "b", "c")) >= 6)
    assert not cluster.tap.seen(Synch, "b", "c")
    assert private_queues(newcomer.broker) == {}

    cluster.run_until(lambda: private_queues(newcomer.broker))
    assert cluster.tap.seen(Synch, "b", "c")
    assert private_queues(newcomer.broker) == private_queues(cluster["b"].broker)
    assert consumers(newcomer.broker) == consumers(cluster["b"].broker)


def test_the_leaders_replay_takes_effect_first_even_if_it_arrives_last(simulate):
    cluster, _, newcomer = replaying(simulate)
    cluster.run_until(lambda: newcomer.names)
    cluster.run_until(lambda: cluster.tap.seen(Entries, "a", "c"))
    cluster.network.cut_one_way("a", "c")
    cluster.run(0.5)
    assert cluster.tap.seen(Synch, "b", "c") and not cluster.tap.seen(Base, "a", "c")
    assert not has_queue(cluster, "c", "shared") and not has_queue(cluster, "c", "p0")

    cluster.network.heal()
    cluster.run_until(lambda: has_queue(cluster, "c", "p0"))
    assert has_queue(cluster, "c", "shared")


def test_a_newcomer_serves_clients_only_after_the_last_synch(simulate):
    cluster, owner, _ = replaying(simulate)
    early = Client(cluster.clients.loop, "c")
    cluster.run_until(lambda: cluster.tap.seen(Owned, "b", "c"))
    cluster.network.cut_one_way("b", "c")
    cluster.run(0.5)
    assert not early.opened.is_done

    cluster.network.heal()
    cluster.wait(early.opened)
    publish(cluster, early, "", range(1), exchange="amq.fanout")
    cluster.run(0.1)
    assert received(owner) == [0, 0, 0]


def test_a_wiped_member_is_found_again_under_its_old_name(simulate):
    cluster = simulate(3)
    declare(cluster, "a", "q", durable=True)
    cluster["a"].kill()
    cluster["a"].wipe()
    cluster.await_list("bc")
    cluster["a"].start()
    cluster.await_list("bca", within_s=1.0)
    cluster.run(0.1)
    assert has_queue(cluster, "a", "q")
    assert disagreements(cluster) == []


def test_a_newcomer_keeps_asking_a_member_that_is_out_of_service(simulate):
    cluster = simulate(2)
    cluster["a"].leave()
    cluster.run_until(lambda: cluster["a"].has_left)
    cluster.add(join="a")
    cluster.run(3.0)
    cluster["a"].join("b")
    cluster.await_list("bac")
