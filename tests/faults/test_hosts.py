"""Members on separate hosts, with no proxy between them."""

import os
from contextlib import ExitStack

import pika
import pytest

from qcluster.testing.lists import wait_for_one_list
from tests.faults.harness import DETECTION_S, check_service
from tests.faults.hosts import Host, Switch, why_no_namespaces
from tests.support.clients import Consumer, numbered, publish, receive
from tests.support.member import Member
from tests.support.waiting import PATIENCE_S


class Remote:
    """A member whose methods all run on its host."""

    def __init__(self, host, name, home):
        self.host = host
        settings = {"secret": "hosts", "host": "0.0.0.0", "advertise": host.address, "detection_s": DETECTION_S}
        self._member = host.call(Member, name, home, settings)

    def __getattr__(self, name):
        value = getattr(self._member, name)
        return (lambda *arguments: self.host.call(value, *arguments)) if callable(value) else value


@pytest.fixture
def members(request, tmp_path):
    if reason := why_no_namespaces():
        (pytest.fail if os.environ.get("REQUIRE_NAMESPACES") else pytest.skip)(reason)
    with ExitStack() as stack:
        switch, members = Switch(stack), []
        for number, name in enumerate("abc", 1):
            members.append(Remote(Host(stack, switch, number), name, tmp_path))
            stack.callback(members[-1].close)
        yield members
        for member in members:
            request.node.add_report_section("teardown", f"log of {member.name}", member.log())
        assert [problem for member in members for problem in member.problems()] == []


def agreed(*members):
    return "".join(wait_for_one_list(members, PATIENCE_S))


def test_members_on_three_hosts_serve_as_one_and_survive_a_partition_and_a_kill(members, clients):
    a, b, c = members
    for member in members:
        member.launch([] if member is a else [f"{a.host.address}:{a.port}"])
        member.wait_ready()
    assert agreed(a, b, c) == "abc"
    assert [entry["address"] for entry in c.status()["members"]] == [f"{m.host.address}:{m.port}" for m in members]
    channels = [member.host.call(clients.channel, member) for member in members]
    check_service(channels, "before")
    with pytest.raises(pika.exceptions.ProbableAuthenticationError):
        b.host.call(pika.BlockingConnection, pika.ConnectionParameters(a.host.address, a.port))
    channels[0].queue_declare("work", durable=True)
    consumer = Consumer(channels[2], "work")

    a.host.unplug()
    assert (agreed(a), agreed(b, c)) == ("a", "bc")
    check_service(channels[1:], "during")
    publish(channels[0], "work", numbered(3))
    a.host.plug()
    assert agreed(a, b, c) == "bca"
    receive(3, consumer)
    assert consumer.bodies == numbered(3)

    b.kill()
    assert agreed(a, c) == "ca"
    b.start()
    assert agreed(a, b, c) == "cab"
    check_service([channels[0], b.host.call(clients.channel, b)], "after")
