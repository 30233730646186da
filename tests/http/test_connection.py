import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qcluster.http.access import Access
from qcluster.http.connection import IDLE_TIMEOUT_S, MAX_BODIES_ARRIVING, HttpLimits
from qcluster.http.messages import bad_request, json_response
from qcluster.http.router import Route
from qcluster.loop.pending import Pending
from qcluster.loop.socket import HIGH_WATER_BYTES
from tests.http.harness import MAX_BODY_BYTES, MAX_HEAD_BYTES, Client, request

CHUNKED = request("PUT /echo", "Transfer-Encoding: chunked")


async def slow(broker, _):
    return json_response(await broker.answer)


def new_client(limits=None):
    client = Client(
        [
            Route("PUT", "/echo", Access.ANYONE, lambda _, request: json_response(request.body.decode("latin-1"))),
            Route("GET", "/slow", Access.ANYONE, slow),
        ],
        limits=limits,
    )
    client.broker.answer = Pending(client.loop)
    return client


@pytest.fixture
def client():
    return new_client()


def test_a_request_may_arrive_byte_by_byte(client):
    for byte in request("PUT /echo", body=b"one") + CHUNKED + b"2\r\ntw\r\n1\r\no\r\n0\r\n\r\n":
        client.send(bytes([byte]))
    assert [client.reply().json, client.reply().json] == ["one", "two"]


def test_pipelined_requests_are_answered_in_order_and_one_a_turn(client):
    client.turn(client.socket.handler.received, b"".join(request("PUT /echo", body=b"%d" % i) for i in range(200)))
    assert client.reply().json == "0"
    assert client.socket.paused and not client.unread
    client.advance()
    assert [client.reply().json for _ in range(199)] == [str(i) for i in range(1, 200)]
    assert not client.socket.paused


def test_many_small_chunks_take_several_turns(client):
    client.turn(client.socket.handler.received, CHUNKED + b"1\r\nx\r\n" * 500 + b"0\r\n\r\n")
    assert client.socket.paused and not client.unread
    client.advance()
    assert client.reply().json == "x" * 500


def test_a_waiting_endpoint_holds_back_later_requests_and_does_not_time_out(client):
    client.send(request("GET /slow") + request("PUT /echo", body=b"next"))
    client.advance(2 * IDLE_TIMEOUT_S)
    assert client.socket.paused and not client.unread
    client.turn(client.broker.answer.resolve, "at last")
    client.advance()
    assert [client.reply().json, client.reply().json] == ["at last", "next"]


def test_a_waiting_endpoint_may_fail(client):
    client.send(request("GET /slow"))
    client.turn(client.broker.answer.fail, bad_request("no"))
    assert client.reply().error == (400, "bad_request")


def test_an_answer_to_a_client_that_left_is_dropped(client):
    client.send(request("GET /slow"))
    client.turn(client.socket.handler.lost, "reset", False)
    client.turn(client.broker.answer.resolve, "late")
    client.advance(IDLE_TIMEOUT_S)
    assert not client.unread
    assert client.loop.next_deadline() == math.inf


def test_a_client_that_does_not_read_gets_no_more_answers(client):
    client.socket.unsent = HIGH_WATER_BYTES
    client.send(request("PUT /echo"))
    assert client.socket.paused and not client.unread
    client.socket.unsent = 0
    client.turn(client.socket.handler.drained)
    assert client.reply().status == 200


@pytest.mark.parametrize("data", [request("PUT /echo", "Connection: close"), b"PUT /echo HTTP/1.0\r\n\r\n"])
def test_a_client_may_decline_keep_alive(client, data):
    client.send(data)
    assert client.reply().status == 200
    assert client.socket.closing


def test_a_client_that_waits_is_told_to_continue(client):
    client.send(request("PUT /echo", "Expect: 100-continue", "Content-Length: 2"))
    assert client.unread == b"HTTP/1.1 100 Continue\r\n\r\n"


def test_an_idle_connection_is_closed_in_silence(client):
    for _ in range(3):
        client.advance(IDLE_TIMEOUT_S - 1)
        assert client.ask("PUT /echo").status == 200
    client.advance(IDLE_TIMEOUT_S)
    assert client.socket.closing and not client.unread


@pytest.mark.parametrize("start", [b"PUT /", request("PUT /echo", "Content-Length: 99")])
def test_a_trickle_does_not_keep_a_request_open(client, start):
    client.send(start)
    for _ in range(4):
        client.send(b"x")
        client.advance(IDLE_TIMEOUT_S / 4)
    assert client.reply().error == (408, "timeout")
    assert client.socket.closing


REFUSED = {
    "amqp": (b"AMQP\0\0\x09\x01\r\n\r\n", (400, "bad_request")),
    "tls": (b"\x16\x03\x01\x02\0", (400, "bad_request")),
    "no host": (b"GET / HTTP/1.1\r\n\r\n", (400, "bad_request")),
    "bad chunk": (CHUNKED + b"zz\r\n", (400, "bad_request")),
    "gzip": (request("PUT /echo", "Transfer-Encoding: gzip"), (501, "bad_request")),
    "endless head": (b"GET /" + b"x" * MAX_HEAD_BYTES, (431, "too_large")),
    "long head": (request("PUT /echo", "X: " + "x" * MAX_HEAD_BYTES), (431, "too_large")),
    "long body": (request("PUT /echo", f"Content-Length: {MAX_BODY_BYTES + 1}"), (413, "too_large")),
    "long chunk": (CHUNKED + b"fffffff\r\n" + bytes(MAX_BODY_BYTES + 1), (413, "too_large")),
}


@pytest.mark.parametrize("case", REFUSED)
def test_what_is_malformed_or_too_large_gets_a_reason_and_a_close(client, case):
    data, error = REFUSED[case]
    client.send(data)
    assert client.reply().error == error
    assert client.socket.closing and not client.unread


PIECES = [
    *(f"{method} /echo HTTP/1.{minor}\r\n".encode() for method in ("PUT", "HEAD", "CONNECT") for minor in (0, 1)),
    *(b"Host: x\r\n", b"Content-Length: 2\r\n", b"Transfer-Encoding: chunked\r\n", b"Expect: 100-continue\r\n"),
    *(b"Upgrade: h2c\r\n", b"Connection: close\r\n", b"\r\n", b"0\r\n", b"ab", request("HEAD /echo"), CHUNKED),
]


@given(st.lists(st.sampled_from(PIECES) | st.binary(min_size=1, max_size=4), max_size=12))
def test_no_input_raises_or_keeps_the_connection_for_ever(pieces):
    client = new_client()
    for piece in pieces:
        if not client.socket.closing:
            client.send(piece)
    client.advance(IDLE_TIMEOUT_S)
    assert client.socket.closing


def test_large_bodies_share_a_limit_and_small_ones_always_pass():
    limits = HttpLimits(MAX_HEAD_BYTES, MAX_BODY_BYTES, 100)
    unfinished = request("PUT /echo", body=bytes(MAX_BODY_BYTES))[:-1]
    *uploads, late = [new_client(limits) for _ in range(MAX_BODIES_ARRIVING + 1)]
    for client in (*uploads, late):
        client.send(unfinished)
    assert late.reply().error == (429, "busy")
    assert new_client(limits).ask("PUT /echo", body=b"small").json == "small"
    for client in uploads:
        client.turn(client.socket.handler.lost, "gone", False)
    assert limits.arriving_bytes == 0


def test_the_longest_idle_connection_makes_way():
    limits = HttpLimits(MAX_HEAD_BYTES, MAX_BODY_BYTES, 2)
    busy, idle = new_client(limits), new_client(limits)
    busy.ask("PUT /echo")
    new_client(limits)
    assert (busy.socket.closing, idle.socket.closing) == (False, True)
