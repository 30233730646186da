"""`qcluster publish` and `qcluster consume`."""

from __future__ import annotations

import base64
import json
import os
import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Final

import click

from qcluster.cli.exits import Exit, Failure
from qcluster.cli.output import Output
from qcluster.cli.remote import name_argument, pairs, remote, vhost_option
from qcluster.runtime.logs import escape

if TYPE_CHECKING:
    from qcluster.cli.api import Api

POLL_S: Final = 0.25
PERSISTENT: Final = 2
# The properties that are not text.
_NUMBERS: Final = ("delivery_mode", "priority", "timestamp")


def _properties(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    values = pairs(context, option, texts)
    for key, _, text in (one.partition("=") for one in texts):
        if key.replace("-", "_") not in _NUMBERS:
            values[key] = text
    return {key.replace("-", "_"): value for key, value in values.items()}


@remote(
    "publish orders hello",
    "publish order.new --exchange events -H region=eu -p content_type=application/json < order.json",
    "publish orders --lines < orders.txt",
)
@name_argument("routing_key", "queues")
@click.argument("body", required=False)
@click.option("--exchange", "-e", default="", metavar="NAME", help="Default: none, so ROUTING_KEY names a queue.")
@click.option("--lines", is_flag=True, help="Make a message of each line of standard input that is not empty.")
@click.option("--header", "-H", "headers", metavar="KEY=VALUE", multiple=True, callback=pairs, help="May be repeated.")
@click.option(
    "--property",
    "-p",
    "properties",
    metavar="KEY=VALUE",
    multiple=True,
    callback=_properties,
    help="Such as priority=5. May be repeated.",
)
@vhost_option
def publish(
    api: Api,
    out: Output,
    routing_key: str,
    body: str | None,
    exchange: str,
    lines: bool,
    headers: dict[str, Any],
    properties: dict[str, Any],
    vhost: str,
) -> None:
    """Publish BODY, or standard input, as a persistent message. Fails if no queue gets it."""
    if lines and body is not None:
        raise click.UsageError("--lines reads standard input; leave out BODY")
    properties = {"delivery_mode": PERSISTENT} | properties | ({"headers": headers} if headers else {})
    request = {"routing_key": routing_key, "properties": properties, "payload_encoding": "base64"}
    count = 0
    try:
        for payload in _bodies(body, lines):
            message = request | {"payload": base64.b64encode(payload).decode()}
            if not api.post("exchanges", vhost, exchange or "amq.default", "publish", body=message)["routed"]:
                raise Failure(f"no queue took the message with the routing key {routing_key!r}", Exit.NOT_FOUND)
            count += 1
    except Failure as failure:
        raise Failure(f"{failure} (after {count} published)" if count else str(failure), failure.status) from None
    out.done(f"published {count} message{'' if count == 1 else 's'}", published=count)


def _bodies(body: str | None, lines: bool) -> Iterable[bytes]:
    if lines:
        return filter(None, (line.removesuffix(b"\n").removesuffix(b"\r") for line in sys.stdin.buffer))
    return [sys.stdin.buffer.read() if body is None else os.fsencode(body)]


@remote("consume orders", "consume orders --peek --count 10 --json", "consume orders --follow")
@name_argument("queue", "queues")
@click.option("--count", "-n", type=click.IntRange(min=1), metavar="COUNT", help="The most to take. Default: 1.")
@click.option("--all", "takes_all", is_flag=True, help="Go on until the queue is empty.")
@click.option("--follow", "-f", is_flag=True, help="Wait for more, until Ctrl-C or --count.")
@click.option("--peek", is_flag=True, help="Put the messages back, marked as redelivered.")
@click.option("--raw", is_flag=True, help="Write no line end after a body.")
@vhost_option
def consume(
    api: Api,
    out: Output,
    queue: str,
    count: int | None,
    takes_all: bool,
    follow: bool,
    peek: bool,
    raw: bool,
    vhost: str,
) -> None:
    """Take messages from a queue and print their bodies. Exits with 5 if there is none."""
    if peek and (follow or takes_all):
        raise click.UsageError("--peek would see the same messages again and again; give it a --count")
    limit = count or (None if takes_all or follow else 1)
    taken = 0
    for message in _fetch(api, vhost, queue, limit, peek=peek, follow=follow):
        taken += 1
        if out.as_json:
            click.echo(json.dumps(message))
            continue
        payload = message["payload"]
        body = base64.b64decode(payload) if message["payload_encoding"] == "base64" else payload.encode()
        if sys.stdout.isatty():
            click.echo("\n".join(map(escape, body.decode(errors="backslashreplace").split("\n"))), nl=not raw)
        else:
            click.echo(body, nl=not raw)
    if not taken:
        raise Failure(f"the queue {queue} has no waiting message", Exit.NOT_FOUND)


def _fetch(
    api: Api, vhost: str, queue: str, limit: int | None, *, peek: bool, follow: bool
) -> Iterator[dict[str, Any]]:
    def get(count: int | None, ackmode: str) -> Any:
        return api.post("queues", vhost, queue, "get", body={"count": count, "ackmode": ackmode, "encoding": "auto"})

    if peek:
        yield from get(limit, "ack_requeue_true")
        return
    taken = 0
    while taken != limit:
        # The API settles what it hands over, so a closed pipe or Ctrl-C would cost the rest of a batch.
        if messages := get(1, "ack_requeue_false"):
            taken += 1
            yield from messages
        elif follow:
            time.sleep(POLL_S)
        else:
            return
