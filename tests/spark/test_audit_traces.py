"""From a trace the audit calls a message lost only on evidence, and never for a gap in the trace."""

import json
from collections import defaultdict

import pyarrow.parquet
import pytest

from qcluster.spark.audit import audit_traces, faults, trace_events, trace_messages
from qcluster.spark.errors import PipelineError
from tests.spark.support import drain, fill, read

START_MS = 1_700_000_000_000


def rows_of(spark, bodies):
    values = [body if isinstance(body, bytes) else json.dumps(body).encode() for body in bodies]
    return spark.createDataFrame(pyarrow.table({"offset": range(len(values)), "value": values}))


class Trace:
    """Each queue holds one case. m1 takes every publish."""

    def __init__(self):
        self.bodies = []

    def add(self, second, event, member="m1", run="first", **fields):
        head = {"version": 1, "member": member, "run": run, "vhost": "/", "time": START_MS + second * 1000}
        self.bodies.append(head | {"events": [{"event": event, **fields}]})

    def publish(self, second, queue, *numbers, reply="confirm", channel=1, priority=0):
        for number in numbers:
            self.add(second, "publish", queue=queue, id=f"p:{number}", channel=channel, priority=priority)
            self.add(second, reply, queue=queue, id=f"p:{number}")

    def deliver(self, second, queue, *numbers, member="m1", redelivered=False):
        for number in numbers:
            self.add(second, "deliver", member, queue=queue, id=f"p:{number}", consumer="c", redelivered=redelivered)

    def skip_first(self, second, queue, passed_after=1):
        self.publish(second, queue, 1, 2)
        self.deliver(second + passed_after, queue, 2)


@pytest.fixture(scope="module")
def events(spark):
    trace = Trace()
    trace.skip_first(0, "lost")
    trace.skip_first(0, "expired")
    trace.add(0, "drop", queue="expired", id="p:1", reason="expired")
    trace.skip_first(0, "buried")
    trace.add(0, "dead-letter", queue="buried", id="p:1", reason="maxlen")
    trace.skip_first(0, "acked")
    trace.add(0, "ack", queue="acked", id="p:1")
    trace.skip_first(0, "purged")
    trace.add(0, "purge", queue="purged")
    trace.publish(0, "refused", 1, reply="nack")
    trace.publish(0, "repeats", 1, 2, 3)
    trace.deliver(1, "repeats", 2, 1, 3, 3)
    trace.deliver(1, "repeats", 2, redelivered=True)
    trace.publish(0, "competing", 1, 2)
    trace.deliver(1, "competing", 2)
    trace.deliver(1, "competing", 1, member="m2")
    trace.publish(0, "priorities", 1)
    trace.publish(0, "priorities", 2, priority=5)
    trace.deliver(1, "priorities", 2, 1)
    trace.skip_first(10, "overflow", passed_after=5)
    trace.add(13, "gap", count=7, since=START_MS + 12_000)
    trace.skip_first(20, "between-gaps")
    # m2 is killed, with its last events, and comes back.
    trace.add(30, "start", "m2")
    trace.skip_first(30, "killed", passed_after=5)
    trace.add(32, "down", peer="m2")
    trace.add(33, "down", "m3", peer="m2")
    trace.add(36, "start", "m2", run="second")
    trace.add(36, "up", peer="m2")
    trace.skip_first(40, "after-return")
    trace.publish(40, "backlog", 1, 2)
    trace.deliver(41, "backlog", 1)
    trace.skip_first(49, "at-the-end")
    return trace_events(rows_of(spark, trace.bodies)).localCheckpoint()


@pytest.fixture(scope="module")
def messages(events):
    return trace_messages(events).collect()


def test_each_message_without_a_delivery_gets_the_fate_that_the_trace_shows(messages):
    fates = defaultdict(set)
    for row in messages:
        if row.fate != "delivered":
            fates[row.fate].add((row.queue, row.number))
    assert fates == {
        "lost": {("lost", 1), ("between-gaps", 1), ("after-return", 1)},
        "unknown": {("purged", 1), ("overflow", 1), ("killed", 1)},
        "waiting": {("backlog", 2), ("at-the-end", 1)},
        "dropped": {("expired", 1)},
        "dead-lettered": {("buried", 1)},
        "nacked": {("refused", 1)},
    }


def test_repeats_and_reorderings_are_found_where_order_is_promised(messages):
    def having(flag):
        return {(row.queue, row.number) for row in messages if row[flag]}

    assert having("duplicated") == {("repeats", 2), ("repeats", 3)}
    assert having("unflagged") == {("repeats", 3)}
    assert having("reordered") == {("repeats", 1)}


def test_an_outage_is_one_fault_however_many_members_saw_it(events):
    found = [(row.fault, row.members, (row.ended_at - row.began_at).seconds) for row in faults(events).collect()]
    assert sorted(found) == [("down", ["m2"], 4), ("trace gap", ["m1"], 1)]


@pytest.mark.parametrize("body", [b"\xff hello", {"version": 2, "events": []}])
def test_a_stream_that_is_no_trace_is_refused(spark, tmp_path, body):
    with pytest.raises(PipelineError, match=r"^the message at offset 0 is not a trace of version 1$"):
        audit_traces(trace_events(rows_of(spark, [body])), str(tmp_path))


@pytest.mark.qcluster_only
def test_a_real_clusters_trace_is_audited_from_its_stream(spark, cluster, api, reader, queue, name, tmp_path):
    api.put("parameters", "trace", "/", name, value={"pattern": queue, "stream": name})
    try:
        fill(cluster, queue, range(20))
        drain(reader, queue)
    finally:
        api.delete("parameters", "trace", "/", name)
    # A member adds to a stream in order, so its events are stored once a later publish is confirmed.
    for member in range(3):
        cluster.channel(member).basic_publish("", name, b'{"version": 1, "events": []}')
    totals = audit_traces(trace_events(read(spark, cluster, subscribe=name)), str(tmp_path))
    assert {key: count for key, count in totals.items() if count} == {"published": 20, "confirmed": 20, "delivered": 20}
    [traffic] = pyarrow.parquet.read_table(tmp_path / "traffic.parquet").to_pylist()
    assert list(traffic.values()) == [cluster.members[0].name, cluster.members[2].name, 20, 20]
    [fairness] = pyarrow.parquet.read_table(tmp_path / "fairness.parquet").to_pylist()
    assert (fairness["queue"], fairness["deliveries"]) == (queue, 20)
    assert "Relayed over each link" in (tmp_path / "report.html").read_text()
