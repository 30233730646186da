import json
from collections import Counter

import pytest

from qcluster.broker import tracing
from qcluster.broker.envelope import read_headers
from qcluster.loop.pending import spawn
from qcluster.queues import intake
from qcluster.topology.entities import Parameter
from qcluster.wire import methods
from qcluster.wire.properties import join_properties
from qcluster.wire.tables import encode_table
from tests.simulation.client import PERSISTENT
from tests.simulation.replicas import leader
from tests.simulation.steps import consume, declare, publish


def administer(cluster, work):
    done = []

    async def run():
        done.append(await work(cluster["a"].broker))

    cluster["a"].broker.loop.call_later(0, lambda: spawn(run()))
    cluster.connect("a")
    cluster.run_until(lambda: done)


def start_trace(cluster, pattern="", name="trace"):
    parameter = Parameter("trace", "/", name, json.dumps({"pattern": pattern, "stream": name}))
    administer(cluster, lambda broker: broker.tracing.declare_stream(parameter))
    administer(cluster, lambda broker: broker.administration.put(parameter))
    return parameter


def recorded(cluster, stream="trace"):
    """Each event, with the fields of the message that it came in."""
    cluster.run(0.6)
    reader = cluster.connect("a")
    from_start = methods.BasicConsume(stream, arguments={"x-stream-offset": "first"})
    cluster.call(reader, methods.BasicQos(prefetch_count=10_000), from_start)
    cluster.run(0.3)
    bodies = [json.loads(delivery.body) for delivery in reader.deliveries]
    assert {body["version"] for body in bodies} == {1}
    return [body | event for body in bodies for event in body["events"]]


def story(events, queue="q"):
    def tell(event):
        return " ".join(event[key] for key in ("member", "event", "peer", "reason") if key in event)

    return sorted(tell(event) for event in events if event.get("queue") == queue)


KINDS = {
    "shared": {},
    "homed": {"arguments": {"x-queue-placement": "single"}},
    "private": {"exclusive": True},
    "quorum": {"durable": True, "arguments": {"x-queue-type": "quorum"}},
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_id_follows_a_message_over_every_member_that_it_passes(simulate, kind):
    cluster = simulate(3)
    start_trace(cluster)
    declarer = declare(cluster, "c" if kind == "private" else "a", "q", **KINDS[kind])
    worker = declarer if kind == "private" else cluster.connect("c")
    holder = {"shared": "b", "homed": "a", "private": "c"}.get(kind) or leader(cluster, "c")
    origin = "a" if kind == "quorum" and holder == "b" else "b"
    cluster.call(worker, methods.BasicConsume("q", "tag"))
    cluster.connect(origin).publish("", "q", b"secret")
    cluster.run_until(lambda: worker.deliveries)
    worker.ack(1)
    events = recorded(cluster)
    hops = [f"{source} relay {target}" for source, target in ((origin, holder), (holder, "c")) if source != target]
    assert story(events) == sorted([f"{origin} publish", f"{origin} confirm", *hops, "c deliver", "c ack"])
    assert len({event["id"] for event in events if "id" in event}) == 1
    assert worker.deliveries[0].properties == PERSISTENT and "secret" not in str(events)


def test_an_id_outlasts_a_restart_and_the_others_record_the_outage(simulate):
    cluster = simulate(3)
    start_trace(cluster)
    publish(cluster, declare(cluster, "c", "q", durable=True), "q", range(1))
    cluster.run(0.2)
    cluster["c"].kill()
    cluster.await_list("ab")
    cluster["c"].start()
    cluster.await_list("abc")
    cluster.call(cluster.connect("b"), methods.BasicGet("q", no_ack=True))
    events = recorded(cluster)
    assert story(events) == ["b ack", "b deliver", "c confirm", "c publish", "c relay b"]
    assert len({event["id"] for event in events if "id" in event}) == 1
    assert [each["event"] for each in events if each["member"] == "a" and each.get("peer") == "c"] == ["down", "up"]
    assert len({event["run"] for event in events if event["member"] == "c"}) == 2


@pytest.mark.parametrize("key", [{}, {"x-dead-letter-routing-key": "grave"}])
def test_a_dead_letter_names_the_message_that_it_came_from(simulate, key):
    cluster = simulate(1)
    start_trace(cluster)
    client = declare(cluster, "a", "q", arguments={"x-dead-letter-exchange": "amq.fanout"} | key)
    cluster.call(client, methods.QueueDeclare("grave"), methods.QueueBind("grave", "amq.fanout"))
    worker, mourner = consume(cluster, "a", "q"), consume(cluster, "a", "grave")
    client.publish("", "q", b"0", join_properties({"headers": encode_table({"CC": ["other"]})}))
    for tag, requeue in ((1, True), (2, False)):
        cluster.run_until(lambda tag=tag: len(worker.deliveries) == tag)
        worker.nack(tag, requeue=requeue)
    events = [event for event in recorded(cluster) if "id" in event]
    first, second = ([event for event in events if event["queue"] == queue] for queue in ("q", "grave"))
    assert [event["event"] for event in first if event["event"] != "confirm"] == [
        *("publish", "deliver", "requeue", "deliver", "reject", "dead-letter")
    ]
    assert [event["redelivered"] for event in first if event["event"] == "deliver"] == [False, True]
    assert {event["id"] for event in first} == {second[0]["parent"]} != {event["id"] for event in second}
    assert story(events, "grave") == ["a confirm", "a deliver", "a publish"]
    assert read_headers(mourner.deliveries[0].properties)["x-death"][0]["routing-keys"] == ["q", "other"]


@pytest.mark.parametrize(
    ("arguments", "request_", "ending"),
    [
        ({"x-message-ttl": 0}, None, ["a confirm", "a drop expired"]),
        ({"x-max-length": 0}, None, ["a confirm", "a drop maxlen"]),
        ({"x-max-length": 0, "x-overflow": "reject-publish"}, None, ["a nack"]),
        ({}, methods.QueuePurge("q"), ["a confirm", "a purge"]),
        ({}, methods.QueueDelete("q"), ["a confirm", "a delete"]),
    ],
)
def test_every_way_out_of_a_queue_leaves_an_event(simulate, arguments, request_, ending):
    cluster = simulate(1)
    start_trace(cluster)
    client = declare(cluster, "a", "q", arguments=arguments)
    sent = client.publish("", "q", b"0")
    cluster.run_until(lambda: not client.unconfirmed)
    if request_:
        cluster.call(client, request_)
    assert story(recorded(cluster)) == sorted(["a publish", *ending])
    assert sent.is_confirmed == ("a confirm" in ending)


def test_only_matching_queues_are_traced_and_only_while_the_trace_is_on(simulate):
    cluster = simulate(1)
    client = declare(cluster, "a", 'q"\\')
    cluster.call(client, methods.QueueDeclare("other"))
    publish(cluster, client, 'q"\\', range(1))
    parameter = start_trace(cluster, "^q|trace")
    start_trace(cluster, "^q", name="trace2")
    for queue in ('q"\\', "other"):
        publish(cluster, client, queue, range(2))
        consume(cluster, "a", queue)
    cluster.run(0.1)
    assert story(recorded(cluster, "trace2"), 'q"\\') == []
    administer(cluster, lambda broker: broker.administration.remove(parameter.key))
    publish(cluster, client, 'q"\\', range(1))
    events = [event for event in recorded(cluster) if "queue" in event]
    assert Counter((event["queue"], event["event"]) for event in events) == {
        ('q"\\', kind): 2 for kind in ("publish", "confirm", "deliver")
    }
    assert story(recorded(cluster, "trace2"), 'q"\\') == ["a confirm", "a deliver", "a publish"]


def test_a_turns_events_share_messages_of_a_bounded_size(simulate, monkeypatch):
    monkeypatch.setattr(tracing, "EVENTS_PER_MESSAGE", 7)
    cluster = simulate(1)
    start_trace(cluster)
    publish(cluster, declare(cluster, "a", "q"), "q", range(50))
    events = recorded(cluster)
    assert max(len(event["events"]) for event in events) == 7
    assert len(story(events)) == 100


def test_a_stream_without_a_majority_holds_up_no_publish_and_the_gap_counts_what_was_left_out(simulate):
    cluster = simulate(3)
    start_trace(cluster)
    # A long name makes few events fill the buffers.
    queue = "é" * 127
    client = declare(cluster, "a", queue)
    cluster.network.cut("a", "bc")
    cluster.run_until(lambda: cluster.lists()["a"] == "a")
    for _ in range(50):
        publish(cluster, client, queue, range(100))
    cluster.network.heal()
    cluster.await_list("bca")
    cluster.run(2.0)
    publish(cluster, client, queue, range(1))
    events = [event for event in recorded(cluster) if event["member"] == "a"]
    [gap] = [event for event in events if event["event"] == "gap"]
    kept = [event for event in events if event["event"] not in ("gap", "start")]
    assert len(kept) + gap["count"] == 2 * 5001 + len(["down", "down", "up", "up"])
    assert len(kept) * len(json.dumps(queue)) < intake.CREDIT_BYTES + tracing.MAX_UNSENT_BYTES
    assert not [event for event in kept if gap["since"] < event["time"] < gap["time"]]
    assert kept[-1]["id"].endswith(":5001")


def test_events_wait_for_a_stream_that_is_deleted_and_declared_again(simulate):
    cluster = simulate(1)
    start_trace(cluster)
    client = declare(cluster, "a", "q")
    cluster.call(client, methods.QueueDelete("trace"))
    publish(cluster, client, "q", range(1))
    declare(cluster, "a", "trace", durable=True, arguments={"x-queue-type": "stream"})
    assert story(recorded(cluster)) == ["a confirm", "a publish"]
