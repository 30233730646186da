"""What the resources for users, policies and the like share."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from qcluster.broker.broker import Broker
from qcluster.http.listing import Row, listing
from qcluster.http.messages import NO_CONTENT, Request, Response, not_found, put_response
from qcluster.topology.entities import Entity

E = TypeVar("E", bound=Entity)


def require(broker: Broker, kind: type[E], *names: object) -> E:
    entity = broker.topology.get(kind, *names)
    if entity is None:
        raise not_found(f"no {kind.KIND} {' '.join(repr(name) for name in names if name and isinstance(name, str))}")
    return entity


def matching(request: Request, entities: Iterable[E]) -> list[E]:
    """Those whose fields equal the path's parameters of the same names."""
    wanted = request.parameters.items()
    kept = [entity for entity in entities if all(getattr(entity, name) == value for name, value in wanted)]
    return sorted(kept, key=lambda entity: entity.key)


def list_matching(
    broker: Broker, request: Request, entities: Iterable[E], show: Callable[[E], Row]
) -> Awaitable[Response]:
    return listing(broker.loop, request, map(show, matching(request, entities)))


async def put(broker: Broker, entity: Entity, *more: Entity) -> Response:
    is_new = entity.key not in broker.topology.state.entries
    broker.check_in_service()
    await broker.administration.put(entity, *more)
    return put_response(is_new)


async def remove(broker: Broker, *entities: Entity) -> Response:
    broker.check_in_service()
    await broker.administration.remove(*(entity.key for entity in entities))
    return NO_CONTENT
