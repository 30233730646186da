"""The audit of a history finds exactly what is planted in it, as the fault scripts' checker does."""

import json
import re
import sys
from html.parser import HTMLParser
from pathlib import Path
from types import SimpleNamespace

import pyarrow.parquet
import pytest

from qcluster.spark.audit import audit_history, read_history, verdicts
from qcluster.spark.errors import PipelineError

sys.path.append(str(Path(__file__).parents[2] / "scripts"))

from fault import history as histories
from fault.checker import check

START = 1_700_000_000
ODD_QUEUE = '<script>alert("&")</script>'
ODD_MEMBER = '"><img src=x>'
MESSAGES = 400
PLANTED = {
    "lost": {("p1", 10), ("p1", 399), ("p2", 0), ("p2", 11)},
    "duplicated": {("p1", 20), ("p1", 22), ("p2", 21), ("p2", 31)},
    "unflagged": {("p1", 22), ("p2", 31)},
    # Just overtaken; overtaken long before; and all those that one early message passed.
    "reordered": {("p1", 40), ("p1", 50), *(("p2", number) for number in range(100, 120, 2))},
    "misplaced": {("p3", 2), ("p3", 3), ("p3", 5)},
}
# Each reader's numbers and offsets: 3 comes at the offset of 2, and 2 at a second offset; 5 comes after a skip.
STREAM_READS = {
    "first": [(0, 0), (1, 1), (2, 2), (3, 3), (4, 4), (5, 5), (6, 6)],
    "second": [(0, 0), (1, 1), (3, 2), (2, 3), (5, 5), (6, 6)],
}
# When each is delivered, in ticks after its publish, and whether with the flag. Any other comes unflagged after 2.
DELIVERIES = {
    **{message: [] for message in [*PLANTED["lost"], ("p1", 60), ("p1", 62)]},
    ("p1", 20): [(2, False), (30, True)],
    ("p2", 21): [(2, True), (3, False)],
    ("p1", 22): [(2, False), (9, True), (50, False)],
    ("p2", 31): [(2, False), (2, False)],
    ("p1", 40): [(5, False)],
    ("p1", 50): [(90, False)],
    **{("p2", number): [(122.5 - number, False)] for number in range(100, 120, 2)},
    # Late, but excused: flagged, on the shared queue, and the last of its channel.
    ("p1", 70): [(40, True)],
    ("p1", 71): [(40, False)],
    ("p1", 198): [(40, False)],
}
REPLIES = {("p1", 60): "nack", ("p1", 62): None}


def planted_history():
    """Even numbers go to a lone consumer on m2, and odd ones to a shared queue. A tick is 10 ms."""
    members = ["m1", "m2", ODD_MEMBER]
    timed = [
        (0, {"event": "start", "version": 1, "members": members}),
        (0, {"event": "queue", "queue": ODD_QUEUE, "members": ["m2"]}),
        (0, {"event": "queue", "queue": "shared", "members": ["m1", "m2"]}),
        (100, {"event": "fault", "fault": "kill", "members": [ODD_MEMBER]}),
        (120, {"event": "fault", "fault": "cut", "members": ["m1", "m2"]}),
        (150, {"event": "recovered", "members": members}),
        (300, {"event": "fault", "fault": "freeze", "members": ["m1"]}),
    ]
    for publisher, member in (("p1", "m1"), ("p2", "m2")):
        for number in range(MESSAGES):
            fields = {"publisher": publisher, "number": number, "queue": "shared" if number % 2 else ODD_QUEUE}
            timed.append((number, {"event": "publish", "member": member, "channel": 1 + number // 200, **fields}))
            if reply := REPLIES.get((publisher, number), "confirm"):
                timed.append((number + 3, {"event": reply, "member": member, **fields}))
            at = "m1" if number % 8 == 1 else "m2"
            for delay, flag in DELIVERIES.get((publisher, number), [(2, False)]):
                delivery = {"event": "deliver", "member": at, "consumer": f"c-{at}", "redelivered": flag}
                timed.append((number + delay, delivery | fields))
    for consumer, reads in STREAM_READS.items():
        read = {"event": "deliver", "member": "m1", "consumer": consumer, "queue": "stream", "redelivered": False}
        timed += [(200, read | {"publisher": "p3", "number": number, "offset": offset}) for number, offset in reads]
    return [{"time": START + int(tick) / 100, **event} for tick, event in sorted(timed, key=lambda pair: pair[0])]


def write(path, events):
    path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return str(path)


@pytest.fixture(scope="module")
def audit(spark, tmp_path_factory):
    directory = tmp_path_factory.mktemp("audit")
    path = directory / "history.jsonl"
    write(path, planted_history())
    # As in a long history, the file is read in several splits, and each lane is judged in many slices.
    spark.conf.set("spark.sql.files.maxPartitionBytes", path.stat().st_size // 3 + 1)
    try:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(verdicts, "_SLICE_BITS", 3)
            totals = audit_history(read_history(spark, str(path)), str(directory))
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    return SimpleNamespace(
        directory=directory,
        totals=totals,
        verdict=check(histories.read(path)),
        page=(directory / "report.html").read_text(),
        table=lambda name: pyarrow.parquet.read_table(directory / f"{name}.parquet").to_pylist(),
    )


@pytest.mark.parametrize("kind", PLANTED)
def test_the_audit_finds_exactly_what_was_planted_and_so_does_the_checker(audit, kind):
    found = [(row["publisher"], row["number"]) for row in audit.table("anomalies") if row["anomaly"] == kind]
    assert sorted(found) == sorted(PLANTED[kind]) == sorted(getattr(audit.verdict, kind))
    assert audit.totals[kind] == len(PLANTED[kind])


def test_the_totals_are_the_checkers(audit):
    for name, count in {"published": 800, "confirmed": 798, "nacked": 1}.items():
        assert audit.totals[name] == getattr(audit.verdict, name) == count
    assert audit.table("summary") == [audit.totals]


def test_latency_is_from_publish_to_first_delivery(audit):
    found = {row["queue"]: (row["messages"], row["p50_ms"], row["max_ms"]) for row in audit.table("latency")}
    assert found == {ODD_QUEUE: (396, 20, 900), "shared": (398, 20, 400)}


def test_throughput_is_counted_a_second(audit):
    steps = sorted(audit.table("timeline"), key=lambda row: row["time"])
    assert [row["published_per_s"] for row in steps] == [200] * 40 + [0]


def test_fairness_gives_shares_and_jains_index(audit):
    shared = {row["consumer"]: row for row in audit.table("fairness") if row["queue"] == "shared"}
    assert {name: row["deliveries"] for name, row in shared.items()} == {"c-m1": 100, "c-m2": 300}
    assert (shared["c-m1"]["share"], shared["c-m1"]["jain_index"]) == (0.25, 0.8)


def test_traffic_counts_each_message_once_from_its_publishers_member_to_its_consumers(audit):
    found = {(row["source"], row["target"]): row["delivered"] for row in audit.table("traffic")}
    assert found == {("m1", "m1"): 50, ("m1", "m2"): 346, ("m2", "m1"): 50, ("m2", "m2"): 348}


def test_a_fault_lasts_until_the_next_recovery_and_is_marked_on_both_charts(audit):
    lengths = {
        row["fault"]: row["ended_at"] and (row["ended_at"] - row["began_at"]).total_seconds()
        for row in audit.table("faults")
    }
    assert lengths == {"kill": 0.5, "cut": 0.3, "freeze": None}
    assert audit.page.count('class="band"') == 2 * 3


def test_the_report_gives_the_verdict_loads_nothing_and_keeps_names_as_text(audit):
    tags, texts = [], []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(audit.page)
    assert {"Confirmed messages were lost: 4", ODD_QUEUE, ODD_MEMBER} <= set(texts)
    assert {"script", "img", "link", "src", "href"}.isdisjoint(tags)


def test_an_earlier_audit_is_not_replaced_unasked(spark, audit):
    with pytest.raises(PipelineError, match=r"report\.html exists.*--overwrite"):
        audit_history(spark.range(1), str(audit.directory))


def test_a_file_that_is_no_history_is_refused(spark, tmp_path):
    with pytest.raises(PipelineError, match="must begin with a start event of version 1"):
        read_history(spark, write(tmp_path / "later", [{"time": START, "event": "start", "version": 2}]))


def test_a_damaged_line_is_quoted_and_not_skipped(spark, tmp_path):
    path = tmp_path / "torn"
    path.write_text('{"time": 1, "event": "start", "version": 1}\n{"time": 2, "event": "deli')
    with pytest.raises(PipelineError, match=re.escape('has a line that is no event: {"time": 2, "event": "deli')):
        audit_history(read_history(spark, str(path)), str(tmp_path / "audit"))
