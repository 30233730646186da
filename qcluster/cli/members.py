"""The commands that show and change who is in a running cluster."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from qcluster.cli.output import Output, echo_table
from qcluster.cli.remote import remote

if TYPE_CHECKING:
    from qcluster.cli.api import Api

_force = click.option("--force", is_flag=True, help="Go ahead although a majority of the roster is absent.")


@remote("members")
def members(api: Api, out: Output) -> None:
    """List the members in order, leader first, and then those that failed or left."""
    answer = api.call("GET", "/v1/federation/members")
    if out.as_json:
        out.data(answer)
        return
    rows = [
        (one["name"], one["addr"], one["status"].removeprefix("STATUS_").lower(), one["tags"].get("role", ""))
        for one in answer["members"]
    ]
    echo_table(("NAME", "ADDRESS", "STATUS", ""), rows)


@remote("join 10.0.0.4 10.0.0.5:5673")
@click.argument("addresses", nargs=-1, required=True, metavar="HOST[:PORT]...")
def join(api: Api, out: Output, addresses: tuple[str, ...]) -> None:
    """Bring running members into one cluster with the member at --url.

    The addresses are AMQP ports, or TLS ports if links use TLS. Either side may be the newcomer, or a member that has
    left.
    """
    api.call("POST", "/v1/federation/join", {"hosts": list(addresses)})
    out.done("joined")


@remote("leave --url 10.0.0.5")
@_force
def leave(api: Api, out: Output, force: bool) -> None:
    """Take the member at --url out of its cluster for good, once it has handed its messages to the others."""
    api.call("POST", "/v1/federation/leave", {"force": force})
    out.done("left; the member holds no messages now, and can be stopped")


@remote("forget m3")
@click.argument("name")
@_force
def forget(api: Api, out: Output, name: str, force: bool) -> None:
    """Stop waiting for a dead member. Messages that only it held are gone, unless it is started again."""
    api.call("POST", "/v1/federation/force_leave", {"node_name": name, "force": force})
    out.done(f"forgot {name}")
