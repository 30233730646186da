"""Direct reply-to. Behind each address is a private queue that goes with its one consumer."""

from __future__ import annotations

import re

PSEUDO_QUEUE = "amq.rabbitmq.reply-to"
ADDRESS_PREFIX = PSEUDO_QUEUE + "."

_ADDRESS = re.compile(re.escape(ADDRESS_PREFIX) + r"[\w-]{22}", re.ASCII)


def is_address(name: str) -> bool:
    """Whether a member could have given out this name."""
    return _ADDRESS.fullmatch(name) is not None
