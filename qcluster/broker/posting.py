"""Publishes one message for a caller that has no channel, under the rules that a channel's publishes meet."""

from __future__ import annotations

from qcluster.broker import envelope
from qcluster.broker.session import Session
from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending, within
from qcluster.queues.receipts import AwaitedReceipt
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.properties import PropertyScan, read_shortstr

CONFIRM_TIMEOUT_S = 10.0


async def post(loop: Loop, session: Session, exchange: str, routing_key: str, properties: bytes, body: bytes) -> bool:
    """Returns whether any queue was bound for it, once they all have it safe."""
    scan = PropertyScan()
    scan.scan(properties)
    ttl_ms = envelope.parse_expiration(read_shortstr(properties, scan.expiration_at)) if scan.expiration_at else NO_TTL
    if scan.user_id_at:
        session.check_user_id(read_shortstr(properties, scan.user_id_at))
    message = Message(b"", properties, body, scan.persistent, scan.priority, ttl_ms)
    keys = [routing_key]
    if scan.has_routing_headers:
        message.properties, notes = envelope.take_extra_keys(properties)
        message.notes = notes.encode()
        keys += notes.cc + notes.bcc
    session.check_publish(exchange, keys)
    if session.gate.alarm:
        raise AmqpError(Reply.CONNECTION_FORCED, f"this member takes no messages now: {session.gate.alarm}")
    route = session.routes.find(session.vhost, exchange, keys, envelope.read_headers(message.properties))
    message.address = route.address
    session.counts.published(route.queue_count, True)
    outcome: Pending[bool] = Pending(loop)
    receipt = AwaitedReceipt(outcome)
    route.send(message, receipt, session.routes.number_channel())
    receipt.release(True)
    if not await within(loop, CONFIRM_TIMEOUT_S, outcome):
        raise AmqpError(
            Reply.CONNECTION_FORCED, f"the message is not safe after {CONFIRM_TIMEOUT_S:g} s, but may still arrive"
        )
    if not outcome.result():
        raise AmqpError(Reply.PRECONDITION_FAILED, "a queue refused the message: it is full, or its member has gone")
    return not route.is_empty()
