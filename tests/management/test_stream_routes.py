"""The routes that read streams by offset. The users here have no tag."""

import pytest

from qcluster.wire.message import unpack_messages

pytestmark = pytest.mark.qcluster_only

NOTHING = {"configure": "", "write": "", "read": ""}


@pytest.fixture
def new_stream(declarer, new_queue):
    def declare():
        stream = new_queue(arguments={"x-queue-type": "stream"})
        declarer.basic_publish("", stream, b"body")
        return stream

    return declare


def test_read_permission_is_all_that_reading_needs(cluster, new_stream, name):
    mine, other = new_stream(), new_stream()
    user = cluster.api(1).add_user(name, "/", **NOTHING | {"read": f"^{mine}$"})

    assert user.get("streams", "/") == [{"name": mine}]
    bounds = user.get("streams", "/", mine, timestamp=0)
    assert (bounds["first"], bounds["next"], bounds["offset"]) == (0, 1, 0)
    block = user.call("GET", "streams", "/", mine, "records", params={"offset": 0})
    assert [block.headers[f"Stream-{key}"] for key in ("Id", "Start", "End")] == [bounds["id"], "0", "1"]
    assert [message.body for message in unpack_messages(block.content)] == [b"body"]

    for path in ([other], [other, "records"], ["absent"]):
        reply = user.call("GET", "streams", "/", *path, params={"offset": 0})
        assert reply.status_code == 403 and "read access" in reply.json()["reason"]


@pytest.mark.parametrize("lacking", ["configure", "write", "read"])
def test_a_tap_needs_what_amqp_would_and_a_refused_one_leaves_nothing(cluster, publisher, new_name, lacking):
    admin, stream, login = cluster.api(0), new_name(), new_name()
    needed = {"configure": f"^{stream}$", "write": f"^{stream}$", "read": f"^({stream}|amq.topic)$"}
    body = {"exchange": "amq.topic", "routing_key": stream}

    user = admin.add_user(login, "/", **needed | {lacking: f"^{stream}$" if lacking == "read" else ""})
    reply = user.call("POST", "streams", "/", stream, "tap", json=body)
    assert reply.status_code == 403 and f"{lacking} access" in reply.json()["reason"]
    assert admin.call("GET", "streams", "/", stream).status_code == 404

    admin.put("permissions", "/", login, **needed)
    for _ in range(2):
        user.ok("POST", "streams", "/", stream, "tap", json=body)
    publisher.basic_publish("amq.topic", stream, b"")
    assert user.get("streams", "/", stream)["next"] == 1


def test_a_tap_does_not_bind_an_ordinary_queue(cluster, publisher, queue):
    reply = cluster.api(0).call(
        "POST", "streams", "/", queue, "tap", json={"exchange": "amq.direct", "routing_key": queue}
    )
    assert (reply.status_code, reply.json()["error"]) == (409, "not_a_stream")
    publisher.basic_publish("amq.direct", queue, b"")
    assert publisher.queue_declare(queue, passive=True).method.message_count == 0
