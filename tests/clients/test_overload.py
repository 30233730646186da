import os
import resource
import socket

import pytest
from pika.spec import Basic, Channel, Connection

from tests.support.clients import drain, numbered, publish
from tests.support.ports import HOST
from tests.support.waiting import eventually
from tests.support.wire import BODY, CAPABILITIES, frame, header_frame, method_frame

pytestmark = pytest.mark.qcluster_only


@pytest.mark.parametrize(
    ("setting", "reason", "field"),
    [
        ({"memory_limit_bytes": 32 << 20}, "memory", "mem_alarm"),
        ({"disk_free_bytes": 1 << 60}, "disk", "disk_free_alarm"),
    ],
)
def test_an_alarm_reaches_publishers_and_the_api(start_cluster, setting, reason, field):
    cluster = start_cluster(1, **setting)
    # Enough for a small process to pass the lowest limit there is.
    ballast = cluster.wire(0, capabilities=CAPABILITIES | {"connection.blocked": True})
    cluster.channel(0).queue_declare("q")
    ballast.publish("", "q", bytes(8 << 20))
    eventually(lambda: cluster.api(0).get("nodes")[0][field])
    ballast.publish("", "q", b"m")
    assert reason in ballast.expect(Connection.Blocked, channel=0).reason
    assert cluster.api(0).call("GET", "health", "checks", "local-alarms").status_code == 503


def test_stalled_handshakes_make_way_for_a_client(start_cluster):
    cluster = start_cluster(1, max_handshakes=3)
    stalled = [cluster.dial(0) for _ in range(3)]
    for wire in stalled:
        wire.greet()
    cluster.channel(0)
    assert stalled[0].hangs_up()
    stalled[2].drop()
    assert "max-handshakes" in cluster[0].log()


def test_a_handshake_has_a_deadline(start_cluster):
    cluster = start_cluster(1, handshake_timeout_s=0.1)
    assert cluster.dial(0).hangs_up()
    assert "handshake-timeout-s" in cluster[0].log()


def test_unfinished_messages_on_many_channels_are_bounded(start_cluster):
    wire = start_cluster(1, max_message_bytes=100_000).wire(0)
    channels = range(2, 100)
    for channel in channels:
        wire.call(Channel.Open(), channel)
    for channel in channels:
        start = method_frame(Basic.Publish(), channel), header_frame(100_000, channel=channel)
        wire.write(*start, frame(BODY, bytes(99_999), channel))
    assert wire.refusal()[:2] == ("connection", 506)


def test_the_store_keeps_working_when_clients_take_every_file_they_can(start_cluster):
    cluster = start_cluster(1, message_memory_bytes=1 << 20)
    channel = cluster.channel(0)
    channel.queue_declare("q", durable=True)
    limit = len(os.listdir(f"/proc/{cluster[0].pid}/fd")) + 60  # noqa: PTH208
    resource.prlimit(cluster[0].pid, resource.RLIMIT_NOFILE, (limit, limit))
    crowd = [socket.create_connection((HOST, cluster.port(0))) for _ in range(70)]
    try:
        eventually(lambda: "cannot accept connections" in cluster[0].log())
        bodies = [body.ljust(100_000) for body in numbered(30)]
        publish(channel, "q", bodies, delivery_mode=2)
        assert drain(channel, "q") == bodies
    finally:
        for each in crowd:
            each.close()
    cluster.channel(0)
