"""A federated queue's link, which takes from the upstream only what consumers here have room for.

Its prefetch upstream, the *window*, is that room. It acknowledges, which opens the window again, only while the
room is still there. Otherwise it cancels first, and consumes anew once there is room.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NoReturn

from qcluster.broker import refusals
from qcluster.broker.broker import Broker
from qcluster.broker.upstreams import MAX_PREFETCH, Plan
from qcluster.federation.connection import Connection
from qcluster.federation.forwarder import Forwarder
from qcluster.wire import methods

# Acknowledgements here change the room without a word to the link, so it looks: often at first, then seldom.
FIRST_LOOK_S = 0.001
LAST_LOOK_S = 0.25
# The upstream's own consumers come first.
PRIORITY = -1


async def pull(
    broker: Broker, connection: Connection, forwarder: Forwarder, plan: Plan, on_running: Callable[[], None]
) -> NoReturn:
    home = plan.home
    look = methods.QueueDeclare(home.source, passive=True)
    await connection.call(look, methods.QueueDeclareOk)
    record = broker.catalog.shared(home.vhost, home.name)
    if record is None:
        raise refusals.not_found("queue", home.vhost, home.name)
    consume = methods.BasicConsume(home.source, plan.consumer_tag, arguments={"x-priority": PRIORITY})
    forwarder.on_idle = connection.nudge
    watchers = broker.subscriptions.watchers
    watchers.setdefault(record, []).append(connection.nudge)
    on_running()
    try:
        window, delay_s = 0, FIRST_LOOK_S
        while not record.is_deleted:
            was_busy, arrived = forwarder.unanswered() > 0, forwarder.answered()
            room = min(await broker.demand.measure(record), plan.prefetch or MAX_PREFETCH)
            if was_busy or forwarder.unanswered() or forwarder.answered() != arrived:
                # The measure may have missed what was not in the queue yet. Its answer ends this wait.
                await connection.wait(LAST_LOOK_S)
                continue
            if window and not window <= room < 2 * window:
                await connection.cancel(plan.consumer_tag)
                window, delay_s = 0, FIRST_LOOK_S
                continue
            if room and not window:
                window = room
                await connection.consume(consume, window)
            else:
                forwarder.release_acks()
            delay_s = FIRST_LOOK_S if await connection.wait(delay_s) else min(2 * delay_s, LAST_LOOK_S)
        raise refusals.not_found("queue", home.vhost, home.name)
    finally:
        watchers[record].remove(connection.nudge)
        if not watchers[record]:
            del watchers[record]
