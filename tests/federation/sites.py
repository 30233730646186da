"""A virtual host that stands in for one broker of a federation, and a TCP connection that can be cut."""

import contextlib
import socket
import threading

import pika

from tests.support.api import EVERYTHING
from tests.support.clients import drain, routes
from tests.support.ports import HOST
from tests.support.waiting import eventually

EXCHANGE = "events"


class Site:
    """It has the topic exchange `events`."""

    def __init__(self, broker, vhost, member=0):
        self.broker, self.vhost, self.member = broker, vhost, member
        self.api = broker.api(member)
        self.api.put("vhosts", vhost)
        self.api.put("permissions", vhost, "guest", **EVERYTHING)
        self.channel = self.open()
        self.channel.exchange_declare(EXCHANGE, "topic", durable=True)

    def open(self, member=None):
        channel = self.broker.connect(self.member if member is None else member, virtual_host=self.vhost).channel()
        channel.confirm_delivery()
        return channel

    def uri(self, login="guest:guest", port=None):
        return f"amqp://{login}@{HOST}:{port or self.broker.port(self.member)}/{self.vhost}"

    def queue(self, name, *keys, **arguments):
        self.channel.queue_declare(name, durable=True, arguments=arguments)
        for key in keys:
            self.channel.queue_bind(name, EXCHANGE, key)
        return name

    def set_upstream(self, name, uri, **settings):
        """Settings have underscores for hyphens."""
        value = {"uri": uri} | {key.replace("_", "-"): value for key, value in settings.items()}
        self.api.put("parameters", "federation-upstream", self.vhost, name, value=value)

    def set_policy(self, pattern=EXCHANGE, definition=None):
        definition = definition or {"federation-upstream-set": "all"}
        self.api.put("policies", self.vhost, "federate", pattern=f"^{pattern}$", definition=definition)

    def follow(self, upstream, pattern=EXCHANGE, uri=None, **settings):
        """Federate from another site, and return the link once it is running."""
        self.set_upstream(upstream.vhost, uri or upstream.uri(), **settings)
        self.set_policy(pattern)
        return self.await_link(upstream.vhost)

    def links(self):
        return self.api.get("federation-links", self.vhost)

    def await_link(self, upstream, status="running", error="", **fields):
        wanted = (fields | {"upstream": upstream, "status": status}).items()
        seen = []

        def find():
            seen[:] = self.links()
            return [link for link in seen if wanted <= link.items() and error in link.get("error", "")]

        try:
            return eventually(find)[0]
        except AssertionError:
            raise AssertionError(f"no link has {dict(wanted)} and the error {error!r}: {seen}") from None

    def publish(self, key, *bodies, exchange=EXCHANGE, **properties):
        for body in bodies:
            self.channel.basic_publish(exchange, key, body, pika.BasicProperties(**properties))

    def routes(self, key):
        return routes(self.channel, EXCHANGE, key)

    def bound_keys(self):
        return sorted(
            row["routing_key"] for row in self.api.get("exchanges", self.vhost, EXCHANGE, "bindings", "source")
        )

    def made_by_links(self, kind):
        return [row for row in self.api.get(kind, self.vhost) if row["name"].startswith("federation: ")]

    def take_until(self, queue, *last):
        """The queue's bodies, but for probes, once each of `last` is among them."""
        bodies = []
        eventually(lambda: bodies.extend(drain(self.channel, queue)) or set(last) <= set(bodies))
        return [body for body in bodies if body != b"probe"]


class Cable:
    """Passes connections on to a port."""

    def __init__(self, target):
        self.is_plugged = True
        self.is_silent = False
        self._target = target
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        while self._sockets:
            _end(self._sockets.pop())

    def unplug(self):
        self.is_plugged = False
        self.cut()

    def close(self):
        _end(self._listener)
        self._listener.close()
        self.unplug()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=[self._listener.accept()[0]], daemon=True).start()

    def _carry(self, near):
        with near, contextlib.suppress(OSError), socket.create_connection((HOST, self._target)) as far:
            self._sockets += [near, far]
            if self.is_plugged:
                back = threading.Thread(target=self._copy, args=[far, near], daemon=True)
                back.start()
                self._copy(near, far)
                back.join()

    def _copy(self, source, target):
        with contextlib.suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                if not self.is_silent:
                    target.sendall(data)
        _end(target)


def _end(end):
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
