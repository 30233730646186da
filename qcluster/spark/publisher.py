"""Publishes until every message is confirmed, by whichever member will take it."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Final

from librt.strings import BytesWriter

from qcluster.spark.api import Api
from qcluster.spark.channel import CHANNEL, Channel
from qcluster.spark.endpoints import Endpoint, Failover, Target, Unavailable
from qcluster.spark.errors import PipelineError
from qcluster.wire.frames import METHOD, write_content, write_frame
from qcluster.wire.methods import BasicAck, BasicNack, BasicReturn

# The encoded Basic.Publish, the encoded properties, and the body.
Outgoing = tuple[bytes, bytes, bytes]

# So much is sent before the confirms are awaited. It bounds what a failover repeats, and what the member may have
# to return while nothing reads here.
WINDOW_BYTES: Final = 256 << 10


class Publisher:
    def __init__(self, target: Target, first: int = 0) -> None:
        self._target = _with_advertised_addresses(target)
        self._failover = Failover(self._target, first)
        self._channel: Channel | None = None

    def publish(self, messages: list[Outgoing]) -> None:
        window: list[Outgoing] = []
        size = 0
        for index, message in enumerate(messages, 1):
            window.append(message)
            size += len(message[0]) + len(message[1]) + len(message[2])
            if size >= WINDOW_BYTES or index == len(messages):
                self._failover.run(partial(self._attempt, window))
                size = 0

    def close(self) -> None:
        if self._channel is not None:
            self._channel.close()

    def _attempt(self, window: list[Outgoing], endpoint: Endpoint) -> None:
        """Leaves in `window` what is not confirmed."""
        channel, self._channel = self._channel or _open_channel(endpoint, self._target), None
        unconfirmed = dict(enumerate(window, channel.published + 1))
        try:
            _send(channel, window)
            _await_confirms(channel, unconfirmed)
        except BaseException:
            channel.drop()
            raise
        finally:
            window[:] = unconfirmed.values()
        self._channel = channel


def _send(channel: Channel, messages: list[Outgoing]) -> None:
    out = BytesWriter()
    for method, properties, body in messages:
        write_frame(out, METHOD, CHANNEL, method)
        write_content(out, CHANNEL, properties, body, channel.frame_max)
    channel.published += len(messages)
    channel.send(out.getvalue())


def _await_confirms(channel: Channel, unconfirmed: dict[int, Outgoing]) -> None:
    unanswered = set(unconfirmed)
    floor = min(unanswered)
    while unanswered:
        method = channel.receive()
        if isinstance(method, BasicReturn):
            where = f"exchange '{method.exchange}' with routing key '{method.routing_key}'"
            raise PipelineError(f"a row is unroutable: no queue is bound to {where}")
        if isinstance(method, BasicAck | BasicNack):
            last = method.delivery_tag
            tags = unanswered.intersection(range(floor if method.multiple else last, last + 1))
            unanswered -= tags
            floor = last if method.multiple else floor
            if isinstance(method, BasicAck):
                for tag in tags:
                    del unconfirmed[tag]
    if unconfirmed:
        raise Unavailable(f"it refused {len(unconfirmed)} messages, as a queue is full or out of reach")


def _with_advertised_addresses(target: Target) -> Target:
    """Replaces HTTP addresses by the AMQP ones of all members, where those will do."""
    if not target.endpoints[0].is_http:
        return target
    with closing(Api(target)) as api:
        asked, cluster = api.failover.run(lambda each: (each, api.cluster(each)))
    # A login that was meant for TLS is never sent without it.
    if any(each.is_secure for each in target.endpoints) and not cluster["tls_links"]:
        return target
    scheme = "amqps" if cluster["tls_links"] else "amqp"
    addresses = [member["address"].rpartition(":") for member in cluster["members"]]
    found = tuple(replace(asked, scheme=scheme, host=host.strip("[]"), port=int(port)) for host, _, port in addresses)
    return replace(target, endpoints=found)


def _open_channel(endpoint: Endpoint, target: Target) -> Channel:
    if endpoint.is_http:
        with closing(Api(target)) as api:
            port = api.cluster(endpoint)["tls_port"]
        if port is None:
            raise Unavailable("it has no TLS port for AMQP; give it a --tls-cert, or put AMQP addresses in uri")
        endpoint = replace(endpoint, scheme="amqps", port=port)
    return Channel(endpoint, target)
