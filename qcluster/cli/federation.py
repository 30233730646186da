"""`qcluster federation`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Final

import click

from qcluster.cli.exits import Exit, Failure
from qcluster.cli.output import Output
from qcluster.cli.remote import any_vhost_option, given, pairs, remote, vhost_option

if TYPE_CHECKING:
    from qcluster.cli.api import Api

_UPSTREAMS: Final = ("parameters", "federation-upstream")
_LINK_COLUMNS: Final = (
    "id vhost type name upstream member=node status in_flight blocked last_message=last_message_at error"
)


@click.group()
def federation() -> None:
    """Bring messages from other brokers. A policy with federation-upstream=NAME starts the links."""


@remote("federation upstreams", under=federation)
@any_vhost_option
def upstreams(api: Api, out: Output, vhost: str | None) -> None:
    """List the upstreams, without their passwords."""
    out.listing(api.get(*given(*_UPSTREAMS, vhost)), "vhost name value")


@remote(
    "federation add paris amqp://paris.example.org --set max-hops=2",
    "federation add paris - < uris.txt",
    under=federation,
)
@click.argument("name")
@click.argument("uris", nargs=-1, required=True, metavar="URI...")
@click.option("--set", "keys", multiple=True, metavar="KEY=VALUE", callback=pairs, help="Such as ack-mode=on-publish.")
@vhost_option
def add(api: Api, out: Output, name: str, uris: tuple[str, ...], keys: dict[str, Any], vhost: str) -> None:
    """Add or replace an upstream. URI - reads them from standard input, which keeps a password off the process list."""
    listed = sys.stdin.buffer.read().decode(errors="replace").split() if uris == ("-",) else list(uris)
    api.put(*_UPSTREAMS, vhost, name, body={"value": keys | {"uri": listed[0] if len(listed) == 1 else listed}})
    out.done(f"set the upstream {name}")


@remote("federation delete paris", under=federation)
@click.argument("name")
@vhost_option
def delete(api: Api, out: Output, name: str, vhost: str) -> None:
    """Delete an upstream. Its links end, and delete the queues that they made there."""
    api.delete(*_UPSTREAMS, vhost, name)
    out.done(f"deleted the upstream {name}")


@remote("federation links", under=federation)
@any_vhost_option
def links(api: Api, out: Output, vhost: str | None) -> None:
    """List the links. Exits with 6 if one is not running."""
    rows = api.get(*given("federation-links", vhost))
    out.listing(rows if out.as_json else [row | {"name": row[row["type"]]} for row in rows], _LINK_COLUMNS)
    if down := sum(row["status"] != "running" for row in rows):
        raise Failure(f"links that are not running: {down} of {len(rows)}", Exit.DEGRADED)


@remote("federation restart 5f1c0a9e7d3b2c44", under=federation)
@click.argument("link_id", metavar="ID")
def restart(api: Api, out: Output, link_id: str) -> None:
    """Make a link reconnect now."""
    link = next((row for row in api.get("federation-links") if row["id"] == link_id), None)
    if link is None:
        raise Failure(f"no link has the id {link_id}; `qcluster federation links` lists them", Exit.NOT_FOUND)
    api.delete("federation-links", "vhost", link["vhost"], link_id, link["node"], "restart")
    out.done(f"restarted the link {link_id}")
