"""AMQP 0-8 and 0-9 clients, and Connection.Redirect, which only they can follow."""

import struct
from typing import NamedTuple

import pytest
from pika.spec import Access, Basic, Channel, Connection

from tests.support.clients import get, publish
from tests.support.ports import HOST
from tests.support.waiting import eventually
from tests.support.wire import FRAME_MAX, METHOD, PROTOCOL_HEADER, frame, ids


class Dialect(NamedTuple):
    """What differs between the versions. The last three are ids of Connection methods."""

    header: bytes
    version: tuple[int, int]
    channel_open_ok: bytes
    redirect: int | None
    close: int
    close_ok: int


V0_8 = Dialect(b"AMQP\x01\x01\x08\x00", (8, 0), b"", 50, 60, 61)
V0_9 = Dialect(b"AMQP\x01\x01\x00\x09", (0, 9), bytes(4), 42, 50, 51)
V0_9_1 = Dialect(PROTOCOL_HEADER, (0, 9), bytes(4), None, 50, 51)

CONNECTION = Connection.INDEX
# RabbitMQ 4 no longer speaks 0-8.
older = pytest.mark.parametrize(
    "dialect", [pytest.param(V0_8, id="0-8", marks=pytest.mark.qcluster_only), pytest.param(V0_9, id="0-9")]
)


def next_method(wire):
    """The ids and the undecoded fields, since pika knows only the numbering of 0-9-1."""
    payload = wire.next_frame().payload
    return struct.unpack_from(">HH", payload), payload[4:]


def short_strings(fields):
    strings = []
    while fields:
        end = 1 + fields[0]
        strings.append(fields[1:end].decode())
        fields = fields[end:]
    return strings


def open_connection(wire, dialect, insist, virtual_host="/"):
    """Shake hands, and return the answer to Connection.Open."""
    wire.write(dialect.header)
    start = wire.expect(Connection.Start, channel=0)
    assert (start.version_major, start.version_minor) == dialect.version
    wire.send(Connection.StartOk({}, "PLAIN", "\0guest\0guest"), channel=0)
    wire.expect(Connection.Tune, channel=0)
    wire.send(Connection.TuneOk(2047, FRAME_MAX, 0), Connection.Open(virtual_host, insist=insist), channel=0)
    return next_method(wire)


def close_connection(wire, dialect):
    wire.write(frame(METHOD, struct.pack(">HHHBHH", CONNECTION, dialect.close, 200, 0, 0, 0), channel=0))
    assert next_method(wire) == ((CONNECTION, dialect.close_ok), b"")


def address(member):
    return f"{HOST}:{member.port}"


def redirection(cluster, member, dialect, insist=False):
    """Where the member sends a new client, if anywhere. The client leaves again, so the load stays as it was."""
    wire = cluster.dial(member)
    method, fields = open_connection(wire, dialect, insist)
    if method == ids(Connection.OpenOk):
        close_connection(wire, dialect)
        host = None
    else:
        assert method == (CONNECTION, dialect.redirect)
        host, known_hosts = short_strings(fields)
        assert sorted(known_hosts.split(",")) == sorted(map(address, cluster.members))
    wire.drop()
    return host


def add_load(cluster, member, connections):
    for _ in range(connections):
        cluster.wire(member)


@pytest.fixture
def old(cluster, dialect):
    """A client of the third member in that dialect, with channel 1 open."""
    wire = cluster.dial(2)
    assert open_connection(wire, dialect, insist=True)[0] == ids(Connection.OpenOk)
    wire.send(Channel.Open())
    assert next_method(wire) == (ids(Channel.OpenOk), dialect.channel_open_ok)
    return wire


@older
def test_an_old_client_exchanges_messages_with_a_current_one(old, publisher, new_queue):
    requests, replies = new_queue(), new_queue()
    ticket = old.call(Access.Request("/data")).ticket
    old.call(Basic.Consume(ticket, requests, no_ack=True))
    publish(publisher, requests, [b"ping"], headers={"n": 1})
    request = old.delivery()
    assert (request.body, request.properties.headers) == (b"ping", {"n": 1})
    old.publish("", replies, b"pong", ticket=ticket)
    assert get(publisher, replies).body == b"pong"


@older
def test_close_is_answered_in_the_clients_numbering(old, dialect):
    close_connection(old, dialect)


@older
def test_a_connection_error_comes_in_the_clients_numbering(old, dialect):
    old.send(Basic.Qos(), channel=5)
    method, fields = next_method(old)
    assert (method, fields[:2]) == ((CONNECTION, dialect.close), (504).to_bytes(2))
    old.write(frame(METHOD, struct.pack(">HH", CONNECTION, dialect.close_ok), channel=0))
    assert old.hangs_up()


@older
def test_a_refused_open_comes_in_the_clients_numbering(cluster, dialect, name):
    method, fields = open_connection(cluster.dial(2), dialect, insist=True, virtual_host=name)
    assert (method, fields[:2]) == ((CONNECTION, dialect.close), (530).to_bytes(2))


@pytest.mark.parametrize("dialect", [V0_9], ids=["0-9"])
def test_in_0_9_recover_has_no_reply(old, publisher, queue):
    publish(publisher, queue, [b"m"])
    old.call(Basic.Consume(queue=queue))
    old.delivery()
    old.send(Basic.RecoverAsync(requeue=True))
    assert old.delivery().method.redelivered
    old.round_trip()


@pytest.mark.qcluster_only
@older
def test_open_ok_lists_the_members_as_known_hosts(cluster, dialect):
    _, fields = open_connection(cluster.dial(1), dialect, insist=True)
    (known_hosts,) = short_strings(fields)
    assert sorted(known_hosts.split(",")) == sorted(map(address, cluster.members))


@pytest.mark.qcluster_only
def test_a_busy_member_redirects_to_the_least_loaded_those_who_can_follow_and_do_not_insist(start_cluster):
    cluster = start_cluster(3)
    add_load(cluster, 0, 9)
    add_load(cluster, 1, 5)
    for member in (0, 1):
        eventually(lambda member=member: redirection(cluster, member, V0_9), address(cluster[2]))
    assert redirection(cluster, 0, V0_8) == address(cluster[2])
    assert redirection(cluster, 2, V0_9) is None
    assert redirection(cluster, 0, V0_8, insist=True) is None
    assert redirection(cluster, 0, V0_9, insist=True) is None
    assert redirection(cluster, 0, V0_9_1) is None


@pytest.mark.qcluster_only
def test_a_small_lead_or_a_dead_member_is_no_reason_to_redirect(start_cluster):
    cluster = start_cluster(2)
    add_load(cluster, 0, 5)
    eventually(lambda: redirection(cluster, 0, V0_9), address(cluster[1]))
    add_load(cluster, 1, 3)
    eventually(lambda: redirection(cluster, 0, V0_9) is None)
    add_load(cluster, 0, 5)
    cluster[1].kill()
    cluster.await_list(cluster[0])
    assert redirection(cluster, 0, V0_9) is None
