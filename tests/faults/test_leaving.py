"""A member leaves for good, and is started again."""

import subprocess
import sys

import pytest
from pika.exceptions import AMQPConnectionError

from qcluster.testing.member import child_environment
from tests.faults.harness import check_service, outlast
from tests.support.clients import counts, drain, numbered, publish
from tests.support.waiting import PATIENCE_S, eventually


def leave_with_messages(member, clients):
    channel = clients.channel(member)
    channel.queue_declare("work", durable=True)
    publish(channel, "work", numbered(3), delivery_mode=2)
    command = [sys.executable, "-P", "-m", "qcluster", "leave", "--url", member.http_url]
    subprocess.run(command, env=child_environment(), timeout=2 * PATIENCE_S, check=True)


def test_a_member_that_left_stays_out_after_a_restart(start, clients):
    cluster = start(2)
    m1, m2 = cluster.members
    leave_with_messages(m2, clients)
    cluster.stop(m2)
    before = len(m2.log())

    cluster.start(m2, wait=False)

    eventually(lambda: "has left its cluster" in m2.log()[before:])
    survivor = clients.channel(m1)
    # By now a member that meant to would have joined a list or founded one.
    outlast(survivor, periods=2)
    assert not m2.is_ready()
    with pytest.raises(AMQPConnectionError, match="has left its cluster"):
        clients.connect(m2)
    assert cluster.wait_for_list(m1) == [m1]
    assert m1.status()["absent"] == []
    assert drain(survivor, "work") == numbered(3)


def test_with_rejoin_after_leave_it_returns_to_the_roster_without_the_messages_that_it_handed_over(start, clients):
    cluster = start(2, rejoin_after_leave=True)
    m1, m2 = cluster.members
    leave_with_messages(m2, clients)
    assert cluster.wait_for_list(m1) == [m1]

    cluster.restart(m2)

    assert cluster.wait_for_list() == [m1, m2]
    channels = [clients.channel(member) for member in cluster.members]
    check_service(channels, "together")
    assert counts(channels[1], "work") == (3, 0)
    cluster.kill(m2)
    eventually(lambda: m1.status()["absent"], ["m2"])
    assert drain(channels[0], "work") == numbered(3)
