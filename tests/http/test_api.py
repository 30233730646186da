import attrs
import pytest

from qcluster.topology.entities import User
from qcluster.topology.state import Edit
from tests.http.harness import ELSEWHERE, Client, basic

READY = "GET /api/health/checks/ready-to-serve-clients"


def test_anyone_may_ask_whether_the_member_is_ready():
    client = Client(host=ELSEWHERE)
    reply = client.ask(READY)
    assert (reply.status, reply.json) == (200, {"status": "ok"})
    client.broker.is_ready = False
    reply = client.ask(READY)
    assert (reply.error, reply.json["status"]) == ((503, "not_ready"), "failed")


def test_only_a_synchronised_member_says_that_something_does_not_exist():
    client = Client()
    topology = client.broker.topology
    topology.apply(("leader", 2), Edit([attrs.evolve(topology.get(User, "zoë"), tags=("administrator",))]))
    for path in ("/api/queues/absent/q", "/api/users/absent"):
        for client.broker.is_ready, status in ((True, 404), (False, 503)):
            assert client.ask(f"GET {path}", basic("zoë:pass:word")).status == status


@pytest.mark.parametrize("host", ["127.0.0.1", "127.8.9.10", "::1"])
def test_the_list_is_open_from_loopback(host):
    client = Client(host=host)
    assert client.ask("GET /api/cluster").json == client.broker.describe_cluster()


def test_the_list_is_shown_elsewhere_to_a_user():
    assert Client(host=ELSEWHERE).ask("GET /api/cluster", basic("zoë:pass:word")).json["leader"] == "a"


@pytest.mark.parametrize(
    "header",
    [
        "X-Forwarded-For: 127.0.0.1",
        basic("zoë:wrong"),
        basic("no colon"),
        "Authorization: Basic",
        "Authorization: Basic é!",
        "Authorization: Basic /zr/",
        "Authorization: Bearer token",
    ],
)
def test_the_list_is_refused_elsewhere_to_anyone_else(header):
    reply = Client(host=ELSEWHERE).ask("GET /api/cluster", header)
    assert reply.error == (401, "not_authorized")
    assert reply.headers["www-authenticate"].startswith("Basic")
