"""`qcluster policies` and `qcluster parameters`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any, Final

import click

from qcluster.cli.output import Output
from qcluster.cli.remote import any_vhost_option, given, name_argument, pairs, parse_value, remote, vhost_option
from qcluster.runtime.files import decode_text

if TYPE_CHECKING:
    from qcluster.cli.api import Api

GLOBAL: Final = "global"

_operator = click.option(
    "--operator",
    "kind",
    is_flag=True,
    callback=lambda _, __, is_set: "operator-policies" if is_set else "policies",
    help="Operator policies instead.",
)


@click.group()
def policies() -> None:
    """Apply settings to queues and exchanges by name."""


@remote("policies list", name="list", under=policies)
@any_vhost_option
@_operator
def list_policies(api: Api, out: Output, vhost: str | None, kind: str) -> None:
    """List the policies."""
    out.listing(api.get(*given(kind, vhost)), "vhost name pattern apply-to priority definition")


@remote("policies set short '^recent' max-length=1000 overflow=drop-head --apply-to queues", name="set", under=policies)
@click.argument("name")
@click.argument("pattern")
@click.argument("definition", nargs=-1, required=True, metavar="KEY=VALUE...", callback=pairs)
@click.option(
    "--apply-to", metavar="KIND", help="Such as queues, exchanges or quorum_queues. Default: all that it can."
)
@click.option("--priority", type=int, default=0, metavar="NUMBER", help="The highest that matches applies. Default: 0.")
@vhost_option
@_operator
def set_policy(api: Api, out: Output, name: str, apply_to: str | None, vhost: str, kind: str, **body: Any) -> None:
    """Add or replace the policy for the names in which the regular expression PATTERN is found."""
    api.put(kind, vhost, name, body=body | {"apply-to": apply_to})
    out.done(f"set the policy {name}")


@remote("policies delete short", name="delete", under=policies)
@name_argument("name", "policies")
@vhost_option
@_operator
def delete_policy(api: Api, out: Output, name: str, vhost: str, kind: str) -> None:
    """Delete a policy."""
    api.delete(kind, vhost, name)
    out.done(f"deleted the policy {name}")


@click.group()
def parameters() -> None:
    """Set runtime parameters. The component `global` has those of the whole cluster."""


def _place(component: str, vhost: str, name: str) -> tuple[str, ...]:
    return ("global-parameters", name) if component == GLOBAL else ("parameters", component, vhost, name)


@remote("parameters list", "parameters list global", name="list", under=parameters)
@click.argument("component", required=False)
@any_vhost_option
def list_parameters(api: Api, out: Output, component: str | None, vhost: str | None) -> None:
    """List the parameters."""
    if component == GLOBAL:
        out.listing(api.get("global-parameters"), "name value")
    else:
        rows = [row for row in api.get(*given("parameters", component)) if vhost in (None, row["vhost"])]
        out.listing(rows, "vhost component name value")


@remote(
    "parameters set global cluster_name shop", "parameters set trace audit - < trace.json", name="set", under=parameters
)
@click.argument("component")
@click.argument("name")
@click.argument("value")
@vhost_option
def set_parameter(api: Api, out: Output, component: str, name: str, value: str, vhost: str) -> None:
    """Set a parameter to JSON or text. VALUE - reads standard input, which suits one that holds a password."""
    if value == "-":
        try:
            value = decode_text(sys.stdin.buffer.read()).strip()
        except UnicodeDecodeError:
            raise click.UsageError("standard input is not UTF-8 text") from None
    api.put(*_place(component, vhost, name), body={"value": parse_value(value)})
    out.done(f"set the parameter {name}")


@remote("parameters delete trace audit", name="delete", under=parameters)
@click.argument("component")
@click.argument("name")
@vhost_option
def delete_parameter(api: Api, out: Output, component: str, name: str, vhost: str) -> None:
    """Delete a parameter."""
    api.delete(*_place(component, vhost, name))
    out.done(f"deleted the parameter {name}")
