"""Runtime parameters: those of a virtual host's components, the global ones, and the cluster's name."""

from __future__ import annotations

from collections.abc import Awaitable

from qcluster.admin import tuning
from qcluster.broker.broker import Broker
from qcluster.broker.parameters import GLOBAL, TRACE
from qcluster.http import entities
from qcluster.http.access import Access
from qcluster.http.messages import NO_CONTENT, Request, Response, json_response
from qcluster.http.router import Route
from qcluster.topology.entities import Parameter


def list_all(broker: Broker, request: Request) -> Awaitable[Response]:
    seen = [each for each in broker.topology.all(Parameter) if each.vhost and request.caller.governs(each.vhost)]
    return entities.list_matching(broker, request, seen, tuning.show_parameter)


def show(broker: Broker, request: Request) -> Response:
    return json_response(tuning.show_parameter(_parameter(broker, request)))


async def put(broker: Broker, request: Request) -> Response:
    parameter = tuning.read_parameter(request.fields().with_values(**request.parameters))
    if parameter.component == TRACE:
        await broker.tracing.declare_stream(parameter)
    return await entities.put(broker, parameter)


def delete(broker: Broker, request: Request) -> Awaitable[Response]:
    return entities.remove(broker, _parameter(broker, request))


def list_global(broker: Broker, request: Request) -> Awaitable[Response]:
    found = [each for each in broker.topology.all(Parameter) if each.component == GLOBAL]
    return entities.list_matching(broker, request, found, tuning.show_parameter)


def put_global(broker: Broker, request: Request) -> Awaitable[Response]:
    fields = request.fields().with_values(**request.parameters)
    return entities.put(broker, tuning.parameter_of(fields, GLOBAL, "", fields.name("name")))


def show_cluster_name(broker: Broker, request: Request) -> Response:
    return json_response({"name": broker.administration.cluster_name})


async def put_cluster_name(broker: Broker, request: Request) -> Response:
    await entities.put(broker, tuning.parameter_of(request.fields(), GLOBAL, "", "cluster_name", field="name"))
    return NO_CONTENT


def _parameter(broker: Broker, request: Request) -> Parameter:
    path = request.parameters
    return entities.require(broker, Parameter, path.get("component", GLOBAL), path.get("vhost", ""), path["name"])


ROUTES = (
    Route("GET", "/api/parameters", Access.POLICYMAKER, list_all),
    Route("GET", "/api/parameters/{component}", Access.POLICYMAKER, list_all),
    Route("GET", "/api/parameters/{component}/{vhost}", Access.POLICYMAKER, list_all),
    Route("GET", "/api/parameters/{component}/{vhost}/{name}", Access.POLICYMAKER, show),
    Route("PUT", "/api/parameters/{component}/{vhost}/{name}", Access.ADMINISTRATOR, put),
    Route("DELETE", "/api/parameters/{component}/{vhost}/{name}", Access.ADMINISTRATOR, delete),
    Route("GET", "/api/global-parameters", Access.ADMINISTRATOR, list_global),
    Route("GET", "/api/global-parameters/{name}", Access.ADMINISTRATOR, show),
    Route("PUT", "/api/global-parameters/{name}", Access.ADMINISTRATOR, put_global),
    Route("DELETE", "/api/global-parameters/{name}", Access.ADMINISTRATOR, delete),
    Route("GET", "/api/cluster-name", Access.MANAGEMENT, show_cluster_name),
    Route("PUT", "/api/cluster-name", Access.ADMINISTRATOR, put_cluster_name),
)
