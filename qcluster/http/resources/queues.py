"""Queues, with their figures from every member."""

from __future__ import annotations

from functools import partial

from qcluster.admin import depths
from qcluster.admin.fields import Fields
from qcluster.admin.resources import read_queue
from qcluster.broker import refusals
from qcluster.broker.broker import Broker
from qcluster.broker.catalog import QueueRecord
from qcluster.http.access import Access
from qcluster.http.listing import lazy_listing, select_columns
from qcluster.http.messages import NO_CONTENT, Request, Response, json_response, put_response
from qcluster.http.router import Route
from qcluster.http.sessions import Acting, vhosts_in_scope
from qcluster.loop.pending import sleep
from qcluster.wire.methods import QueueDelete


async def list_all(broker: Broker, request: Request) -> Response:
    records = queues_in_scope(broker, request)
    await sleep(broker.loop, 0)
    reports = await _reports(broker, vhost=request.parameters.get("vhost"))
    return await lazy_listing(broker.loop, request, records, _name, partial(depths.show, broker, reports))


async def show(broker: Broker, request: Request) -> Response:
    record = require_queue(broker, request)
    row = depths.show(broker, await _reports(broker, id=record.id), record)
    if row["consumers"]:
        user = None if request.caller.is_monitor else request.caller.name
        row["consumer_details"] = (await broker.survey.ask_all("consumers", queue=record.id, user=user)).rows
    return json_response(select_columns(request, {"consumer_details": []} | row))


async def put(broker: Broker, request: Request) -> Response:
    async with Acting(broker, request) as session:
        declare = read_queue(request.fields().with_values(**request.parameters))
        is_new = broker.catalog.named(session.vhost, declare.queue) is None
        await session.declare_queue(declare)
    return put_response(is_new)


async def delete(broker: Broker, request: Request) -> Response:
    query = Fields(dict(request.query))
    conditions = {"if_unused": query.boolean("if-unused", False), "if_empty": query.boolean("if-empty", False)}
    async with Acting(broker, request) as session:
        await session.delete_queue(QueueDelete(require_queue(broker, request).spec.name, **conditions))
    return NO_CONTENT


async def purge(broker: Broker, request: Request) -> Response:
    async with Acting(broker, request) as session:
        await session.purge_queue(request.parameters["name"])
    return NO_CONTENT


def require_queue(broker: Broker, request: Request, parameter: str = "name") -> QueueRecord:
    vhost, name = request.parameters["vhost"], request.parameters[parameter]
    record = broker.catalog.named(vhost, name)
    if record is None:
        raise refusals.not_found("queue", vhost, name)
    return record


def queues_in_scope(broker: Broker, request: Request) -> list[QueueRecord]:
    by_vhost: dict[str, list[QueueRecord]] = {vhost: [] for vhost in vhosts_in_scope(broker, request)}
    for record in broker.catalog.all():
        if record.spec.vhost in by_vhost and depths.is_listed(record):
            by_vhost[record.spec.vhost].append(record)
    return [record for records in by_vhost.values() for record in sorted(records, key=_name)]


async def _reports(broker: Broker, **query: object) -> dict[str, dict[str, str]]:
    reports = {}
    for member, rows in sorted((await broker.survey.ask_all("queues", **query)).by_member.items()):
        reports[member] = depths.index(rows)
        await sleep(broker.loop, 0)
    return reports


def _name(record: QueueRecord) -> str:
    return record.spec.name


ROUTES = (
    Route("GET", "/api/queues", Access.MANAGEMENT, list_all),
    Route("GET", "/api/queues/{vhost}", Access.MANAGEMENT, list_all),
    Route("GET", "/api/queues/{vhost}/{name}", Access.MANAGEMENT, show),
    Route("PUT", "/api/queues/{vhost}/{name}", Access.MANAGEMENT, put),
    Route("DELETE", "/api/queues/{vhost}/{name}", Access.MANAGEMENT, delete),
    Route("DELETE", "/api/queues/{vhost}/{name}/contents", Access.MANAGEMENT, purge),
)
