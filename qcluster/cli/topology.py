"""`qcluster declare`, `delete` and `purge`."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from qcluster.cli.exits import Exit, Failure
from qcluster.cli.output import Output
from qcluster.cli.remote import name_argument, pairs, remote, vhost_option

if TYPE_CHECKING:
    from qcluster.cli.api import Api

_arguments = click.option(
    "--argument", "-a", "arguments", metavar="KEY=VALUE", multiple=True, callback=pairs, help="May be repeated."
)
_durable = click.option("--durable/--transient", default=True, help="Whether it outlives a restart. Default: durable.")
_auto_delete = click.option("--auto-delete", is_flag=True, help="Delete it once its last user has gone.")
_if_unused = click.option("--if-unused", is_flag=True, help="Fail if it is in use.")


def _binding(function: Callable[..., None]) -> Callable[..., None]:
    for decorate in (
        vhost_option,
        _arguments,
        click.option("--to-exchange", is_flag=True, help="DESTINATION is an exchange, not a queue."),
        click.option("--key", "-k", default="", metavar="KEY", help="The routing key or pattern. Default: empty."),
        name_argument("destination", "queues"),
        name_argument("source", "exchanges"),
    ):
        function = decorate(function)
    return function


def _between(vhost: str, source: str, destination: str, to_exchange: bool) -> tuple[str, ...]:
    return "bindings", vhost, "e", source, "e" if to_exchange else "q", destination


def _conditions(**flags: bool) -> dict[str, str]:
    return {name.replace("_", "-"): "true" for name, is_set in flags.items() if is_set}


@click.group()
def declare() -> None:
    """Make a queue, exchange or binding, unless it is there already."""


@remote("declare queue orders --type quorum", "declare queue recent -a x-max-length=1000", name="queue", under=declare)
@click.argument("name")
@click.option("--type", "kind", type=click.Choice(["classic", "quorum", "stream"]), help="Default: the virtual host's.")
@_durable
@_auto_delete
@_arguments
@vhost_option
def declare_queue(api: Api, out: Output, name: str, kind: str | None, vhost: str, **body: Any) -> None:
    """Make a queue."""
    if kind is not None:
        body["arguments"]["x-queue-type"] = kind
    api.put("queues", vhost, name, body=body)
    out.done(f"declared the queue {name}")


@remote("declare exchange events --type topic", name="exchange", under=declare)
@click.argument("name")
@click.option(
    "--type", default="direct", metavar="TYPE", help="Such as direct, fanout, topic or headers. Default: direct."
)
@_durable
@_auto_delete
@click.option("--internal", is_flag=True, help="Only other exchanges may publish to it.")
@_arguments
@vhost_option
def declare_exchange(api: Api, out: Output, name: str, vhost: str, **body: Any) -> None:
    """Make an exchange."""
    api.put("exchanges", vhost, name, body=body)
    out.done(f"declared the exchange {name}")


@remote("declare binding events orders --key 'order.#'", name="binding", under=declare)
@_binding
def declare_binding(api: Api, out: Output, key: str, arguments: dict[str, Any], **ends: Any) -> None:
    """Route from the exchange SOURCE to the queue DESTINATION."""
    api.post(*_between(**ends), body={"routing_key": key, "arguments": arguments})
    out.done(f"bound {ends['destination']} to {ends['source']}")


@click.group()
def delete() -> None:
    """Delete a queue, exchange or binding, or close a connection."""


@remote("delete queue orders --if-empty", name="queue", under=delete)
@name_argument("name", "queues")
@click.option("--if-empty", is_flag=True, help="Fail if it has messages.")
@_if_unused
@vhost_option
def delete_queue(api: Api, out: Output, name: str, vhost: str, **flags: bool) -> None:
    """Delete a queue and its messages."""
    api.delete("queues", vhost, name, **_conditions(**flags))
    out.done(f"deleted the queue {name}")


@remote("delete exchange events --if-unused", name="exchange", under=delete)
@name_argument("name", "exchanges")
@_if_unused
@vhost_option
def delete_exchange(api: Api, out: Output, name: str, vhost: str, **flags: bool) -> None:
    """Delete an exchange and its bindings."""
    api.delete("exchanges", vhost, name, **_conditions(**flags))
    out.done(f"deleted the exchange {name}")


@remote("delete binding events orders --key 'order.#'", name="binding", under=delete)
@_binding
def delete_binding(api: Api, out: Output, key: str, arguments: dict[str, Any], **ends: Any) -> None:
    """Delete the binding that has just this key and these arguments."""
    path = _between(**ends)
    found = [one for one in api.get(*path) if (one["routing_key"], one["arguments"] or {}) == (key, arguments)]
    if not found:
        what = f"{ends['source']} to {ends['destination']} has the key {key!r} and those arguments"
        raise Failure(f"no binding from {what}; see `qcluster list bindings`", Exit.NOT_FOUND)
    api.delete(*path, found[0]["properties_key"])
    out.done(f"unbound {ends['destination']} from {ends['source']}")


@remote("delete connection '10.0.0.7:51234 -> 10.0.0.1:5672'", name="connection", under=delete)
@click.argument("name")
def delete_connection(api: Api, out: Output, name: str) -> None:
    """Close a client's connection, named as in `qcluster list connections`."""
    api.delete("connections", name)
    out.done(f"closed the connection {name}")


@remote("purge orders")
@name_argument("queue", "queues")
@vhost_option
def purge(api: Api, out: Output, queue: str, vhost: str) -> None:
    """Drop a queue's waiting messages."""
    api.delete("queues", vhost, queue, "contents")
    out.done(f"purged the queue {queue}")
