from collections import Counter

import pytest

from qcluster.wire.cluster_methods import Copy
from tests.simulation.replicas import (
    SEGMENT_BYTES,
    await_voters,
    contents,
    declare_quorum,
    group,
    leader,
    publish_padded,
)
from tests.simulation.steps import publish


def test_a_group_grows_to_its_size_as_members_join(simulate):
    cluster = simulate(1, segment_bytes=SEGMENT_BYTES)
    publish_padded(cluster, declare_quorum(cluster, "a"), range(40))
    cluster.grow(4)
    await_voters(cluster, "abc")
    assert group(cluster, "d").log is None
    cluster["a"].kill()
    assert contents(cluster, "d") == list(range(40))


@pytest.mark.parametrize(("size", "voters"), [(1, "a"), (2, "ab"), (5, "abcd")])
def test_a_group_has_the_size_that_was_asked_for_or_every_member(simulate, size, voters):
    cluster = simulate(4)
    declare_quorum(cluster, "d", arguments={"x-quorum-initial-group-size": size})
    await_voters(cluster, voters)


@pytest.mark.parametrize(("leaver", "size", "voters"), [("a", 3, "bcd"), ("c", 3, "abd"), ("a", 1, "b")])
def test_a_member_that_leaves_is_replaced_while_publishing_goes_on(simulate, leaver, size, voters):
    cluster = simulate(4)
    publisher = declare_quorum(cluster, "d", arguments={"x-quorum-initial-group-size": size})
    cluster[leaver].leave()
    total = 0
    while not cluster[leaver].has_left:
        publish(cluster, publisher, "q", range(total, total + 1))
        cluster.run(0.02)
        total += 1
        assert total < 100
    assert not cluster[leaver].broker.store.logs()
    cluster[leaver].kill()
    await_voters(cluster, voters)
    assert contents(cluster, "d") == list(range(total))


def test_an_absent_member_is_replaced_only_once_it_is_forgotten(simulate):
    cluster = simulate(4)
    publish(cluster, declare_quorum(cluster, "d"), "q", range(5))
    cluster["a"].kill()
    cluster.run(5.0)
    assert set(group(cluster, "d").access.lineup.replicas) == set("abc")
    cluster["b"].forget("a")
    await_voters(cluster, "bcd")
    cluster["a"].start()
    cluster.await_list("bcda")
    cluster.run_until(lambda: not cluster["a"].broker.store.logs())
    assert contents(cluster, "a") == list(range(5))


def test_leaders_are_spread_and_come_back_after_a_restart(simulate):
    cluster = simulate(3)
    for queue in "pqrstu":
        declare_quorum(cluster, "a", queue)

    def leaders():
        return Counter(leader(cluster, "a", queue) for queue in "pqrstu")

    assert leaders() == dict.fromkeys("abc", 2)
    cluster["b"].kill()
    cluster.run_until(lambda: leaders().keys() == set("ac"))
    cluster["b"].start()
    cluster.run_until(lambda: leaders() == dict.fromkeys("abc", 2))


def test_a_replica_that_is_far_behind_gets_a_copy_while_the_queue_goes_on(simulate):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publisher = declare_quorum(cluster, "b")
    cluster["c"].kill()
    publish_padded(cluster, publisher, range(80))
    assert len(group(cluster, "a").log.entries) < 15
    cluster["c"].start()
    cluster.run_until(lambda: cluster.tap.seen(Copy, target="c"))
    cluster["c"].hang_disk()
    publish_padded(cluster, publisher, range(80, 88))
    cluster["c"].release_disk()
    await_voters(cluster, "abc")
    cluster["b"].kill()
    publish_padded(cluster, cluster.connect("c"), range(88, 92))
    cluster["a"].kill()
    cluster["b"].start()
    cluster.run_until(lambda: leader(cluster, "c") == "c")
    assert contents(cluster, "c") == list(range(92))


@pytest.mark.parametrize("step", ["learners", "voters"])
def test_a_change_of_replicas_that_a_partition_interrupts_makes_no_second_majority(simulate, step):
    cluster = simulate(5)
    here, there = declare_quorum(cluster, "a"), cluster.connect("e")
    publish(cluster, here, "q", range(3))
    cluster["c"].leave()
    # The leader has the change in its log, and no other voter has.
    cluster.run_until(lambda: "d" in getattr(group(cluster, "a").raft.lineup, step))
    cluster.network.cut("ad", "bce")
    stranded = here.publish("", "q", b"6")
    publish(cluster, there, "q", range(3, 6))
    cluster.run(1.0)
    assert stranded.is_confirmed is None
    cluster.network.heal()
    cluster.run_until(lambda: stranded.is_confirmed and cluster["c"].has_left)
    await_voters(cluster, "".join(group(cluster, "a").access.lineup.voters))
    assert contents(cluster, "d") == list(range(7))
