"""Setting up dead-lettering, and reading its headers."""

from tests.support.wire import Delivery

DEAD_LETTER_EXCHANGE, DEAD_LETTER_KEY = "x-dead-letter-exchange", "x-dead-letter-routing-key"


def dead_letter_to(queue: str) -> dict[str, str]:
    return {DEAD_LETTER_EXCHANGE: "", DEAD_LETTER_KEY: queue}


def deaths(delivery: Delivery) -> list[tuple[str, str, int]]:
    """The queue, reason and count of each x-death entry."""
    return [(entry["queue"], entry["reason"], entry["count"]) for entry in delivery.properties.headers["x-death"]]
