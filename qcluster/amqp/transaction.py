"""What a channel in tx mode has asked for since its last commit."""

from __future__ import annotations

from typing import final

from qcluster.amqp.deliveries import Delivery
from qcluster.broker.routes import Route
from qcluster.wire.message import Message


@final
class Transaction:
    def __init__(self) -> None:
        # Each with whether it is mandatory. They were routed when they were published.
        self.publishes: list[tuple[Route, Message, bool]] = []
        self.size = 0
        self.settlements: list[tuple[list[Delivery], int]] = []
