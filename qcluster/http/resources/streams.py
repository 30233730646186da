"""Streams by offset range, for readers that keep their own place. docs/spark.md describes the routes."""

from __future__ import annotations

from http import HTTPStatus
from typing import Final

from qcluster.broker.access import Rights
from qcluster.broker.broker import Broker
from qcluster.broker.catalog import QueueRecord
from qcluster.broker.queue_options import STREAM
from qcluster.http.access import Access
from qcluster.http.messages import HttpError, Request, Response, bad_request, json_response
from qcluster.http.router import Route
from qcluster.replication.group import Group
from qcluster.topology.entities import describe
from qcluster.wire.message import RECORDS_MEDIA_TYPE
from qcluster.wire.methods import QueueBind, QueueDeclare

# Copying this much holds the loop for a few milliseconds.
READ_BYTES: Final = 4 << 20
MAX_NUMBER: Final = 2**62


def list_streams(broker: Broker, request: Request) -> Response:
    vhost = _vhost(broker, request)
    if not broker.groups.has_majority():
        raise _unavailable("this member cannot reach a majority, so it may not know every stream")
    rights = _rights(broker, request)
    names = sorted(each.spec.name for each in broker.catalog.all() if each.is_stream and each.spec.vhost == vhost)
    return json_response([{"name": name} for name in names if rights.may("read", name)])


async def show(broker: Broker, request: Request) -> Response:
    time_ms = _number(request, "timestamp") if "timestamp" in request.query else None
    record, group = _stream(broker, request)
    # Only a leader knows the end. A follower's may leave out messages that were confirmed.
    if await broker.replicated.has_leader(record):
        tenure = group.access.tenure
        span = await group.reader.locate(time_ms or 0, by_time=time_ms is not None)
        if span is not None and group.access.leader and group.access.tenure == tenure:
            bounds = {"name": record.spec.name, "id": group.id, "first": span.first, "next": span.next}
            return json_response(bounds if time_ms is None else bounds | {"offset": span.start})
    raise _unavailable(f"{record.spec} has no leader: a majority of its replicas is out of reach")


async def read(broker: Broker, request: Request) -> Response:
    offset = _number(request, "offset")
    record, group = _stream(broker, request)
    span = await group.reader.read(offset, READ_BYTES)
    if span is None:
        raise _unavailable(f"no replica of {record.spec} is in reach")
    bounds = {"Id": group.id, "First": span.first, "Start": span.start, "End": span.end}
    headers = [(f"Stream-{name}", str(value)) for name, value in bounds.items()]
    return Response(HTTPStatus.OK, span.messages, (("Content-Type", RECORDS_MEDIA_TYPE), *headers))


async def tap(broker: Broker, request: Request) -> Response:
    """Make the stream unless it exists, and bind it."""
    vhost, name, body = _vhost(broker, request), request.parameters["name"], request.json()
    exchange, key, arguments = body.get("exchange"), body.get("routing_key", ""), body.get("arguments", {})
    if not (name and isinstance(exchange, str) and isinstance(key, str) and isinstance(arguments, dict)):
        raise bad_request(
            "this needs a stream's name, `exchange` and `routing_key` as text, and `arguments` as an object"
        )
    declare = QueueDeclare(name, durable=True, arguments=arguments | {"x-queue-type": STREAM})
    bind = QueueBind(name, exchange, key)
    # Everything that can refuse the binding does so before a stream is made.
    bind.encode()
    _rights(broker, request).check_read("queue", name)
    _rights(broker, request).check_change(bind)
    session = broker.open_session(request.caller.name, vhost, lambda error: None, is_client=False)
    try:
        session.check_exchange(exchange)
        if broker.catalog.named(vhost, name) is None:
            declare.encode()
            if not broker.groups.has_majority():
                raise _unavailable("this member cannot reach a majority, which a new stream needs")
            await session.declare_queue(declare)
        _stream(broker, request)
        await session.bind_queue(bind)
    finally:
        await session.close()
    return Response(HTTPStatus.NO_CONTENT)


def _vhost(broker: Broker, request: Request) -> str:
    if not broker.is_ready:
        raise _unavailable("this member is not serving clients")
    return request.parameters["vhost"]


def _rights(broker: Broker, request: Request) -> Rights:
    return broker.access.rights(request.caller.name, request.parameters["vhost"])


def _stream(broker: Broker, request: Request) -> tuple[QueueRecord, Group]:
    vhost, name = _vhost(broker, request), request.parameters["name"]
    _rights(broker, request).check_read("queue", name)
    record = broker.catalog.named(vhost, name)
    if record is None:
        # A reader takes a 404 to mean that the stream was deleted.
        if not broker.groups.has_majority():
            raise _unavailable(f"this member has no {describe('stream', vhost, name)}, and cannot reach a majority")
        raise HttpError(HTTPStatus.NOT_FOUND, "no_stream", f"no {describe('stream', vhost, name)}")
    if record.group is None or not record.is_stream:
        raise HttpError(HTTPStatus.CONFLICT, "not_a_stream", f"{record.spec} is not a stream")
    return record, record.group


def _number(request: Request, name: str) -> int:
    text = request.query.get(name, "")
    if not (text.isascii() and text.isdigit() and len(text) < 20 and int(text) <= MAX_NUMBER):
        raise bad_request(f"{name} must be a whole number from 0 to {MAX_NUMBER}")
    return int(text)


def _unavailable(reason: str) -> HttpError:
    return HttpError(HTTPStatus.SERVICE_UNAVAILABLE, "unavailable", reason)


ROUTES = (
    Route("GET", "/api/streams/{vhost}", Access.USER, list_streams),
    Route("GET", "/api/streams/{vhost}/{name}", Access.USER, show),
    Route("GET", "/api/streams/{vhost}/{name}/records", Access.USER, read),
    Route("POST", "/api/streams/{vhost}/{name}/tap", Access.USER, tap),
)
