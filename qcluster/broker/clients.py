"""How a front end describes a connection to operators, whatever its protocol. See `Session.introduce`."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from qcluster.broker.subscriptions import Subscription
from qcluster.loop.socket import Socket
from qcluster.queues.counts import Counts
from qcluster.wire.tables import Table


@attrs.frozen
class ConsumerState:
    tag: str
    subscription: Subscription
    prefetch: int
    no_ack: bool
    unacked: int


@attrs.frozen
class ChannelState:
    """A protocol without channels has one, numbered 1."""

    number: int
    counts: Counts
    consumers: list[ConsumerState]
    unacked: int = 0
    unconfirmed: int = 0
    uncommitted: int = 0
    consumer_prefetch: int = 0
    channel_prefetch: int = 0
    is_confirming: bool = False
    is_transactional: bool = False


@attrs.frozen
class Introduction:
    # As RabbitMQ names it, such as "AMQP 0-9-1".
    protocol: str
    socket: Socket
    # Called for each listing.
    channels: Callable[[], list[ChannelState]]
    # What the client said about itself. `connection_name` is the name that its user gave it.
    properties: Table = attrs.Factory(dict)
    mechanism: str = "PLAIN"
    heartbeat_s: int = 0
    frame_max: int = 0
    channel_max: int = 0
