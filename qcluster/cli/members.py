"""The commands that show and change who is in a running cluster."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import click

from qcluster.cli.sources import URL_VARIABLE
from qcluster.runtime.logs import escape

url_option = click.option(
    "--url",
    envvar=URL_VARIABLE,
    default="http://127.0.0.1:15672",
    metavar="URL",
    help=f"A member's HTTP API, as http://[USER:PASSWORD@]HOST[:PORT]. Also {URL_VARIABLE}. "
    "Default: guest at 127.0.0.1:15672.",
)
_force = click.option("--force", is_flag=True, help="Go ahead although a majority of the roster is absent.")


def _call(url: str, method: str, action: str, body: object = None) -> Any:
    from qcluster.cli.api import Api

    return Api(url).call(method, f"/v1/federation/{action}", body)


@click.command()
@url_option
@click.option("--json", "as_json", is_flag=True, help="Print the API's answer.")
def members(url: str, as_json: bool) -> None:
    """List the members in order, leader first, and then those that failed or left."""
    answer = _call(url, "GET", "members")
    if as_json:
        click.echo(json.dumps(answer, indent=2))
        return
    rows = [("NAME", "ADDRESS", "STATUS", "")]
    for member in answer["members"]:
        status = member["status"].removeprefix("STATUS_").lower()
        rows.append((escape(member["name"]), escape(member["addr"]), status, member["tags"].get("role", "")))
    echo_table(rows)


def echo_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(len(cell) for cell in column) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip())


@click.command()
@click.argument("addresses", nargs=-1, required=True, metavar="HOST[:PORT]...")
@url_option
def join(addresses: tuple[str, ...], url: str) -> None:
    """Bring running members into one cluster with the member at --url.

    The addresses are AMQP ports. Either side may be the newcomer, or a member that has left.
    """
    _call(url, "POST", "join", {"hosts": list(addresses)})
    click.echo("joined")


@click.command()
@url_option
@_force
def leave(url: str, force: bool) -> None:
    """Take the member at --url out of its cluster for good, once it has handed its messages to the others."""
    _call(url, "POST", "leave", {"force": force})
    click.echo("left; the member holds no messages now, and can be stopped")


@click.command()
@click.argument("name")
@url_option
@_force
def forget(name: str, url: str, force: bool) -> None:
    """Stop waiting for a dead member. Messages that only it held are gone, unless it is started again."""
    _call(url, "POST", "force_leave", {"node_name": name, "force": force})
    click.echo(f"forgot {escape(name)}")


COMMANDS = (members, join, leave, forget)
