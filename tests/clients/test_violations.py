"""Malformed frames and protocol violations end that connection, as on RabbitMQ, and disturb no one else."""

import struct

import pytest
from pika.spec import Basic, Channel, Connection, Queue

from tests.support.clients import Consumer, get, publish, receive
from tests.support.wire import (
    BODY,
    FRAME_MAX,
    HEADER,
    HEARTBEAT,
    METHOD,
    connection_error,
    frame,
    header_frame,
    method_frame,
)

FRAME_ERROR = 501
SYNTAX_ERROR = 502
COMMAND_INVALID = 503
CHANNEL_ERROR = 504
UNEXPECTED_FRAME = 505
NOT_IMPLEMENTED = 540


def payload(method):
    return method_frame(method)[7:-1]


def declare_with_table(table):
    return frame(METHOD, payload(Queue.Declare(queue="q", passive=True))[:-4] + len(table).to_bytes(4) + table)


PUBLISH = method_frame(Basic.Publish(routing_key="nowhere"))
QOS = method_frame(Basic.Qos())
CLOSE = Channel.Close(200, "", 0, 0)

# What is sent with channel 1 open, the reply code, and the method that the Close blames.
VIOLATIONS = {
    "bad end marker": (QOS[:-1] + b"\0", FRAME_ERROR, None),
    "unknown frame type": (frame(9, b"x"), FRAME_ERROR, None),
    "frame over frame_max": (PUBLISH + struct.pack(">BHI", BODY, 1, FRAME_MAX + 1) + b"x", FRAME_ERROR, None),
    "frame of 2 GiB": (struct.pack(">BHI", METHOD, 1, 1 << 31), FRAME_ERROR, None),
    "empty method frame": (frame(METHOD, b""), FRAME_ERROR, None),
    "heartbeat with a payload": (frame(HEARTBEAT, b"x", 0), FRAME_ERROR, None),
    "short content header": (PUBLISH + frame(HEADER, b"\0\x3c"), FRAME_ERROR, None),
    "truncated declare": (frame(METHOD, payload(Queue.Declare(queue="q"))[:-4]), FRAME_ERROR, Queue.Declare),
    "truncated publish": (frame(METHOD, PUBLISH[7:-3]), FRAME_ERROR, Basic.Publish),
    "truncated ack": (frame(METHOD, payload(Basic.Ack(1))[:-2]), FRAME_ERROR, Basic.Ack),
    "bytes after the last field": (frame(METHOD, payload(Basic.Qos()) + b"x"), FRAME_ERROR, Basic.Qos),
    "connection method on a channel": (method_frame(Connection.Open("/")), COMMAND_INVALID, Connection.Open),
    "method that only brokers send": (method_frame(Basic.QosOk()), COMMAND_INVALID, Basic.QosOk),
    "close-ok without a close": (method_frame(Channel.CloseOk()), COMMAND_INVALID, Channel.CloseOk),
    "second connection open": (method_frame(Connection.Open("/"), 0), CHANNEL_ERROR, Connection.Open),
    "second tune-ok": (method_frame(Connection.TuneOk(1, 8192, 0), 0), CHANNEL_ERROR, Connection.TuneOk),
    "second channel open": (method_frame(Channel.Open()), CHANNEL_ERROR, Channel.Open),
    "opening channel 0": (method_frame(Channel.Open(), 0), CHANNEL_ERROR, Channel.Open),
    "channel method on channel 0": (method_frame(Basic.Qos(), 0), CHANNEL_ERROR, Basic.Qos),
    "method on an unopened channel": (method_frame(Basic.Qos(), 5), CHANNEL_ERROR, Basic.Qos),
    "closing an unopened channel": (method_frame(CLOSE, 5), CHANNEL_ERROR, Channel.Close),
    "heartbeat on a channel": (frame(HEARTBEAT, b""), UNEXPECTED_FRAME, None),
    "header on channel 0": (header_frame(1, channel=0), UNEXPECTED_FRAME, None),
    "body on an unopened channel": (frame(BODY, b"x", 5), UNEXPECTED_FRAME, None),
    "header without a publish": (header_frame(1), UNEXPECTED_FRAME, None),
    "body without a publish": (frame(BODY, b"x"), UNEXPECTED_FRAME, None),
    "body after a whole message": (PUBLISH + header_frame(0) + frame(BODY, b"x"), UNEXPECTED_FRAME, None),
    "method instead of a header": (PUBLISH + QOS, UNEXPECTED_FRAME, Basic.Publish),
    "body instead of a header": (PUBLISH + frame(BODY, b"x"), UNEXPECTED_FRAME, Basic.Publish),
    "header of another class": (PUBLISH + header_frame(0, class_id=50), UNEXPECTED_FRAME, Basic.Publish),
    "method instead of a body": (PUBLISH + header_frame(1) + QOS, UNEXPECTED_FRAME, Basic.Publish),
    "header instead of a body": (PUBLISH + header_frame(1) + header_frame(1), UNEXPECTED_FRAME, Basic.Publish),
    "body longer than announced": (
        PUBLISH + header_frame(1) + frame(BODY, b"xx") + QOS,
        UNEXPECTED_FRAME,
        Basic.Publish,
    ),
}

# On these RabbitMQ hangs up or reports an internal error, so it sets no code to follow.
UNDECODABLE = {
    "unknown class": frame(METHOD, struct.pack(">HH", 999, 10)),
    "unknown method": frame(METHOD, struct.pack(">HH", 60, 999)),
    "unknown field type": declare_with_table(b"\x01a?"),
    "field longer than its table": declare_with_table(b"\x01aS\0\0\0\x09"),
    "truncated properties": PUBLISH + header_frame(0, b"\x80\0\x09ab"),
    "bytes after the last property": PUBLISH + header_frame(0, b"\0\0ab"),
    "unknown field type in headers": PUBLISH + header_frame(0, b"\x20\0\0\0\0\x03\x01a?"),
}


@pytest.fixture
def check_bystander(reader, publisher, queue):
    """A consumer on the offender's member; calling this checks that it is still served."""
    consumer = Consumer(reader, queue)

    def check():
        publish(publisher, queue, [b"still here"])
        receive(1, consumer)

    return check


@pytest.mark.parametrize("case", VIOLATIONS)
def test_a_violation_closes_only_that_connection_with_rabbitmqs_code(wire, check_bystander, case):
    data, code, cause = VIOLATIONS[case]
    wire.write(data)
    assert wire.refusal() == connection_error(code, cause)
    check_bystander()


@pytest.mark.parametrize("case", UNDECODABLE)
def test_what_cannot_be_decoded_ends_only_that_connection(wire, check_bystander, case):
    wire.write(UNDECODABLE[case])
    assert wire.is_turned_away()
    check_bystander()


@pytest.mark.qcluster_only
@pytest.mark.parametrize("case", UNDECODABLE)
def test_what_cannot_be_decoded_is_blamed_on_the_client(wire, case):
    wire.write(UNDECODABLE[case])
    refusal = wire.refusal()
    assert refusal.closes == "connection"
    assert refusal.code in (FRAME_ERROR, SYNTAX_ERROR, COMMAND_INVALID, NOT_IMPLEMENTED)


def test_a_queue_name_that_is_not_utf_8_is_a_frame_error(wire):
    assert wire.refusal_of(Queue.Declare(queue=b"\xff\xfe", exclusive=True))[:2] == ("connection", FRAME_ERROR)


def test_the_deliveries_of_an_offender_go_back_to_the_queue(wire, publisher, declarer, queue):
    publish(publisher, queue, [b"held"])
    wire.call(Basic.Consume(queue=queue))
    wire.delivery()
    wire.write(frame(BODY, b"x"))
    assert wire.refusal() == connection_error(UNEXPECTED_FRAME)
    wire.send(Connection.CloseOk(), channel=0)
    assert get(declarer, queue).body == b"held"


def test_a_client_that_stops_in_the_middle_of_a_frame_holds_up_no_one(wire, check_bystander):
    wire.write(QOS[:9])
    check_bystander()
    wire.write(QOS[9:])
    wire.expect(Basic.QosOk)
