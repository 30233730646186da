"""Publishing and getting single messages, for people and probes."""

from __future__ import annotations

from qcluster.admin.content import read_payload, read_properties, show_message
from qcluster.admin.fields import Fields
from qcluster.broker.broker import Broker
from qcluster.broker.census import Fetched
from qcluster.broker.posting import post
from qcluster.broker.session import Session
from qcluster.http.access import Access
from qcluster.http.messages import Request, Response, json_response
from qcluster.http.router import Route
from qcluster.http.sessions import Acting, exchange_in_path
from qcluster.loop.pending import sleep
from qcluster.queues.settlement import ACKED, REJECTED, REQUEUED, RETURNED

# A look is not a delivery: it must not use up a quorum queue's delivery limit.
OUTCOMES = {
    "ack_requeue_true": RETURNED,
    "reject_requeue_true": REQUEUED,
    "ack_requeue_false": ACKED,
    "reject_requeue_false": REJECTED,
}
# One reply ends with the message that reaches either.
MAX_MESSAGES = 1000
MAX_BYTES = 16 << 20
# What a content header's frame has besides the properties.
HEADER_FRAME_BYTES = 20


async def publish(broker: Broker, request: Request) -> Response:
    async with Acting(broker, request) as session:
        fields = Fields(request.large_json())
        key, properties, body = fields.short_text("routing_key"), read_properties(fields), read_payload(fields)
        if len(properties) + HEADER_FRAME_BYTES > broker.config.frame_max:
            raise fields.refuse("properties", f"must fit a frame of {broker.config.frame_max} bytes (frame-max)")
        if len(body) > broker.config.max_message_bytes:
            raise fields.refuse("payload", f"is larger than the {broker.config.max_message_bytes} bytes allowed")
        is_routed = await post(broker.loop, session, exchange_in_path(request), key, properties, body)
    return json_response({"routed": is_routed})


async def get(broker: Broker, request: Request) -> Response:
    fields = request.fields()
    count = min(fields.integer("count", lowest=1), MAX_MESSAGES)
    outcome = OUTCOMES[fields.choice("ackmode", OUTCOMES)]
    may_be_text = fields.choice("encoding", ("auto", "base64"), "auto") == "auto"
    limit_bytes = fields.integer("truncate", 2**62, lowest=0)
    taken: list[Fetched] = []
    rows, size, final = [], 0, RETURNED
    async with Acting(broker, request) as session:
        try:
            while (
                len(taken) < count and size < MAX_BYTES and (fetched := await session.get(request.parameters["name"]))
            ):
                taken.append(fetched)
                size += fetched.message.size()
                rows.append(
                    show_message(fetched.message, may_be_text, limit_bytes) | {"message_count": fetched.remaining}
                )
                await sleep(broker.loop, 0)
            response, final = json_response(rows), outcome
        finally:
            for each in taken:
                _settle(session, each, final)
        await session.propagate()
    return response


def _settle(session: Session, fetched: Fetched, outcome: int) -> None:
    message, tap = fetched.message, fetched.inbox.queue.tap
    if outcome != RETURNED:
        for counts in (session.counts, fetched.queue_counts):
            counts.delivered(True, outcome == ACKED, message.redelivered)
        if tap is not None:
            tap.settled(tap.delivered(message, "HTTP API", False), outcome)
    fetched.inbox.settle(message.seq, outcome)


ROUTES = (
    Route("POST", "/api/exchanges/{vhost}/{name}/publish", Access.MANAGEMENT, publish),
    Route("POST", "/api/queues/{vhost}/{name}/get", Access.MANAGEMENT, get),
)
