import pytest

from qcluster.storage import segments
from tests.simulation.replicas import (
    SEGMENT_BYTES,
    await_voters,
    contents,
    damage,
    declare_quorum,
    excuse,
    group,
    leader,
    publish_padded,
    restart,
)
from tests.simulation.steps import publish


def wipe(cluster, name):
    cluster[name].kill()
    cluster[name].wipe()
    cluster[name].start()


@pytest.mark.parametrize("victim", "ac", ids=["leader", "follower"])
def test_a_replica_with_a_flipped_bit_in_its_log_is_rebuilt(simulate, victim):
    cluster = simulate(3)
    publish_padded(cluster, declare_quorum(cluster, "b"), range(12))
    await_voters(cluster, "abc")
    before = group(cluster, victim).log.replica
    damage(cluster, victim, 5)
    restart(cluster, victim)
    await_voters(cluster, "abc")
    assert group(cluster, victim).log.replica != before
    cluster.run_until(lambda: leader(cluster, "b") == "a")
    assert contents(cluster, victim) == list(range(12))
    excuse(cluster, "damaged")


def test_a_leader_that_reads_a_flipped_bit_gives_way_and_its_consumer_misses_nothing(simulate):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publish_padded(cluster, declare_quorum(cluster, "b"), range(60))
    cluster.run(3.0)
    damage(cluster, "a", 20)
    assert contents(cluster, "a") == list(range(60))
    await_voters(cluster, "abc")
    excuse(cluster, "damaged")


@pytest.mark.parametrize("loss", ["wiped", "damaged"])
def test_a_replica_that_has_lost_messages_cannot_elect_one_that_never_had_them(simulate, loss):
    cluster = simulate(3)
    publisher = declare_quorum(cluster, "a")
    await_voters(cluster, "abc")
    cluster["c"].kill()
    publish_padded(cluster, publisher, range(12))
    cluster["a"].kill()
    if loss == "wiped":
        wipe(cluster, "b")
    else:
        damage(cluster, "b", 5)
        restart(cluster, "b")
    cluster["c"].start()
    assert not cluster.run(8.0, until=lambda: group(cluster, "c").raft.leading)
    cluster["a"].start()
    await_voters(cluster, "abc")
    assert contents(cluster, "c") == list(range(12))
    if loss == "damaged":
        excuse(cluster, "damaged")


def test_every_disk_can_be_wiped_in_turn(simulate):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publish_padded(cluster, declare_quorum(cluster, "b"), range(40))
    for name in "abc":
        wipe(cluster, name)
        await_voters(cluster, "abc")
    assert contents(cluster, "a") == list(range(40))


def test_a_group_that_has_lost_two_of_three_replicas_is_rebuilt_from_the_third(simulate):
    cluster = simulate(3)
    publish_padded(cluster, declare_quorum(cluster, "b"), range(12))
    await_voters(cluster, "abc")
    publisher = cluster.connect("c")
    damage(cluster, "a", 1)
    damage(cluster, "b", 9)
    restart(cluster, "ab")
    publish(cluster, publisher, "q", range(12, 14))
    await_voters(cluster, "abc")
    assert contents(cluster, "a") == list(range(14))
    excuse(cluster, "damaged")


def test_an_only_replica_loses_just_the_damaged_block_and_no_longer_counts_its_bytes(simulate):
    cluster = simulate(1, segment_bytes=SEGMENT_BYTES)
    publish_padded(cluster, declare_quorum(cluster, "a"), range(60))
    cluster.run(3.0)
    damage(cluster, "a", 20)
    restart(cluster, "a")
    await_voters(cluster, "a")
    before = group(cluster, "a").id
    contents(cluster, "a")
    cluster.run_until(lambda: group(cluster, "a").id != before)
    await_voters(cluster, "a")
    restart(cluster, "a")
    await_voters(cluster, "a")
    left = contents(cluster, "a")
    assert left == sorted(set(left)) and 20 not in left and len(left) >= 40
    assert group(cluster, "a").machine.body_bytes == 1000 * len(left)
    excuse(cluster, "damaged")


@pytest.mark.parametrize("room_bytes", [0, 2 * SEGMENT_BYTES], ids=["full", "nearly full"])
def test_a_member_without_room_on_its_disk_leads_nothing_until_it_has_some(simulate, room_bytes):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publisher = declare_quorum(cluster, "b")
    cluster["a"].fill_disk(room_bytes)
    publish(cluster, publisher, "q", range(1))
    cluster.run_until(lambda: leader(cluster, "b") == "b", within_s=2.0)
    assert not cluster.run(8.0, until=lambda: leader(cluster, "b") != "b")
    publish(cluster, publisher, "q", range(1, 3))
    cluster["a"].make_room()
    cluster.run_until(lambda: leader(cluster, "b") == "a")
    assert contents(cluster, "c") == [0, 1, 2]


def test_a_member_whose_disk_hangs_is_not_handed_the_leadership_again_and_again(simulate):
    cluster = simulate(3, disk_timeout_s=60.0)
    declare_quorum(cluster, "b")
    cluster["a"].kill()
    cluster.run_until(lambda: leader(cluster, "b") in ("b", "c"))
    cluster["a"].start()
    await_voters(cluster, "abc")
    cluster["a"].hang_disk()
    cluster.run(8.0)
    tenure = group(cluster, "b").access.tenure
    cluster.run(7.0)
    assert group(cluster, "b").access.tenure == tenure


def test_a_leader_whose_disk_falls_behind_makes_publishers_on_other_members_wait(simulate):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publisher = declare_quorum(cluster, "b")
    cluster["a"].hang_disk()
    for number in range(60):
        publisher.publish("", "q", (b"%d" % number).ljust(1000))
        cluster.run(0.01)
    assert group(cluster, "a").log.shelf.journal.unwritten_bytes < 2 * SEGMENT_BYTES
    cluster["a"].release_disk()
    cluster.run_until(lambda: not publisher.unconfirmed, within_s=1.0)
    assert contents(cluster, "c") == list(range(60))


def test_a_follower_whose_segments_fall_behind_acknowledges_no_more_until_they_are_written(simulate):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publisher = declare_quorum(cluster, "a")
    cluster["c"].kill()
    cluster["b"].hang_disk(only_worker=segments.WORKER)
    for number in range(30):
        publisher.publish("", "q", (b"%d" % number).ljust(8000))
        cluster.run(0.02)
    assert len(publisher.unconfirmed) > 10
    cluster["b"].release_disk()
    cluster.run_until(lambda: not publisher.unconfirmed, within_s=1.0)
    assert contents(cluster, "b") == list(range(30))
