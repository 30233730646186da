"""`qcluster users` and `qcluster permissions`."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from qcluster.cli.exits import Failure
from qcluster.cli.output import Output
from qcluster.cli.passwords import read_password
from qcluster.cli.remote import any_vhost_option, given, name_argument, remote, vhost_option
from qcluster.cli.sources import NEW_PASSWORD_VARIABLE

if TYPE_CHECKING:
    from qcluster.cli.api import Api

_STDIN_FLAG = "--new-password-stdin"
_from_stdin = click.option(
    _STDIN_FLAG, "from_stdin", is_flag=True, help=f"Read the password, in place of {NEW_PASSWORD_VARIABLE} or a prompt."
)
_no_password = click.option("--no-password", is_flag=True, help="The user can log in only with a certificate.")
_exchange = click.option("--exchange", metavar="NAME", help="The topic permission for this exchange instead.")


def _secret(name: str, from_stdin: bool, no_password: bool) -> dict[str, str]:
    if no_password and from_stdin:
        raise click.UsageError(f"give --no-password or {_STDIN_FLAG}, not both")
    if no_password:
        return {"password_hash": ""}
    return {"password": read_password(name, NEW_PASSWORD_VARIABLE, _STDIN_FLAG, from_stdin=from_stdin, is_new=True)}


@click.group()
def users() -> None:
    """Add, change and delete users."""


@remote("users list", name="list", under=users)
def list_users(api: Api, out: Output) -> None:
    """List the users."""
    out.listing(api.get("users"), "name tags password=has_password")


@remote("users add ann --tag administrator", "users add app --new-password-stdin < password.txt", under=users)
@click.argument("name")
@click.option(
    "--tag", "tags", metavar="TAG", multiple=True, help="management, monitoring, policymaker or administrator."
)
@_from_stdin
@_no_password
def add(api: Api, out: Output, name: str, tags: tuple[str, ...], from_stdin: bool, no_password: bool) -> None:
    """Add a user, which has no permissions yet."""
    if any(user["name"] == name for user in api.get("users", columns="name")):
        raise Failure(f"the user {name} exists; change it with `qcluster users set-password` or `set-tags`")
    api.put("users", name, body={"tags": ",".join(tags), **_secret(name, from_stdin, no_password)})
    out.done(f"added the user {name}; `qcluster permissions set` lets it into a virtual host")


@remote("users set-password ann", under=users)
@name_argument("name", "users")
@_from_stdin
@_no_password
def set_password(api: Api, out: Output, name: str, from_stdin: bool, no_password: bool) -> None:
    """Change a user's password."""
    tags = api.get("users", name)["tags"]
    api.put("users", name, body={"tags": tags, **_secret(name, from_stdin, no_password)})
    out.done(f"changed the password of {name}")


@remote("users set-tags ann monitoring policymaker", under=users)
@name_argument("name", "users")
@click.argument("tags", nargs=-1)
def set_tags(api: Api, out: Output, name: str, tags: tuple[str, ...]) -> None:
    """Replace a user's tags."""
    api.get("users", name)
    api.put("users", name, body={"tags": ",".join(tags)})
    out.done(f"set the tags of {name}")


@remote("users delete guest", name="delete", under=users)
@name_argument("name", "users")
def delete_user(api: Api, out: Output, name: str) -> None:
    """Delete a user, and close its connections."""
    api.delete("users", name)
    out.done(f"deleted the user {name}")


@click.group()
def permissions() -> None:
    """Say what users may do in a virtual host."""


@remote("permissions list", "permissions list --topics", name="list", under=permissions)
@any_vhost_option
@click.option("--topics", is_flag=True, help="List the topic permissions instead.")
def list_permissions(api: Api, out: Output, vhost: str | None, topics: bool) -> None:
    """List the permissions."""
    place = [] if vhost is None else ["vhosts", vhost]
    rows = api.get(*place, "topic-permissions" if topics else "permissions")
    out.listing(rows, f"vhost user {'exchange' if topics else 'configure'} write read")


@remote(
    "permissions set ann --all '.*'",
    "permissions set app --vhost shop --write '^events$' --read '^orders'",
    "permissions set app --exchange events --write '^order[.]'",
    name="set",
    under=permissions,
)
@name_argument("user", "users")
@click.option("--configure", metavar="PATTERN", help="The names that it may declare and delete.")
@click.option("--write", metavar="PATTERN", help="The names that it may publish to.")
@click.option("--read", metavar="PATTERN", help="The names that it may consume from.")
@click.option("--all", "rest", metavar="PATTERN", help="For those of the three that are left out. Default: nothing.")
@_exchange
@vhost_option
def set_permission(
    api: Api, out: Output, user: str, rest: str | None, exchange: str | None, vhost: str, **patterns: str | None
) -> None:
    """Replace a user's permission. With --exchange, the patterns are for routing keys."""
    if rest is None and not given(*patterns.values()):
        raise click.UsageError("give --configure, --write, --read or --all")
    if exchange is not None and patterns.pop("configure") is not None:
        raise click.UsageError("a topic permission has only --write and --read")
    body = {right: (rest or "^$") if pattern is None else pattern for right, pattern in patterns.items()}
    api.put("permissions" if exchange is None else "topic-permissions", vhost, user, body=body | {"exchange": exchange})
    out.done(f"set the permission of {user} in {vhost}")


@remote("permissions delete app --vhost shop", name="delete", under=permissions)
@name_argument("user", "users")
@_exchange
@vhost_option
def delete_permission(api: Api, out: Output, user: str, exchange: str | None, vhost: str) -> None:
    """Take a user's permission away."""
    api.delete("permissions" if exchange is None else "topic-permissions", *given(vhost, user, exchange))
    out.done(f"deleted the permission of {user} in {vhost}")
