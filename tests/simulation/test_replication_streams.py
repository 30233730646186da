import pytest

from qcluster.wire.tables import Timestamp
from tests.simulation.replicas import (
    SEGMENT_BYTES,
    await_voters,
    damage,
    declare_stream,
    excuse,
    leader,
    offsets,
    publish_padded,
    read_stream,
    restart,
)
from tests.simulation.steps import publish, received


def stored_bytes(cluster):
    return max(member.disk.used_bytes() for member in cluster.members.values())


@pytest.mark.parametrize("by", ["offset", "timestamp", "interval"])
def test_a_seek_is_exact_and_reads_only_the_blocks_around_it(simulate, by):
    cluster = simulate(1, segment_bytes=SEGMENT_BYTES)
    publisher = declare_stream(cluster, "a")
    publish_padded(cluster, publisher, range(190))
    cluster.run(3.0)
    second = cluster["a"].broker.loop.wall_ms // 1000 - 1
    publish_padded(cluster, publisher, range(190, 200))
    cluster.run(0.5)
    before = cluster["a"].disk.bytes_read
    reader = read_stream(cluster, "a", {"offset": 190, "timestamp": Timestamp(second), "interval": "2s"}[by])
    assert offsets(reader) == received(reader) == list(range(190, 200))
    assert cluster["a"].disk.bytes_read - before < 60_000


def test_a_size_limit_frees_the_disk_of_every_replica(simulate):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publish_padded(cluster, declare_stream(cluster, "b", {"x-max-length-bytes": 20_000}), range(120))
    cluster.run_until(lambda: stored_bytes(cluster) < 60_000)
    kept = offsets(read_stream(cluster, "c", "first"))
    assert kept == list(range(kept[0], 120)) and 20 <= len(kept) < 50


def test_a_new_leader_goes_on_dropping_by_age(simulate):
    cluster = simulate(3)
    publisher = declare_stream(cluster, "b", {"x-max-age": "4s"})
    publish(cluster, publisher, "q", range(3))
    cluster["a"].kill()
    cluster.run(3.0)
    publish(cluster, publisher, "q", range(3, 5))
    assert offsets(read_stream(cluster, "c", "first")) == list(range(5))
    cluster.run(2.0)
    assert offsets(read_stream(cluster, "c", 0)) == [3, 4]


def test_a_replica_gives_readers_only_what_is_committed(simulate):
    cluster = simulate(3)
    publisher = declare_stream(cluster, "a")
    publish(cluster, publisher, "q", range(2))
    reader = read_stream(cluster, "a", "first")
    cluster.network.cut("a", "bc")
    publisher.publish("", "q", b"3")
    publish(cluster, cluster.connect("b"), "q", range(2, 3))
    assert received(reader) == [0, 1] == received(read_stream(cluster, "a", "first"))
    cluster.network.heal()
    cluster.run_until(lambda: len(reader.deliveries) == 4)
    assert received(reader) == offsets(reader) == [0, 1, 2, 3]


def test_a_reader_without_a_replica_follows_the_stream_through_an_election(simulate):
    cluster = simulate(4)
    publisher = declare_stream(cluster, "d")
    reader = read_stream(cluster, "d", "next")
    publish(cluster, publisher, "q", range(3))
    cluster["a"].kill()
    publish(cluster, publisher, "q", range(3, 6))
    cluster.run(0.1)
    assert received(reader) == list(range(6))


def test_next_means_the_end_even_before_a_restarted_group_has_a_leader(simulate):
    cluster = simulate(3)
    publish(cluster, declare_stream(cluster, "a"), "q", range(3))
    cluster["c"].kill()
    restart(cluster, "ab")
    cluster.await_list("ab")
    cluster["b"].hang_disk()
    cluster.clock.after(0.5, cluster["b"].release_disk)
    assert not leader(cluster, "a")
    reader = read_stream(cluster, "a", "next")
    publish(cluster, cluster.connect("a"), "q", range(3, 4))
    cluster.run(0.1)
    assert received(reader) == [3]


def test_a_reader_whose_replica_is_damaged_reads_on_from_another(simulate):
    cluster = simulate(3, segment_bytes=SEGMENT_BYTES)
    publish_padded(cluster, declare_stream(cluster, "b"), range(60))
    cluster.run(3.0)
    damage(cluster, "c", 20)
    assert received(read_stream(cluster, "c", "first")) == list(range(60))
    await_voters(cluster, "abc")
    excuse(cluster, "damaged")
