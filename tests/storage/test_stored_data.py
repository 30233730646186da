"""A data directory of any released format opens with everything in it. scripts/make_data_fixture made the archives."""

import contextlib
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.clients import Consumer, counts, publish, receive, refused, routes
from tests.support.cluster import Cluster
from tests.support.member import Member, child_environment
from tests.support.mqtt import MqttClient

ROOT = Path(__file__).resolve().parents[2]
ARCHIVES = ["data-v1.tar.gz"]
QUEUES = {
    "classic": {},
    "priority": {"x-max-priority": 2},
    "quorum": {"x-queue-type": "quorum", "x-delivery-limit": 5},
    "stream": {"x-queue-type": "stream", "x-max-length-bytes": 10**9},
}
UNACKED = [number for number in range(20) if number not in (0, 3, 5, 12)]
EXPECTED = {
    "classic": UNACKED,
    "priority": sorted(UNACKED, key=lambda number: -(number % 3)),
    "quorum": UNACKED,
    "stream": list(range(20)),
}


@pytest.fixture(params=[*ARCHIVES, "made now"])
def restored(request, tmp_path):
    """A member that has a copy of the directory."""
    path = ROOT / "tests" / "fixtures" / request.param
    if request.param not in ARCHIVES:
        path = tmp_path / "now.tar.gz"
        command = [sys.executable, "-P", ROOT / "scripts" / "make_data_fixture", path]
        subprocess.run(command, env=child_environment(), check=True)
    with tarfile.open(path) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    for kind, body in (("segment", b"message 9"), ("journal", b"message 19")):
        assert sum(file.read_bytes().count(body) for file in tmp_path.glob(f"m1/messages/*.{kind}")) == len(QUEUES)
    with contextlib.closing(Cluster(tmp_path)) as cluster:
        cluster.members.append(Member("m1", tmp_path, {"secret": "stored"}))
        cluster[0].start()
        yield cluster
        assert cluster.faults() == [] and "damaged" not in cluster[0].log()


def check_messages(queue, deliveries):
    assert [each.body for each in deliveries] == [b"message %d" % number for number in EXPECTED[queue]]
    for number, (method, properties, _) in zip(EXPECTED[queue], deliveries, strict=True):
        assert (method.exchange, method.routing_key) == ("front", "orders.new")
        assert (properties.content_type, properties.delivery_mode, properties.priority) == ("text/plain", 2, number % 3)
        assert properties.headers.items() >= {"shop": "zürich", "number": number}.items()


def check_administration(api):
    ada = api.as_user("ada", "analytical")
    ada.put("queues", "shop", "ada-orders", durable=True)
    queue = ada.get("queues", "shop", "ada-orders")
    assert (queue["type"], queue["effective_policy_definition"]) == ("quorum", {"max-length": 7})
    assert ada.call("PUT", "queues", "shop", "other").status_code == 403
    assert api.get("users", "ada")["limits"] == {"max-channels": 50}
    assert api.get("topic-permissions", "shop", "ada")[0]["write"] == "^mine$"


def check_mqtt(port):
    sleeper = MqttClient(port).connect("sleeper", resume=True)
    assert sleeper.receive().payload == b"waiting"
    assert sleeper.subscribe("state/+").receive().payload == b"retained"
    sleeper.vanish()


def test_a_member_finds_every_entity_and_every_unacked_message_and_goes_on_from_there(restored):
    check_administration(restored.api(0))
    check_mqtt(restored[0].mqtt_port)
    channel = restored.channel(0)
    assert {queue: counts(channel, queue)[0] for queue in QUEUES} == {q: len(each) for q, each in EXPECTED.items()}
    consumers = {}
    for queue, arguments in QUEUES.items():
        channel.queue_declare(queue, durable=True, arguments=arguments)
        start = {"x-stream-offset": "first"} if queue == "stream" else {}
        consumers[queue] = Consumer(channel, queue, prefetch=50, arguments=start)
        receive(len(EXPECTED[queue]), consumers[queue])
        check_messages(queue, consumers[queue].deliveries)
    # Each time, the script took the messages up to the one that it acked, and gave the others back.
    returns = [each.properties.headers.get("x-delivery-count", 0) for each in consumers["quorum"].deliveries]
    assert returns == [2] * 2 + [1] * 7 + [0] * 7
    assert consumers["classic"].redelivered == [number < 12 for number in UNACKED]

    assert not routes(channel, "front", "refunds.new", headers={"shop": "zürich"})
    assert not routes(channel, "front", "orders.new", headers={"shop": "bern"})
    publish(channel, "orders.new", [b"new"], exchange="front", headers={"shop": "zürich"})
    for queue, consumer in consumers.items():
        receive(len(EXPECTED[queue]) + 1, consumer)
    assert [each.properties.headers["x-stream-offset"] for each in consumers["stream"].deliveries] == list(range(21))

    channel.exchange_declare("front", "topic", durable=True, arguments={"alternate-exchange": "amq.fanout"})
    with refused(406, "internal"):
        channel.exchange_declare("back", "headers", durable=True)
