"""`qcluster vhosts` and `qcluster limits`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from qcluster.cli.output import Output
from qcluster.cli.remote import given, name_argument, remote

if TYPE_CHECKING:
    from qcluster.cli.api import Api

_scope = click.argument("scope", type=click.Choice(["vhost", "user"]))
_limit = click.argument("limit", type=click.Choice(["max-connections", "max-queues", "max-channels"]))


@click.group()
def vhosts() -> None:
    """Add and delete virtual hosts."""


@remote("vhosts list", name="list", under=vhosts)
def list_vhosts(api: Api, out: Output) -> None:
    """List the virtual hosts."""
    out.listing(api.get("vhosts"), "name queue_type=default_queue_type tags description")


@remote("vhosts add shop --default-queue-type quorum", under=vhosts)
@click.argument("name")
@click.option("--description", metavar="TEXT", help="What it is for.")
@click.option("--tag", "tags", metavar="TAG", multiple=True, help="May be repeated.")
@click.option("--default-queue-type", type=click.Choice(["classic", "quorum", "stream"]), help="Default: classic.")
def add(api: Api, out: Output, name: str, tags: tuple[str, ...], **details: str | None) -> None:
    """Add a virtual host, in which you get every permission, or change the details of one."""
    api.put("vhosts", name, body=details | {"tags": ",".join(tags) or None})
    out.done(f"set up the virtual host {name}")


@remote("vhosts delete shop", name="delete", under=vhosts)
@name_argument("name", "vhosts")
def delete_vhost(api: Api, out: Output, name: str) -> None:
    """Delete a virtual host and everything in it."""
    api.delete("vhosts", name)
    out.done(f"deleted the virtual host {name}")


@click.group()
def limits() -> None:
    """Limit what a virtual host or a user may open."""


@remote("limits list", "limits list user", name="list", under=limits)
@click.argument("scope", type=click.Choice(["vhost", "user"]), required=False)
def list_limits(api: Api, out: Output, scope: str | None) -> None:
    """List the limits."""
    rows = [
        {"scope": kind, "name": row[kind], "limit": limit, "value": value}
        for kind in given(scope) or ("vhost", "user")
        for row in api.get(f"{kind}-limits")
        for limit, value in row["value"].items()
    ]
    out.listing(rows, "scope name limit value")


@remote("limits set vhost shop max-queues 500", "limits set user app max-connections 20", name="set", under=limits)
@_scope
@click.argument("name")
@_limit
@click.argument("value", type=click.IntRange(min=0))
def set_limit(api: Api, out: Output, scope: str, name: str, limit: str, value: int) -> None:
    """Set a limit. max-queues is for virtual hosts, and max-channels for users."""
    api.put(f"{scope}-limits", name, limit, body={"value": value})
    out.done(f"set {limit} of {name} to {value}")


@remote("limits delete vhost shop max-queues", name="delete", under=limits)
@_scope
@click.argument("name")
@_limit
def delete_limit(api: Api, out: Output, scope: str, name: str, limit: str) -> None:
    """Lift a limit."""
    api.delete(f"{scope}-limits", name, limit)
    out.done(f"lifted {limit} of {name}")
