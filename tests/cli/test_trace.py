import json

import pytest

pytestmark = pytest.mark.qcluster_only


def test_a_trace_is_started_listed_and_stopped(qcluster, cluster, publisher, reader, queue, name):
    place = ("--stream", name, "--url", cluster.api(1).url)
    qcluster("trace", "start", queue, *place).await_exit(0)
    publisher.basic_publish("", queue, b"")
    assert qcluster("trace", "list", *place[2:]).await_exit(0)[1].split() == ["/", name, name, queue]
    qcluster("trace", "stop", *place).await_exit(0)
    assert cluster.api(0).get("parameters", "trace") == []
    reader.basic_qos(prefetch_count=100)
    messages = reader.consume(name, arguments={"x-stream-offset": "first"})
    events = (event for _, _, body in messages for event in json.loads(body)["events"])
    assert next(event for event in events if event["event"] == "publish")["queue"] == queue


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        ({"pattern": "("}, "just 'pattern' and 'stream'"),
        ({"pattern": "(", "stream": "s"}, "not a regular expression"),
        ({"pattern": 1, "stream": "s"}, "'pattern' must be a string"),
        ({"pattern": "", "stream": "s" * 256}, "1 to 255 bytes"),
        ({"pattern": "", "stream": "amq.s"}, "reserved"),
        (None, "is not a stream"),
    ],
)
def test_a_bad_trace_is_refused_with_the_cause(api, queue, value, reason):
    reply = api.call("PUT", "parameters", "trace", "/", "t", json={"value": value or {"pattern": "", "stream": queue}})
    assert 400 <= reply.status_code < 500 and reason in reply.json()["reason"]
    assert api.get("parameters", "trace") == []


def test_only_an_administrator_may_trace(api, name):
    policymaker = api.add_user(name, "/", tags="policymaker")
    reply = policymaker.call("PUT", "parameters", "trace", "/", "t", json={"value": {"pattern": "", "stream": name}})
    assert "administrator" in reply.json()["reason"] and api.get("parameters", "trace") == []
