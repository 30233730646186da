"""`qcluster members`, `join`, `leave` and `forget`, and the routes behind them, on real members."""

import json
import subprocess
import sys

import pika
import pytest
import requests

from tests.support.clients import Consumer, counts, drain, numbered, publish, receive
from tests.support.member import child_environment
from tests.support.ports import HOST, Port
from tests.support.waiting import PATIENCE_S, eventually

pytestmark = pytest.mark.qcluster_only


def run(*arguments, **variables):
    command = [sys.executable, "-P", "-m", "qcluster", *arguments]
    return subprocess.run(
        command, env=child_environment(**variables), capture_output=True, text=True, timeout=60, check=False
    )


def ask(member, *arguments):
    return run(*arguments, "--url", f"{HOST}:{member.http_port}")


def done(member, *arguments):
    result = ask(member, *arguments)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def refusal(result, status=1):
    assert result.returncode == status
    assert len(result.stderr.splitlines()) == 1
    return result.stderr


def post(member, action, body, auth=("guest", "guest"), **headers):
    with requests.Session() as http:
        http.trust_env = False
        url = f"http://{HOST}:{member.http_port}/v1/federation/{action}"
        return http.post(url, json=body, auth=auth, headers=headers, timeout=PATIENCE_S)


def statuses(member):
    return {each["name"]: each["status"] for each in member.get("/v1/federation/members").json()["members"]}


def address(member):
    return f"{HOST}:{member.port}"


def test_members_lists_the_leader_first_and_the_failed_last(start_cluster):
    cluster = start_cluster(3)
    a, b, c = cluster.members
    a.kill()
    cluster.await_list(b, c)
    assert [line.split() for line in done(c, "members").splitlines()] == [
        ["NAME", "ADDRESS", "STATUS"],
        ["b", address(b), "alive", "leader"],
        ["c", address(c), "alive"],
        ["a", address(a), "failed"],
    ]
    listed = json.loads(done(c, "members", "--json"))["members"]
    assert listed[1] == {"name": "c", "addr": address(c), "tags": {"fed_addr": address(c)}, "status": "STATUS_ALIVE"}


@pytest.mark.parametrize("leaver", [0, 2], ids=["leader", "follower"])
def test_a_member_that_leaves_hands_over_every_message_in_order(start_cluster, leaver):
    cluster = start_cluster(3)
    channel = cluster.channel(leaver)
    channel.queue_declare("shared", durable=True)
    channel.queue_declare("transient")
    channel.queue_declare("homed", durable=True, arguments={"x-max-length": 300})
    for queue in ("shared", "transient", "homed"):
        publish(channel, queue, numbered(150), delivery_mode=2)
        publish(channel, queue, numbered(150, 150))
    unacked = Consumer(channel, "shared", prefetch=5, ack=False)
    receive(5, unacked)

    done(cluster[leaver], "leave")
    assert statuses(cluster[1])[cluster[leaver].name] == "STATUS_LEFT"
    assert cluster[leaver].get("/api/health/checks/ready-to-serve-clients").status_code == 503
    with pytest.raises(pika.exceptions.AMQPConnectionError, match="has left its cluster"):
        cluster.connect(leaver)
    cluster[leaver].kill()

    survivor = cluster.channel(1)
    for queue in ("shared", "transient", "homed"):
        assert drain(survivor, queue) == numbered(300)
    assert cluster[1].status()["absent"] == []
    survivor.queue_delete("shared", if_empty=True)


def test_a_leave_does_not_wait_for_ever_on_a_consumer_that_holds_its_messages(start_cluster):
    cluster = start_cluster(2)
    channel = cluster.channel(1)
    channel.queue_declare("q", durable=True)
    publish(channel, "q", numbered(3), delivery_mode=2)
    holding = Consumer(cluster.channel(0), "q", prefetch=3, ack=False)
    receive(3, holding)
    done(cluster[1], "leave")
    holding.channel.close()
    again = Consumer(cluster.channel(0), "q")
    receive(3, again)
    assert (again.bodies, again.redelivered) == (numbered(3), [True] * 3)


@pytest.mark.parametrize("asked", ["the cluster", "itself"])
def test_a_member_that_left_comes_back_when_it_is_joined(start_cluster, asked):
    cluster = start_cluster(2)
    a, b = cluster.members
    done(b, "leave")
    cluster.channel(0).queue_declare("meanwhile", durable=True)
    done(*((a, "join", address(b)) if asked == "the cluster" else (b, "join", address(a))))
    cluster.await_list(a, b)
    eventually(lambda: statuses(b), {"a": "STATUS_ALIVE", "b": "STATUS_ALIVE"})
    publish(cluster.channel(1), "meanwhile", [b"kept here"])
    a.kill()
    assert counts(cluster.channel(1), "meanwhile") == (1, 0)


@pytest.mark.parametrize("asked", [0, 2], ids=["a member", "the newcomer"])
def test_a_running_lone_member_can_be_joined_from_either_side(start_cluster, asked):
    cluster = start_cluster(2)
    cluster.channel(0).queue_declare("q")
    cluster.add()
    done(cluster[asked], "join", address(cluster[1 if asked else 2]))
    cluster.await_list(*cluster.members)
    assert counts(cluster.channel(2), "q") == (0, 0)


def test_a_join_that_cannot_work_says_why(start_cluster):
    cluster = start_cluster(2, join_timeout_s=1)
    stranger = cluster.add()
    cluster.channel(2).queue_declare("its-own", durable=True)
    assert "different clusters" in refusal(ask(cluster[0], "join", address(stranger)))
    closed = Port()
    assert "refused" in refusal(ask(cluster[0], "join", f"{HOST}:{closed.number}"))
    closed.release()
    assert "bad address 'a:b:c'" in refusal(ask(cluster[0], "join", "a:b:c"))
    assert cluster[0].members() == ["a", "b"]


def test_only_a_dead_member_is_forgotten_and_only_by_a_majority_unless_forced(start_cluster):
    cluster = start_cluster(3)
    a, b, c = cluster.members
    assert "'c' is running" in refusal(ask(a, "forget", "c"))
    assert "no member 'z'" in refusal(ask(a, "forget", "z"), 5)
    c.kill()
    cluster.await_list(a, b)
    done(b, "forget", "c")
    assert (statuses(a)["c"], a.status()["absent"]) == ("STATUS_LEFT", [])
    b.kill()
    cluster.await_list(a)
    assert "majority" in refusal(ask(a, "forget", "b"))
    assert "no other member" in refusal(ask(a, "leave"))
    done(a, "forget", "b", "--force")
    assert a.status()["absent"] == []
    c.start()
    cluster.await_members(a, c)
    assert statuses(a) == {"a": "STATUS_ALIVE", "b": "STATUS_LEFT", "c": "STATUS_ALIVE"}


def test_the_routes_need_a_login_and_a_sound_body(cluster):
    member = cluster[1]
    for action in ("join", "leave", "force_leave"):
        assert post(member, action, {}, auth=None).status_code == 401
        assert post(member, action, {}, auth=("guest", "wrong")).status_code == 401
        assert post(member, action, {}, Origin="http://elsewhere.invalid").status_code == 403
    for action, body, field in [
        ("join", {}, "hosts"),
        ("join", {"hosts": "a"}, "hosts"),
        ("join", {"hosts": [7]}, "hosts"),
        ("leave", {"force": "yes"}, "force"),
        ("force_leave", {"node_name": ["a"]}, "node_name"),
    ]:
        reply = post(member, action, body)
        assert (reply.status_code, field in reply.json()["reason"]) == (400, True)
    assert post(member, "force_leave", {"node_name": "n" * 300}).status_code == 404
    assert set(statuses(member).values()) == {"STATUS_ALIVE"}


def test_a_wrong_url_or_login_is_one_line_without_the_password(cluster):
    member = cluster[0]
    assert "wrong user or password" in refusal(run("members", url=f"http://guest:x@{HOST}:{member.http_port}"), 4)
    assert "not a member's HTTP port" in refusal(run("members", "--url", address(member)), 3)
    closed = Port()
    assert "cannot reach" in refusal(run("members", "--url", f"{HOST}:{closed.number}"), 3)
    closed.release()
    malformed = run("members", "--url", "http://guest:hunter2@host:port")
    assert (malformed.returncode, "hunter2" in malformed.stderr) == (2, False)
