"""The metrics of the links that run on this member."""

from __future__ import annotations

from collections.abc import Iterator

from qcluster.broker.link_board import RUNNING, SHUTDOWN, STARTING, LinkBoard
from qcluster.broker.meters import Metric


def measure(board: LinkBoard) -> Iterator[Metric]:
    states = [(home, board.local[home.id].state()) for home in board.homes() if home.id in board.local]
    for status in (STARTING, RUNNING, SHUTDOWN):
        count = sum(state.status == status for _, state in states)
        yield Metric("rabbitmq_federation_links", "Federation links on this member", count, {"status": status})
    for home, state in states:
        labels = {"id": home.id, "vhost": home.vhost, "type": home.type, "name": home.name, "upstream": home.upstream}
        for name, value, help_text in (
            ("running", state.status == RUNNING, "1 while the link is running"),
            ("blocked", state.is_blocked, "1 while this cluster takes no more from it"),
            ("in_flight", state.in_flight, "Messages that it has received and not acknowledged"),
            ("messages_total", state.forwarded, "Messages that it has brought"),
            ("last_message_timestamp_seconds", state.last_message_ms / 1000, "When it brought the last, or 0"),
        ):
            yield Metric(f"qcluster_federation_link_{name}", help_text, value, labels)
