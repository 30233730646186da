"""`qcluster trace`: sets, removes and lists the parameters that switch tracing on."""

from __future__ import annotations

from typing import Any
from urllib.parse import quote

import click

from qcluster.cli.members import echo_table, url_option
from qcluster.runtime.logs import escape

_stream = click.option("--stream", default="trace", metavar="NAME", help="It also names the trace. Default: trace.")
_vhost = click.option("--vhost", default="/", metavar="NAME", help="The virtual host. Default: /.")


def _call(url: str, method: str, *names: str, body: object = None) -> Any:
    from qcluster.cli.api import Api

    path = "".join(f"/{quote(name, safe='', errors='surrogateescape')}" for name in names)
    return Api(url).call(method, f"/api/parameters/trace{path}", body)


@click.group()
def trace() -> None:
    """Record what becomes of messages, for `qcluster pipeline audit`."""


@trace.command()
@click.argument("pattern")
@_stream
@_vhost
@url_option
def start(pattern: str, stream: str, vhost: str, url: str) -> None:
    """Trace the queues in whose names the regular expression PATTERN is found. The stream is made if it is missing."""
    _call(url, "PUT", vhost, stream, body={"value": {"pattern": pattern, "stream": stream}})
    click.echo(f"tracing into the stream {escape(stream)}")


@trace.command()
@_stream
@_vhost
@url_option
def stop(stream: str, vhost: str, url: str) -> None:
    """End a trace. Its stream stays."""
    _call(url, "DELETE", vhost, stream)
    click.echo(f"stopped; the events stay in the stream {escape(stream)}")


@trace.command("list")
@url_option
def list_all(url: str) -> None:
    """Show every trace."""
    rows = [(one["vhost"], one["name"], one["value"]["stream"], one["value"]["pattern"]) for one in _call(url, "GET")]
    echo_table([("VHOST", "NAME", "STREAM", "PATTERN"), *(tuple(map(escape, row)) for row in rows)])
