"""Takeover, wills and expiry under faults."""

from random import Random

import pytest

from qcluster.mqtt.records import session_queue
from qcluster.topology.entities import Policy, to_json
from qcluster.wire.methods import QueueDelete
from tests.simulation.mqtt import SimulatedClient, cluster  # noqa: F401
from tests.simulation.steps import has_queue, split
from tests.simulation.test_administration import put
from tests.support.mqtt import CONNACK, DISCONNECT, PUBCOMP, PUBLISH, PUBREC, PUBREL

# ruff: noqa: F811
pytestmark = pytest.mark.parametrize("seed", range(3))
WILL = {"topic": "will", "payload": b"gone"}
QUEUE = "mqtt-subscription-c"


@pytest.mark.parametrize("resume", [False, True], ids=["clean", "persistent"])
def test_of_clients_that_connect_at_once_exactly_one_stays(cluster, seed, resume):
    random, clients = Random(seed), []
    for _ in range(10):
        for member in random.choices("abc", k=4):
            clients.append(SimulatedClient(cluster, member))
            clients[-1].send_connect("c", resume)
            cluster.run(random.choice([0, 0, 0.0003, 0.002]))
        cluster.run(0.5)
        (survivor,) = clients = [client for client in clients if not client.is_closed]
        assert survivor.connack or survivor.next(CONNACK).reason == 0
        survivor.connack = True
        survivor.subscribe("t").publish("t", b"m")
        assert survivor.receive().payload == b"m"


def test_a_takeover_does_not_wait_for_ever_for_a_frozen_member(cluster):
    old = cluster.client("c", "c")
    cluster["c"].pause()
    new = cluster.client("a", "c")
    cluster.settle()
    assert old.next(DISCONNECT).reason == 0x8E
    new.ping()


def test_after_a_partition_the_later_connection_keeps_the_session_and_both_backlogs(cluster):
    watcher = cluster.client("a").subscribe("will")
    old = cluster.client("c", "c", resume=True, will=WILL).subscribe("t")
    split(cluster, "ab", "c")
    cluster.client("c").publish("t", b"far")
    old.next(PUBLISH)
    new = cluster.client("a", "c", resume=True)
    assert watcher.receive().payload == b"gone"
    cluster.client("b").publish("t", b"near")
    cluster.settle()
    assert old.next(DISCONNECT).reason == 0x8E
    assert {new.receive().payload for _ in range(2)} == {b"far", b"near"}
    assert watcher.packets == []


def test_a_classic_session_resumes_at_once_and_gets_its_backlog_when_its_member_returns(cluster):
    cluster.client("c", "c", resume=True).subscribe("t").leave()
    publisher = cluster.client("a")
    publisher.publish("t", b"before")
    cluster["c"].kill()
    cluster.await_list("ab")
    resumed = cluster.client("b", "c", resume=True)
    publisher.publish("t", b"after")
    assert resumed.connack.is_present and resumed.receive().payload == b"after"
    cluster.settle()
    assert resumed.receive().payload == b"before"


@pytest.mark.parametrize("member", "ac", ids=["the leader", "another"])
def test_a_quorum_session_resumes_with_its_backlog_while_its_member_stays_dead(cluster, member):
    put(cluster, "a", Policy("/", "safe", "^mqtt-", to_json({"mqtt-queue-type": "quorum"})))
    first, publisher = cluster.client(member, "c", resume=True, receive_maximum=1).subscribe("t"), cluster.client("b")
    for payload in (b"on its way", b"waiting"):
        publisher.publish("t", payload)
    first.next(PUBLISH)
    cluster[member].kill()
    resumed = cluster.client("b", "c", resume=True)
    assert [resumed.receive().payload for _ in range(2)] == [b"on its way", b"waiting"]


def test_the_message_of_an_unfinished_exchange_outlives_the_clients_member(cluster):
    cluster.client("a", "c", resume=True).subscribe("t", 2).leave()
    first = cluster.client("c", "c", resume=True)
    cluster.client("a").publish("t", b"m", 2)
    first.answer(PUBREC, first.next(PUBLISH).id)
    first.next(PUBREL)
    cluster["c"].kill()
    assert cluster.client("b", "c", resume=True).receive().payload == b"m"


@pytest.mark.parametrize("member", "ac", ids=["the leader", "another"])
def test_the_will_of_a_dead_members_client_is_published_once(cluster, member):
    watcher = cluster.client("b").subscribe("will")
    cluster.client(member, "c", will=WILL)
    cluster[member].kill()
    assert watcher.receive().payload == b"gone"
    cluster.settle()
    cluster.run(12)
    assert watcher.packets == []


def test_a_client_that_was_taken_for_gone_is_made_to_connect_again(cluster):
    watcher, client = cluster.client("a").subscribe("will"), cluster.client("c", "c", will=WILL)
    split(cluster, "ab", "c")
    assert watcher.receive().payload == b"gone"
    cluster.settle()
    assert client.next(DISCONNECT).reason == 0x98
    assert watcher.packets == []


def test_a_short_partition_costs_no_will_and_no_connection(cluster):
    watcher, client = cluster.client("a").subscribe("will"), cluster.client("c", "c", resume=True, will=WILL)
    split(cluster, "ab", "c")
    cluster.settle()
    cluster.run(12)
    client.ping()
    assert watcher.packets == []


def test_a_delayed_will_is_cancelled_by_a_return_and_outlives_its_member(cluster):
    watcher, will = cluster.client("b").subscribe("will"), WILL | {"delay": 3}
    cluster.client("c", "c", resume=True, will=will).vanish()
    cluster.run(2)
    cluster.client("a", "c", resume=True, will=will).vanish()
    cluster.run(2)
    assert watcher.packets == []
    cluster["a"].kill()
    cluster.run(1.2)
    assert [packet.payload for packet in watcher.packets] == [b"gone"]


def test_a_session_expires_with_its_shared_queue_though_every_member_restarts(cluster):
    cluster.client("b", "c", session_expiry=8).subscribe("t").subscribe("$share/g/t").leave()
    cluster.run(0.5)
    for member in cluster.members.values():
        member.kill()
    cluster.settle()
    assert has_queue(cluster, "a", QUEUE) and has_queue(cluster, "a", "mqtt-share-g/t")
    cluster.run(8)
    for member in cluster.members.values():
        assert not member.broker.catalog.all() and not member.mqtt.records.keys


def test_a_waiting_message_expires_and_the_rest_say_how_long_they_have(cluster):
    cluster.client("a", "c", resume=True).subscribe("t").leave()
    publisher = cluster.client("b")
    publisher.publish("t", b"brief", expiry=2)
    publisher.publish("t", b"lasting", expiry=10)
    cluster.run(3.5)
    message = cluster.client("c", "c", resume=True).receive()
    assert (message.payload, message.properties) == (b"lasting", {"expiry": 7})


def test_a_silent_client_is_dropped_after_one_and_a_half_intervals(cluster):
    client = cluster.client("a", keep_alive=2)
    for _ in range(2):
        cluster.run(2.9)
        client.ping()
    cluster.run(3.1)
    assert client.is_closed and client.next(DISCONNECT).reason == 0x8D


@pytest.mark.parametrize("has_faults", [False, True], ids=["exactly once", "at least once under faults"])
def test_a_session_that_keeps_moving_misses_nothing(cluster, seed, has_faults):
    random, seen, held = Random(seed), [], set()

    def take(client, limit):
        """As a client does at QoS 2: an identifier that it holds marks a repeat."""
        for _ in range(limit):
            cluster.run(0.005)
            if not client.packets:
                continue
            packet = client.packets.pop(0)
            if packet.kind == PUBLISH:
                seen.extend([] if packet.id in held else [packet.payload])
                held.add(packet.id)
                client.answer(PUBREC, packet.id)
            elif packet.kind == PUBREL:
                held.discard(packet.id)
                client.answer(PUBCOMP, packet.id)

    client, sent = cluster.client("a", "c", resume=True).subscribe("t", 2), []
    for number in range(12):
        publisher = cluster.client(random.choice("abc"))
        for payload in (b"%d.%d" % (number, each) for each in range(3)):
            assert publisher.publish("t", payload, 2) == 0
            sent.append(payload)
        take(client, random.randrange(8))
        if has_faults and number % 3 == 0:
            victim = random.choice("abc")
            if random.random() < 0.5:
                cluster[victim].kill()
            else:
                cluster.network.cut(victim, "abc".replace(victim, ""))
            cluster.run(random.uniform(0, 3))
            client = cluster.client(random.choice("abc".replace(victim, "")), "c", resume=True)
            take(client, random.randrange(8))
            cluster.settle()
        client = cluster.client(random.choice("abc"), "c", resume=True)
    take(client, 200)
    assert set(seen) == set(sent) if has_faults else seen == sent


def test_messages_that_never_come_back_do_not_use_up_packet_identifiers(cluster, monkeypatch):
    monkeypatch.setattr("qcluster.mqtt.exchanges.MAX_WINDOW", 2)
    publisher = cluster.client("a")
    for _ in range(4):
        client = cluster.client("a", "c", resume=True).subscribe("t")
        for _ in range(2):
            publisher.publish("t", b"m", expiry=1)
            client.next(PUBLISH)
        cluster.run(1.1)
        client.leave()
    cluster.run(0.1)
    assert len(cluster["a"].mqtt.records.get(("/", "c")).unfinished) == 2 + 2


def test_deleting_its_queue_ends_a_session_whose_id_is_too_long_for_the_name(cluster):
    cluster.client("b", "c" * 300, resume=True).leave()
    cluster.run(0.1)
    cluster.call(cluster.connect("a"), QueueDelete(session_queue("c" * 300)))
    cluster.run_until(lambda: not cluster["b"].mqtt.records.keys)
