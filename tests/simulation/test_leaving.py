import pytest

from tests.simulation.convergence import disagreements, has_one_list
from tests.simulation.faults import HUNG_DISK_ERROR
from tests.simulation.steps import count, declare, publish


def holding(simulate, **settings):
    """Three members, of which c holds five messages."""
    cluster = simulate(3, **settings)
    publish(cluster, declare(cluster, "c", "q", durable=True), "q", range(5))
    return cluster


def test_what_a_member_hands_over_is_on_disk_before_it_has_left(simulate):
    cluster = holding(simulate)
    cluster["c"].leave()
    cluster.run_until(lambda: cluster["c"].has_left)
    for name in "abc":
        cluster[name].kill()
    for name in "ab":
        cluster[name].start()
    cluster.await_list("ab")
    assert count(cluster, "a", "q") == 5


def test_a_forgotten_member_that_returns_brings_its_messages(simulate):
    cluster = holding(simulate)
    cluster["c"].kill()
    cluster.await_list("ab")
    cluster["a"].forget("c")
    cluster.run_until(lambda: not cluster["b"].broker.cluster.absent())
    cluster["c"].start()
    cluster.await_list("abc")
    assert count(cluster, "a", "q") == 5


@pytest.mark.parametrize("cut_s", [5.0, 15.0], ids=["healed", "for too long"])
def test_a_member_that_is_cut_off_as_it_signs_off_waits_a_while_to_tell_the_others(simulate, cut_s):
    cluster = holding(simulate)
    cluster["c"].leave()
    requests = cluster["c"].broker.cluster.requests
    cluster.run_until(lambda: any(b"left" in request.method for request, _ in requests._open.values()))
    cluster.network.cut("c", "ab")
    cluster.run(cut_s)
    cluster.network.heal()
    cluster.run_until(lambda: cluster["c"].has_left)
    assert count(cluster, "a", "q") == 5
    assert cluster["a"].broker.cluster.absent() == ([] if cut_s == 5.0 else ["c"])
    assert ("qcluster forget c" in cluster.journal.text()) == (cut_s == 15.0)


@pytest.mark.parametrize("fault", ["hung disk", "cut", "freeze"])
@pytest.mark.parametrize("after_s", [0, 0.002, 0.006, 0.012])
def test_a_leave_that_a_fault_interrupts_ends_in_or_out_with_every_message(simulate, fault, after_s):
    cluster = holding(simulate, disk_timeout_s=1.0)
    leaver = cluster["c"]
    leaver.leave()
    cluster.run(after_s)
    {"hung disk": leaver.hang_disk, "cut": lambda: cluster.network.cut("c", "ab"), "freeze": leaver.pause}[fault]()
    cluster.run(6.0)
    leaver.release_disk()
    leaver.resume()
    cluster.network.heal()
    cluster.run_until(lambda: not leaver.broker.standing.is_leaving, what="the leave to end")
    cluster.run(3.0)
    if leaver.has_left:
        assert not any(cluster[name].broker.cluster.absent() for name in "ab")
    else:
        assert has_one_list(cluster) and disagreements(cluster) == []
    assert count(cluster, "a", "q") >= 5
    cluster.journal.errors[:] = [line for line in cluster.journal.errors if HUNG_DISK_ERROR not in line]
