"""An HTTP client and an edge in one, with no I/O."""

import base64
import json
from functools import partial
from random import Random

import attrs
import h11

from qcluster.broker.logins import REFUSAL_S, Logins
from qcluster.config import MemberConfig
from qcluster.http import api
from qcluster.http.connection import HttpConnection, HttpLimits
from qcluster.http.router import Router
from qcluster.loop.loop import Loop
from qcluster.topology.entities import User
from qcluster.topology.passwords import SHA256, hash_password
from qcluster.topology.state import Edit
from qcluster.topology.topology import Topology

# An address set aside for documentation. It is only ever a label here.
ELSEWHERE = "192.0.2.7"
MAX_HEAD_BYTES = 16 << 10
MAX_BODY_BYTES = 1 << 20


class StubBroker:
    is_ready = True

    def describe_cluster(self):
        return {"epoch": 7, "leader": "a", "members": [{"name": "a"}]}

    def __init__(self, loop):
        self.topology = Topology()
        self.topology.apply(
            ("leader", 1), Edit([User("zoë", hash_password("pass:word", SHA256, bytes(4)), SHA256, ())])
        )
        self.config = MemberConfig(name="a", identity="", address=None, secret=b"")
        self.logins = Logins(loop, self.config, self.topology)


def basic(credentials):
    return "Authorization: Basic " + base64.b64encode(credentials.encode()).decode()


def request(line, *headers, body=b""):
    length = [f"Content-Length: {len(body)}"] if body else []
    return "\r\n".join([f"{line} HTTP/1.1", "Host: here", *headers, *length, "", ""]).encode() + body


@attrs.frozen
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        assert self.headers["content-type"] == "application/json"
        return json.loads(self.body)

    @property
    def error(self):
        assert self.json["reason"]
        return self.status, self.json["error"]


class Client:
    """Talks to the real API, or to `routes`."""

    def __init__(self, routes=None, host="127.0.0.1", limits=None):
        self.loop = Loop(Random(0), 0.0, 0)
        self.broker = StubBroker(self.loop)
        self.socket = self.loop.new_socket(host, 1234)
        self.unread = b""
        self.limits = limits or HttpLimits(MAX_HEAD_BYTES, MAX_BODY_BYTES, 100)
        if routes is None:
            api.acceptor(self.loop, self.broker)(self.socket)
        else:
            self.socket.handler = HttpConnection(
                self.loop, self.socket, self.limits, partial(Router(routes).answer, self.broker)
            )

    def turn(self, function, *args):
        function(*args)
        self.loop.finish_turn()
        self.unread += self.socket.take_output()

    def advance(self, seconds=0.0):
        self.loop.now += seconds
        while self.loop.next_deadline() <= self.loop.now:
            self.turn(self.loop.run_timers)

    def send(self, data):
        assert not self.socket.paused and not self.socket.closing
        self.turn(self.socket.handler.received, data)
        self.advance()

    def reply(self, method="GET"):
        parser = h11.Connection(h11.CLIENT)
        parser.send(h11.Request(method=method, target="/", headers=[("Host", "here")]))
        parser.receive_data(self.unread)
        head, body = parser.next_event(), b""
        while isinstance(event := parser.next_event(), h11.Data):
            body += event.data
        assert isinstance(event, h11.EndOfMessage)
        self.unread = parser.trailing_data[0]
        return Reply(head.status_code, {name.decode(): value.decode() for name, value in head.headers}, body)

    def ask(self, line, *headers, body=b""):
        self.send(request(line, *headers, body=body))
        if not self.unread:
            self.advance(REFUSAL_S)
        return self.reply(line.split()[0])
