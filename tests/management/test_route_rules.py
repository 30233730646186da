"""Walks every route as a stranger and as each kind of user. The rules are those that docs/api.md states."""

import re
from pathlib import Path

import pytest
import requests

from qcluster.http.api import ROUTES
from tests.support.api import EVERYTHING
from tests.support.cluster import Cluster

pytestmark = pytest.mark.qcluster_only

ROW = re.compile(r"^\| ([A-Z, ]+) \| (`.*?`) \| ([a-z ]+) \|", re.MULTILINE)
DOCUMENT = (Path(__file__).resolve().parents[2] / "docs" / "api.md").read_text()
TAGS = ("", "management", "monitoring", "policymaker", "administrator")
MET_BY = {
    "nothing": set(TAGS),
    "login": set(TAGS),
    "management": set(TAGS) - {""},
    "monitoring": {"monitoring", "administrator"},
    "policymaker": {"policymaker", "administrator"},
    "administrator": {"administrator"},
}
# A browser at a name that only points here. To the broker it is as good as any stranger.
FROM_AFAR = {"Host": "rebound.example", "User-Agent": "Mozilla/5.0"}
HOSTILE_BODIES = [b"[]", b'{"a": "\\ud800"}', b"\xff\xfe{", b"[" * 5000]
FIELDS = [
    *("name", "value", "users", "hosts", "tags", "password", "password_hash", "pattern", "definition", "priority"),
    *("configure", "write", "read", "exchange", "type", "durable", "arguments", "routing_key", "properties", "payload"),
    *("payload_encoding", "count", "ackmode", "encoding", "queues", "metadata", "default_queue_type", "node_name"),
]


def shape(path):
    return re.sub(r"\{\w+\}", "{}", path)


STATED = {
    (method, shape(path)): rule
    for methods, paths, rule in ROW.findall(DOCUMENT)
    for method in methods.split(", ")
    for path in re.findall(r"`(.*?)`", paths)
}


@pytest.fixture(scope="module")
def member(tmp_path_factory):
    """Alone, so that a request to leave is refused."""
    cluster = Cluster(tmp_path_factory.mktemp("rules"))
    try:
        cluster.start(1)
        api = cluster.api(0)
        api.put("vhosts", "closed")
        for tag in TAGS:
            api.add_user(f"user-{tag}", tags=tag)
        yield cluster
        assert not cluster.faults()
    finally:
        cluster.close()


@pytest.fixture(params=ROUTES, ids=lambda route: f"{route.method} {route.path}")
def call(request, member):
    route, api = request.param, member.api(0)
    api.put("vhosts", "open")
    for tag in TAGS:
        api.put("permissions", "open", f"user-{tag}", **EVERYTHING)

    def call(login, vhost="open", **options):
        path = re.sub(r"\{\w+\}", "absent", route.path.replace("{vhost}", vhost))
        login = (f"user-{login}", "secret") if isinstance(login, str) else login
        with requests.Session() as http:
            http.trust_env = False
            return http.request(route.method, api.url + path, auth=login, timeout=20, **options)

    call.route = route
    call.rule = STATED.get((route.method, shape(route.path)))
    assert call.rule, "docs/api.md states no rule for this route"
    return call


def test_the_manual_names_no_route_that_does_not_exist():
    assert STATED.keys() <= {(route.method, shape(route.path)) for route in ROUTES}


def test_a_route_admits_exactly_those_that_its_rule_names(call):
    need = call.rule.removesuffix(" or loopback")
    assert (call(None, headers=FROM_AFAR).status_code == 401) == (need != "nothing")
    assert (call(None).status_code == 401) == (call.rule == need != "nothing")
    if need == "nothing":
        return
    assert call("administrator", headers=FROM_AFAR | {"Origin": "http://elsewhere.example"}).status_code == 403
    for tag in TAGS:
        if "{vhost}" in call.route.path and tag in MET_BY[need] - {"administrator", "monitoring"}:
            assert call(tag, "closed", headers=FROM_AFAR).status_code == 403, tag
        if "{vhost}" in call.route.path and tag == "monitoring" and call.route.method != "GET":
            assert call(tag, "closed", headers=FROM_AFAR).status_code in (400, 403, 404)
        status = call(tag, headers=FROM_AFAR).status_code
        assert status != 401 and status < 500 and (status != 403) == (tag in MET_BY[need]), tag


def test_no_input_makes_a_route_fail(call):
    wrong_values = (None, True, -1, 2**70, 0.5, "", "x" * 300, "(", [[]], {"a": {"b": 2**70}})
    if call.route.method == "GET":
        names = ("page", "page_size", "name", "sort", "sort_reverse", "columns", "offset", "count")
        attempts = [{"params": dict.fromkeys(names, str(value)) | {"use_regex": "true"}} for value in wrong_values]
    else:
        attempts = [{"data": body} for body in HOSTILE_BODIES]
        attempts += [{"json": dict.fromkeys(FIELDS, value)} for value in wrong_values]
    for options in attempts:
        reply = call("administrator", **options)
        assert reply.status_code < 500, options
        assert reply.ok or reply.json()["reason"]
