"""`qcluster trace`: sets, removes and lists the parameters that switch tracing on."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from qcluster.cli.output import Output
from qcluster.cli.remote import remote, vhost_option

if TYPE_CHECKING:
    from qcluster.cli.api import Api

_stream = click.option("--stream", default="trace", metavar="NAME", help="It also names the trace. Default: trace.")


@click.group()
def trace() -> None:
    """Record what becomes of messages, for `qcluster pipeline audit`."""


@remote("trace start '^orders'", under=trace)
@click.argument("pattern")
@_stream
@vhost_option
def start(api: Api, out: Output, pattern: str, stream: str, vhost: str) -> None:
    """Trace the queues in whose names the regular expression PATTERN is found. The stream is made if it is missing."""
    api.put("parameters", "trace", vhost, stream, body={"value": {"pattern": pattern, "stream": stream}})
    out.done(f"tracing into the stream {stream}")


@remote("trace stop", under=trace)
@_stream
@vhost_option
def stop(api: Api, out: Output, stream: str, vhost: str) -> None:
    """End a trace. Its stream stays."""
    api.delete("parameters", "trace", vhost, stream)
    out.done(f"stopped; the events stay in the stream {stream}")


@remote("trace list", name="list", under=trace)
def list_all(api: Api, out: Output) -> None:
    """Show every trace."""
    out.listing(api.get("parameters", "trace"), "vhost name stream=value.stream pattern=value.pattern")
