from random import Random

import pytest

from qcluster.wire.cluster_methods import Suspect
from qcluster.wire.methods import QueueDeclare
from tests.simulation.convergence import disagreements, has_one_list
from tests.simulation.steps import epochs, has_queue


def test_the_next_in_the_list_takes_over_down_to_the_last_member(simulate):
    cluster = simulate(5)
    client = cluster.connect("e")
    for leader, survivors in (("a", "bcde"), ("b", "cde"), ("c", "de"), ("d", "e")):
        cluster[leader].kill()
        cluster.await_list(survivors, within_s=0.1)
        cluster.call(client, QueueDeclare(f"after-{leader}"))
    assert all(has_queue(cluster, "e", f"after-{leader}") for leader in "abcd")


def test_the_third_takes_over_when_the_first_two_die_together(simulate):
    cluster = simulate(4)
    client = cluster.connect("d")
    cluster["a"].kill()
    cluster["b"].kill()
    cluster.await_list("cd", within_s=0.1)
    cluster.call(client, QueueDeclare("q"))


@pytest.mark.parametrize(("silent", "rest"), [("a", "bcd"), ("c", "abd"), ("ab", "cd")])
def test_silent_members_are_out_within_three_seconds_and_return_at_the_end(simulate, silent, rest):
    cluster = simulate(4)
    for name in silent:
        cluster[name].pause()
    cluster.run(1.5)
    assert cluster.has_list("abcd")
    cluster.await_list(rest, within_s=1.5)

    for name in silent:
        cluster[name].resume()
    cluster.run_until(lambda: has_one_list(cluster), within_s=5.0)
    assert len(silent) > 1 or cluster.has_list(rest + silent)


def test_a_leader_that_stops_hands_over_without_delay(simulate):
    cluster = simulate(3)
    cluster["a"].stop()
    cluster.await_list("bc", within_s=0.01)
    # Its last sync may end after the others have taken over.
    cluster.run_until(lambda: not cluster["a"].is_running, within_s=0.01, what="its exit")


def test_members_that_all_stall_together_accuse_no_one(simulate):
    cluster = simulate(3)
    before = epochs(cluster)
    for member in cluster.members.values():
        member.pause()
    cluster.run(30.0)
    for member in cluster.members.values():
        member.resume()
    cluster.run(5.0)
    assert epochs(cluster) == before


def test_the_leader_keeps_a_suspect_that_it_can_reach(simulate):
    cluster = simulate(3)
    before = epochs(cluster)
    cluster.network.cut("b", "c")
    cluster.run_until(lambda: cluster.tap.seen(Suspect, target="a"))
    cluster.network.heal()
    cluster.run(10.0)
    assert epochs(cluster) == before


@pytest.mark.parametrize("cut", ["bc", "cb", "bc cb"])
def test_a_partial_cut_removes_the_later_member_once(simulate, cut):
    cluster = simulate(4)
    for source, target in cut.split():
        cluster.network.cut_one_way(source, target)
    cluster.await_list("abd", within_s=4.0)
    cluster.await_list("c", within_s=5.0)
    settled = epochs(cluster)
    cluster.run(30.0)
    assert epochs(cluster) == settled

    cluster.network.heal()
    cluster.await_list("abdc", within_s=5.0)


def test_a_member_that_alone_has_lost_the_leader_takes_no_one_with_it(simulate):
    cluster = simulate(4)
    cluster.network.cut("a", "b")
    cluster.run(10.0)
    assert cluster.has_list("acd") and cluster.has_list("b")


@pytest.mark.parametrize("shape", range(6))
def test_cuts_of_any_shape_settle_without_flapping(simulate, shape):
    random = Random(shape)
    cluster = simulate(random.randint(3, 6))
    names = list(cluster.members)
    for _ in range(random.randint(1, len(names))):
        cluster.network.cut_one_way(*random.sample(names, 2))
        cluster.run(random.choice((0, 1.0)))
    cluster.run(15.0)
    settled = epochs(cluster)
    cluster.run(10.0)
    assert epochs(cluster) == settled
    assert all(member.is_ready and cluster.has_list(member.names) for member in cluster.members.values())

    cluster.network.heal()
    cluster.run(5.0)
    assert disagreements(cluster) == []
