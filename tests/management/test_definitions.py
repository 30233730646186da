"""The exports in tests/fixtures were written by a RabbitMQ 4.2.5, from definitions made up for these tests."""

import json
from pathlib import Path

import pika
import pytest

from qcluster.testing import ClusterError
from tests.support.clients import get

pytestmark = pytest.mark.qcluster_only

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures"
QUEUE = {"name": "q", "durable": True}


def exported(how):
    return FIXTURES / f"rabbitmq-4.2.5-{how}-export.json"


@pytest.mark.parametrize("how", ["http", "ctl"])
def test_rabbitmqs_export_loads_at_start_and_its_users_log_in(how, start_cluster):
    cluster = start_cluster(2, load_definitions=exported(how))
    ada = pika.PlainCredentials("ada", "analytical")
    channel = cluster.connect(1, virtual_host="shop", credentials=ada).channel()
    channel.basic_publish("events", "order.placed", b"m")
    assert get(channel, "orders").body == b"m"
    ours, theirs = cluster.api(1).get("definitions"), json.loads(exported(how).read_text())
    for section in ("users", "permissions", "topic_permissions", "parameters", "policies", "queues", "bindings"):
        assert len(ours[section]) == len(theirs[section])
        assert all(any(row.items() <= mine.items() for mine in ours[section]) for row in theirs[section]), section
    again = start_cluster(1).api(0)
    again.ok("POST", "definitions", json=ours)
    assert again.get("definitions") == ours


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_one_virtual_hosts_export_imports_into_another_however_it_was_saved(encoding, api, vhost):
    text = exported("vhost").read_text().replace("\n", "\r\n")
    api.ok("POST", "definitions", vhost, data=text.encode(encoding))
    assert [(row["name"], row["type"]) for row in api.get("definitions", vhost)["queues"]] == [
        ("log", "stream"),
        ("orders", "quorum"),
    ]


@pytest.mark.parametrize(
    ("section", "row", "named"),
    [
        ("exchanges", {"name": "x", "type": "x-delayed-message"}, "x-delayed-message"),
        ("exchanges", {"name": "amq.mine", "type": "topic"}, "amq.mine"),
        ("parameters", {"component": "shovel", "name": "s", "value": {}}, "shovel"),
        ("queues", {"name": "q", "durable": False}, "durable"),
        ("queues", {"name": "r", "arguments": {"x-max-length": "ten"}}, "x-max-length"),
        ("queues", {"name": 7}, '"name"'),
        ("bindings", {"source": "amq.topic", "destination": "absent", "destination_type": "queue"}, "absent"),
    ],
)
def test_one_bad_entry_is_named_and_nothing_is_imported(section, row, named, api, vhost):
    before = api.get("definitions", vhost)
    document = {"queues": [QUEUE], "policies": [{"name": "p", "pattern": "", "definition": {"expires": 10**6}}]}
    document[section] = [*document.get(section, []), row]
    reply = api.call("POST", "definitions", vhost, json=document)
    reason = reply.json()["reason"]
    assert reply.status_code == 400 and named in reason and f"{section}[{len(document[section]) - 1}]" in reason
    assert api.get("definitions", vhost) == before


def test_what_has_no_effect_gives_a_warning(api, vhost):
    mirrored = {"name": "ha", "pattern": "", "definition": {"ha-mode": "all"}}
    [warning] = api.ok("POST", "definitions", vhost, json={"policies": [mirrored]})["warnings"]
    assert "ha-mode" in warning


@pytest.mark.parametrize("content", ['{"queues": [', '{"queues": [{"name": "q", "vhost": "absent"}]}'])
def test_a_member_does_not_start_with_bad_definitions(content, start_cluster, tmp_path):
    path = tmp_path / "definitions.json"
    path.write_text(content)
    with pytest.raises(ClusterError, match=r"definitions\.json.*(not valid JSON|vhost absent not found)"):
        start_cluster(1, load_definitions=path)
