"""From the protocol header to Connection.Close."""

import pika.data
import pytest
from pika.spec import Basic, Channel, Connection, Queue

from tests.support.clients import queue_exists
from tests.support.waiting import eventually
from tests.support.wire import HEARTBEAT, PROTOCOL_HEADER, Frame, HungUp, connection_error, frame, method_frame


def plain(user, password):
    return "PLAIN", f"\0{user}\0{password}"


def amqplain(user, password):
    pieces = []
    pika.data.encode_table(pieces, {"LOGIN": user, "PASSWORD": password})
    return "AMQPLAIN", b"".join(pieces)[4:]


def start_ok(mechanism, response, failure_close=True):
    return Connection.StartOk({"capabilities": {"authentication_failure_close": failure_close}}, mechanism, response)


def test_start_offers_the_mechanisms_and_capabilities_that_clients_look_for(cluster):
    start = cluster.dial(0).greet()
    assert (start.version_major, start.version_minor) == (0, 9)
    assert {b"PLAIN", b"AMQPLAIN"} <= set(start.mechanisms.split())
    assert b"EXTERNAL" not in start.mechanisms.split()
    assert b"en_US" in start.locales.split()
    offered = {name for name, value in start.server_properties["capabilities"].items() if value is True}
    assert offered >= {
        "authentication_failure_close",
        "basic.nack",
        "consumer_cancel_notify",
        "exchange_exchange_bindings",
        "per_consumer_qos",
        "publisher_confirms",
    }


@pytest.mark.qcluster_only
def test_the_product_is_qcluster(cluster):
    assert cluster.dial(0).greet().server_properties["product"] == "qcluster"


@pytest.mark.parametrize("mechanism", [plain, amqplain])
def test_guest_logs_in(cluster, mechanism):
    wire = cluster.dial(1)
    wire.greet()
    wire.send(start_ok(*mechanism("guest", "guest")), channel=0)
    assert isinstance(wire.next_method()[1], Connection.Tune)


@pytest.mark.parametrize("mechanism", [plain, amqplain])
@pytest.mark.parametrize(("user", "password"), [("guest", "wrong"), ("guest", ""), ("nobody", "guest")])
def test_a_bad_login_is_refused_with_403(cluster, mechanism, user, password):
    wire = cluster.dial(1)
    wire.greet()
    assert wire.refusal_of(start_ok(*mechanism(user, password)), channel=0) == connection_error(403)


def test_a_client_that_did_not_ask_to_hear_of_a_bad_login_is_just_dropped(cluster):
    wire = cluster.dial(1)
    wire.greet()
    wire.send(start_ok(*plain("guest", "wrong"), failure_close=False), channel=0)
    assert wire.hangs_up()


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(start_ok("MADE-UP", "\0guest\0guest"), id="unknown mechanism"),
        pytest.param(start_ok("PLAIN", "guest"), id="malformed PLAIN"),
        pytest.param(start_ok("AMQPLAIN", b"\x05LOGINS\0\0\0\x05guest"), id="AMQPLAIN without a password"),
        pytest.param(Connection.Open("/"), id="no login at all"),
    ],
)
def test_start_must_be_answered_with_a_well_formed_login(cluster, answer):
    wire = cluster.dial(1)
    wire.greet()
    wire.send(answer, channel=0)
    assert wire.is_turned_away()


def test_an_unknown_virtual_host_is_refused_with_530(cluster):
    wire = cluster.dial(1)
    wire.tune()
    assert wire.refusal_of(Connection.Open("nowhere"), channel=0) == connection_error(530, Connection.Open)
    assert "nowhere" in wire.reason


def test_no_channel_opens_before_the_connection(cluster):
    wire = cluster.dial(1)
    wire.tune()
    wire.send(Channel.Open())
    assert wire.is_turned_away()


def test_an_unknown_protocol_version_is_answered_with_the_supported_one(cluster):
    wire = cluster.dial(0)
    wire.write(b"AMQP\x00\x00\x09\x02")
    assert wire.read(8) == PROTOCOL_HEADER
    assert wire.hangs_up()


def test_another_protocol_is_answered_with_an_amqp_header(cluster):
    wire = cluster.dial(0)
    wire.write(b"GET / HT")
    assert wire.read(8).startswith(b"AMQP")
    assert wire.hangs_up()


def test_a_handshake_may_arrive_byte_by_byte(cluster):
    wire = cluster.dial(0)
    steps = [
        (PROTOCOL_HEADER, Connection.Start),
        (method_frame(start_ok(*plain("guest", "guest")), 0), Connection.Tune),
        (method_frame(Connection.TuneOk(10, 8192, 0), 0) + method_frame(Connection.Open("/"), 0), Connection.OpenOk),
    ]
    for data, reply in steps:
        for byte in data:
            wire.write(bytes([byte]))
        assert isinstance(wire.next_method()[1], reply)


def test_tune_proposes_the_limits_that_rabbitmq_does(cluster):
    tune = cluster.dial(0).log_in()
    assert (tune.channel_max, tune.frame_max, tune.heartbeat) == (2047, 131072, 60)


@pytest.mark.parametrize(("channel_max", "frame_max"), [(2048, 131072), (2047, 131073), (2047, 1024)])
def test_tuning_outside_the_limits_ends_the_connection(cluster, channel_max, frame_max):
    wire = cluster.dial(0)
    wire.log_in()
    wire.send(Connection.TuneOk(channel_max, frame_max, 0), Connection.Open("/"), channel=0)
    assert wire.is_turned_away()


def test_an_idle_connection_is_sent_heartbeats(cluster):
    wire = cluster.wire(1, heartbeat=1)
    assert wire.next_frame(heartbeats=True) == Frame(HEARTBEAT, 0, b"")


def test_a_silent_client_is_dropped_while_one_that_sends_heartbeats_stays(cluster, publisher):
    beating = cluster.wire(1, heartbeat=1)
    without_heartbeats = cluster.wire(1, heartbeat=0)
    silent = cluster.wire(1, heartbeat=1)
    private = silent.call(Queue.Declare(exclusive=True)).queue

    def beat_and_look():
        beating.write(frame(HEARTBEAT, b"", channel=0))
        return queue_exists(publisher, private)

    eventually(beat_and_look, False)
    assert silent.is_turned_away()
    beating.round_trip()
    assert not without_heartbeats.has_input()
    without_heartbeats.round_trip()


def test_close_is_answered_with_close_ok(wire):
    assert isinstance(wire.call(Connection.Close(200, "goodbye", 0, 0), channel=0), Connection.CloseOk)


def test_after_its_own_close_the_broker_ignores_all_but_close_ok_and_then_hangs_up(wire):
    assert wire.refusal_of(Basic.QosOk()).closes == "connection"
    wire.write(method_frame(Basic.Qos()), method_frame(Connection.CloseOk(), 0))
    with pytest.raises(HungUp):
        wire.next_frame()
