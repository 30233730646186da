"""The overview, nodes, health checks and metrics, also while members fail."""

import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from qcluster.broker.meters import Metric
from qcluster.http.resources.metrics import render
from tests.support.cluster import NEVER_S
from tests.support.waiting import PATIENCE_S, eventually

pytestmark = pytest.mark.qcluster_only

DASHBOARD = """identity_info build_info queue_messages_ready queue_messages_unacked global_messages_received_total
    global_messages_confirmed_total global_messages_routed_total global_messages_delivered_total
    global_messages_acknowledged_total global_messages_redelivered_total global_messages_unroutable_dropped_total
    global_messages_unroutable_returned_total connections connections_opened_total connections_closed_total channels
    queues global_consumers global_publishers process_resident_memory_bytes resident_memory_limit_bytes
    disk_space_available_bytes process_open_fds process_max_fds alarms_free_disk_space_watermark
    alarms_memory_used_watermark alarms_file_descriptor_limit"""
RABBITMQADMIN_2 = """cluster_name node erlang_version erlang_full_version rabbitmq_version product_name product_version
    statistics_db_event_queue churn_rates queue_totals object_totals message_stats listeners"""


def parse(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]


def scrape(*members):
    """Each metric, added up over its labels and these members."""
    sums = {}
    with requests.Session() as http:
        http.trust_env = False
        for member in members:
            for sample in parse(http.get(f"{member.http_url}/metrics", timeout=PATIENCE_S).text):
                sums[sample.name] = sums.get(sample.name, 0) + sample.value
    return sums


def test_the_overview_and_nodes_describe_every_member(cluster, api):
    overview = api.get("overview")
    assert overview.keys() >= set(RABBITMQADMIN_2.split())
    amqp = {each["node"]: each["port"] for each in overview["listeners"] if each["protocol"] == "amqp"}
    assert amqp == {member.name: member.port for member in cluster.members}
    nodes = api.get("nodes")
    assert [(node["name"], node["leader"]) for node in nodes] == [("a", True), ("b", False), ("c", False)]
    for node in nodes:
        assert 0 < node["mem_used"] < node["mem_limit"] and 0 < node["fd_used"] < node["fd_total"] and node["disk_free"]
        assert [link["up"] and link["stats"]["send_bytes"] > 0 for link in node["cluster_links"]] == [True, True]
    assert {link["name"]: link["up"] for link in api.get("cluster")["links"]} == {"a": True, "c": True}


def test_a_sound_member_passes_the_checks_and_they_leave_nothing(cluster, api, vhost):
    for check in ("alarms", "local-alarms", "is-in-service", "virtual-hosts", "protocol-listener/amqp"):
        assert api.get("health", "checks", *check.split("/")) == {"status": "ok"}
    statuses = [
        api.call("GET", "health", "checks", "port-listener", str(cluster.port(at))).status_code for at in (1, 2)
    ]
    assert statuses == [200, 503]
    assert api.get("aliveness-test", vhost) == api.get("healthchecks", "node", "c") == {"status": "ok"}
    assert api.get("queues", vhost) == []


def test_a_label_stays_text():
    labels = {"name": 'a"} 1\nfake{b="\\ é'}
    samples = parse(render([Metric("x_total", "X", 2, labels), Metric("x_total", "X", 3, {"name": "\udcff"})]).decode())
    assert [(sample.labels, sample.value) for sample in samples] == [(labels, 2), ({"name": "?"}, 3)]


def test_figures_add_up_over_the_members_and_outlast_one_that_is_silent_and_then_dead(start_cluster):
    cluster = start_cluster(3, detection_s=NEVER_S)
    a, b, c = cluster.members
    api, publisher, consumer = cluster.api(1), cluster.channel(0), cluster.channel(2)
    api.put("queues", "/", "q")
    api.put("queues", "/", "safe", durable=True, arguments={"x-queue-type": "quorum"})
    for key in ("q", "q", "q", "q", "nowhere"):
        publisher.basic_publish("", key, b"")
    consumer.basic_qos(prefetch_count=1)
    consumer.basic_ack(next(consumer.consume("q"))[0].delivery_tag)
    assert api.as_user("guest", "wrong").call("GET", "whoami").status_code == 401
    expected = {
        "rabbitmq_queue_messages_ready": 2,
        "rabbitmq_queue_messages_unacked": 1,
        "rabbitmq_queues": 2,
        "rabbitmq_global_messages_received_total": 5,
        "rabbitmq_global_messages_confirmed_total": 5,
        "rabbitmq_global_messages_routed_total": 4,
        "rabbitmq_global_messages_unroutable_dropped_total": 1,
        "rabbitmq_global_messages_delivered_total": 2,
        "rabbitmq_global_messages_acknowledged_total": 1,
        "rabbitmq_connections": 2,
        "rabbitmq_global_publishers": 1,
        "rabbitmq_global_consumers": 1,
        "rabbitmq_queues_created_total": 2,
        "qcluster_leader": 1,
        "qcluster_link_up": 6,
        "qcluster_failed_logins_total": 1,
        "qcluster_suspicions_total": 0,
        "qcluster_conflicts_total": 0,
    }
    eventually(lambda: {name: value for name, value in scrape(a, b, c).items() if name in expected}, expected)
    before = scrape(b)
    assert before.keys() >= {f"rabbitmq_{name}" for name in DASHBOARD.split()}
    assert before["qcluster_disk_syncs_total"] and before["qcluster_disk_sync_seconds_total"]
    assert api.get("health", "checks", "node-is-quorum-critical") == {"status": "ok"}
    (name,) = [each["name"] for each in api.get("connections") if each["node"] == "a"]

    a.freeze()
    assert api.get("queues", "/", "q")["messages_by_member"] == {"b": 0, "c": 0}
    assert api.get("overview")["silent_members"] == ["a"]
    assert [(node["listed"], node["running"]) for node in api.get("nodes")] == [
        (True, False),
        (True, True),
        (True, True),
    ]
    assert api.call("DELETE", "connections", name).status_code == 503
    a.thaw()
    eventually(lambda: api.get("overview")["queue_totals"]["messages"], 3)

    a.kill()
    cluster.await_list(b, c)
    assert [(node["name"], node["listed"]) for node in api.get("nodes")] == [("b", True), ("c", True), ("a", False)]
    critical = api.call("GET", "health", "checks", "node-is-quorum-critical")
    assert (critical.status_code, critical.json()["queues"]) == (503, [{"name": "safe", "virtual_host": "/"}])
    for rising in ("epoch", "leader", "suspicions_total", "merges_total", "link_sent_bytes_total"):
        eventually(lambda rising=rising: scrape(b)[f"qcluster_{rising}"] > before[f"qcluster_{rising}"])
