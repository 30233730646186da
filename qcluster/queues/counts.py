"""How many messages have passed a queue, an exchange, a channel or a virtual host on this member, and how fast.

Time is cut into periods. The first count in a period notes the totals before it, so rates need no timer, and what is
idle costs nothing.
"""

from __future__ import annotations

from typing import Final, final

from qcluster.loop.loop import Loop

# A rate covers the period so far and the one before.
PERIOD_S: Final = 2.5
# The order of `Counts.totals`. All but `routed` and `publish_out` have these names in RabbitMQ's message_stats.
NAMES: Final = (
    "publish",
    "routed",
    "publish_out",
    "confirm",
    "drop_unroutable",
    "return_unroutable",
    "deliver",
    "deliver_no_ack",
    "get",
    "get_no_ack",
    "get_empty",
    "redeliver",
    "ack",
)
ZEROS: Final[list[int]] = [0] * len(NAMES)


@final
class Counts:
    def __init__(self, loop: Loop, whole: Counts | None = None) -> None:
        """`whole` counts everything that this does."""
        self.is_used = False
        self._loop = loop
        self._whole = whole
        self._period_end = 0.0
        self._before_this_period = ZEROS
        self._before_last_period = ZEROS
        self._publish = 0
        self._routed = 0
        self._publish_out = 0
        self._confirm = 0
        self._drop_unroutable = 0
        self._return_unroutable = 0
        self._deliver = 0
        self._deliver_no_ack = 0
        self._get = 0
        self._get_no_ack = 0
        self._get_empty = 0
        self._redeliver = 0
        self._ack = 0

    def published(self, queues: int = 1, is_mandatory: bool = False) -> None:
        if self._loop.now >= self._period_end:
            self._start_period()
        self._publish += 1
        if queues:
            self._routed += 1
            self._publish_out += queues
        elif is_mandatory:
            self._return_unroutable += 1
        else:
            self._drop_unroutable += 1
        if self._whole is not None:
            self._whole.published(queues, is_mandatory)

    def confirmed(self, count: int) -> None:
        if self._loop.now >= self._period_end:
            self._start_period()
        self._confirm += count
        if self._whole is not None:
            self._whole.confirmed(count)

    def delivered(self, is_get: bool, no_ack: bool, is_repeat: bool) -> None:
        if self._loop.now >= self._period_end:
            self._start_period()
        if is_get and no_ack:
            self._get_no_ack += 1
        elif is_get:
            self._get += 1
        elif no_ack:
            self._deliver_no_ack += 1
        else:
            self._deliver += 1
        if is_repeat:
            self._redeliver += 1
        if self._whole is not None:
            self._whole.delivered(is_get, no_ack, is_repeat)

    def found_empty(self) -> None:
        if self._loop.now >= self._period_end:
            self._start_period()
        self._get_empty += 1
        if self._whole is not None:
            self._whole.found_empty()

    def acked(self, count: int) -> None:
        if self._loop.now >= self._period_end:
            self._start_period()
        self._ack += count
        if self._whole is not None:
            self._whole.acked(count)

    def totals(self) -> list[int]:
        return [
            self._publish,
            self._routed,
            self._publish_out,
            self._confirm,
            self._drop_unroutable,
            self._return_unroutable,
            self._deliver,
            self._deliver_no_ack,
            self._get,
            self._get_no_ack,
            self._get_empty,
            self._redeliver,
            self._ack,
        ]

    def rates(self) -> list[float]:
        """A second, in the order of `totals`. Empty if they are all 0."""
        since_end_s = self._loop.now - self._period_end
        if not self.is_used or since_end_s >= PERIOD_S:
            return []
        before = self._before_last_period if since_end_s < 0 else self._before_this_period
        span_s = since_end_s + (2 * PERIOD_S if since_end_s < 0 else PERIOD_S)
        return [(total - before[at]) / span_s for at, total in enumerate(self.totals())]

    def _start_period(self) -> None:
        now = self._loop.now
        totals = self.totals()
        self._before_last_period = self._before_this_period if now < self._period_end + PERIOD_S else totals
        self._before_this_period = totals
        self._period_end = now - now % PERIOD_S + PERIOD_S
        self.is_used = True
