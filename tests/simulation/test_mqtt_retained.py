"""Retained messages under faults."""

import struct
from random import Random

import pytest

from qcluster.mqtt.service import Service
from qcluster.mqtt.topics import Filter
from qcluster.storage.disk import StorageError
from qcluster.wire.tables import encode_table
from tests.simulation.mqtt import cluster  # noqa: F401
from tests.simulation.steps import split

# ruff: noqa: F811
pytestmark = pytest.mark.parametrize("seed", range(3))


def retain(cluster, member, topic, payload, **properties):
    client = cluster.client(member)
    assert client.publish(topic, payload, retain=True, **properties) < 0x80
    client.leave()


def everywhere(cluster):
    first, *others = (cluster.retained(name) for name in cluster.members)
    assert all(other == first for other in others)
    return first


def test_the_later_write_wins_after_a_partition_even_if_it_is_a_delete(cluster):
    for topic in ("changed", "deleted", "revived"):
        retain(cluster, "a", topic, b"old")
    split(cluster, "ab", "c")
    for member, topic, payload in [
        ("a", "changed", b"first"),
        ("a", "deleted", b"first"),
        ("c", "revived", b""),
        ("c", "changed", b"second"),
        ("c", "deleted", b""),
        ("b", "revived", b"second"),
        ("c", "new", b"only"),
    ]:
        cluster.run(0.2)
        retain(cluster, member, topic, payload)
    cluster.settle()
    assert everywhere(cluster) == {"changed": b"second", "revived": b"second", "new": b"only"}


def test_an_acknowledged_one_outlives_a_power_cut_and_reaches_a_newcomer(cluster):
    retain(cluster, "b", "t", b"kept")
    for member in cluster.members.values():
        member.kill()
    cluster["a"].wipe()
    cluster.settle()
    cluster.add("a")
    cluster.run_until(lambda: cluster["d"].is_ready)
    assert cluster.retained("d") == everywhere(cluster) == {"t": b"kept"}


def test_a_write_that_reached_only_one_survivor_reaches_the_other(cluster):
    publisher = cluster.client("c")
    cluster.network.cut("c", "b")
    publisher.send_publish("t", b"last word", retain=True)
    cluster.run_until(lambda: cluster["a"].mqtt.retained.count)
    cluster["c"].kill()
    cluster.await_list("ab")
    assert cluster.retained("b") == {"t": b"last word"}


def test_a_tombstone_stays_while_a_member_is_absent_and_then_goes(cluster, monkeypatch):
    monkeypatch.setattr("qcluster.mqtt.registers.TOMBSTONE_S", 2.0)
    monkeypatch.setattr("qcluster.mqtt.registers.BUCKETS_SWEPT_PER_TICK", 64)
    retain(cluster, "c", "deleted", b"old")
    retain(cluster, "c", "brief", b"old", expiry=3)
    cluster["c"].kill()
    retain(cluster, "a", "deleted", b"")
    cluster.run(8)
    cluster.settle()
    assert everywhere(cluster) == {}
    cluster.run(5)
    assert [member.mqtt_file.entries for member in cluster.members.values()] == [{}] * 3


@pytest.mark.parametrize(("limit", "value"), [("MAX_TOMBSTONES", 10), ("MAX_TOMBSTONE_BYTES", 300)])
def test_only_the_latest_tombstones_are_kept_for_an_absent_member(cluster, monkeypatch, limit, value):
    monkeypatch.setattr(f"qcluster.mqtt.registers.{limit}", value)
    for topic in ("old", "new"):
        retain(cluster, "c", topic, b"m")
    cluster["c"].kill()
    cluster.await_list("ab")
    publisher = cluster.client("a")
    for topic in (*(f"{number:03}" for number in range(40)), "new"):
        publisher.publish(topic, b"", retain=True)
    cluster.run(0.5)
    for name in "ab":
        assert 9 <= len(cluster[name].mqtt_file.entries) <= 11
    assert "too many MQTT deletes to remember for c" in cluster.journal.text()
    cluster.settle()
    assert everywhere(cluster) == {"old": b"m"}


def test_a_publisher_cannot_run_far_ahead_of_a_slow_member(cluster, monkeypatch):
    monkeypatch.setattr("qcluster.mqtt.retained.PACE_BYTES", 250)
    publisher = cluster.client("a")
    cluster["c"].pause()
    for number in range(10):
        publisher.send_publish(str(number), bytes(100), qos=0, retain=True)
    cluster.run(0.2)
    assert cluster["a"].mqtt.retained.count == 3
    cluster.settle()
    assert len(everywhere(cluster)) == 10


def test_members_agree_on_the_last_acknowledged_writes_after_random_faults(cluster, seed):
    random, expected = Random(seed), {}
    for number in range(6):
        victim = random.choice("abc")
        fault = random.choice(["kill", "pause", "cut"])
        if fault == "cut":
            cluster.network.cut(victim, "abc".replace(victim, ""))
        else:
            getattr(cluster[victim], fault)()
        for step in range(5):
            topic, payload = random.choice("wxyz"), random.choice([b"", b"%d.%d" % (number, step)])
            retain(cluster, random.choice("abc" if fault == "cut" else "abc".replace(victim, "")), topic, payload)
            expected[topic] = payload
            cluster.run(0.2)
        cluster.settle()
        assert everywhere(cluster) == {topic: payload for topic, payload in expected.items() if payload}


def test_a_filter_finds_exactly_the_topics_that_it_matches(cluster, seed):
    random, words = Random(seed), ["", "a", "a-", "a0", "b", "$s", "é"]
    topics = {"/".join(random.choices(words, k=random.randint(1, 3))) for _ in range(150)} - {""}
    publisher = cluster.client("a")
    for topic in sorted(topics):
        publisher.publish(topic, b"m", qos=0, retain=True)
    publisher.ping()
    for _ in range(300):
        levels = random.choices([*words, "+", "+", "+"], k=random.randint(0, 3)) + random.choice([[], ["#"]])
        wanted = Filter(("/".join(levels) or "#").encode(), 0, 0)
        found = [flight.topic.decode() for flight in cluster["a"].mqtt.retained.find("/", wanted)]
        assert sorted(found) == sorted(topic for topic in topics if wanted.matches(topic.encode().split(b"/")))


def test_the_stored_format_is_read_and_a_newer_one_is_refused(cluster):
    record = bytes(16) + b"\xff" * 8 + bytes.fromhex("0000 0002 00000002 00000002") + bytes(4) + b"on"
    entry = struct.pack(">QQII", 1, 0, 4, len(record)) + b"\1\1/t" + record
    cluster["c"].kill()
    cluster["c"].mqtt_file.save({b"\1\1/t": entry}, encode_table({"format": 1}))
    cluster.settle()
    assert everywhere(cluster) == {"t": b"on"}
    cluster["c"].mqtt_file.save({}, encode_table({"format": 2}))
    with pytest.raises(StorageError, match="format 2"):
        Service(cluster["c"].broker, cluster["c"].mqtt_file)
