"""`qcluster status` and `qcluster list`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

import click

from qcluster.cli.exits import Exit, Failure
from qcluster.cli.output import Output, echo_table, fields_of
from qcluster.cli.remote import any_vhost_option, given, remote
from qcluster.runtime.logs import escape

if TYPE_CHECKING:
    from qcluster.cli.api import Api

COLUMNS: Final = {
    "queues": "vhost name type ready=messages_ready unacked=messages_unacknowledged consumers policy",
    "exchanges": "vhost name type durable auto_delete internal policy",
    "bindings": "vhost source destination type=destination_type routing_key arguments",
    "connections": "name member=node vhost user state channels tls=ssl",
    "channels": "name vhost user consumers=consumer_count prefetch=prefetch_count unacked=messages_unacknowledged",
    "consumers": "vhost=queue.vhost queue=queue.name tag=consumer_tag channel=channel_details.name",
    "nodes": "name running memory=mem_used disk_free files=fd_used",
}


@remote("status", "status --url https://broker.example --user ann --json")
def status(api: Api, out: Output) -> None:
    """Show the cluster's members and totals. Exits with 6 if a member is absent."""
    overview, cluster = api.get("overview"), api.get("cluster")
    if out.as_json:
        out.data({"overview": overview, "cluster": cluster})
    else:
        totals, messages = overview["object_totals"], overview["queue_totals"]
        counts = (f"{kind} {totals.get(kind, 0)}" for kind in ("connections", "channels", "queues", "consumers"))
        ready, unacked = messages.get("messages_ready", 0), messages.get("messages_unacknowledged", 0)
        for line in (
            f"Cluster   {overview['cluster_name']} (qcluster {overview['product_version']})",
            f"Objects   {', '.join(counts)}",
            f"Messages  ready {ready}, unacked {unacked}",
            "",
        ):
            click.echo(escape(line))
        rows = [
            (one["name"], one["address"], "leader" if one["name"] == cluster["leader"] else "up")
            for one in cluster["members"]
        ]
        echo_table(("MEMBER", "ADDRESS", "STATE"), [*rows, *((name, None, "absent") for name in cluster["absent"])])
    if cluster["absent"]:
        raise Failure(f"absent from the cluster: {', '.join(cluster['absent'])}", Exit.DEGRADED)


@remote(
    "list queues",
    "list queues --name '^orders' --sort messages --reverse",
    "list connections --columns user,peer_host,client_properties.product",
    name="list",
)
@click.argument("kind", type=click.Choice(list(COLUMNS)))
@any_vhost_option
@click.option("--name", metavar="PATTERN", help="Only names in which this regular expression is found.")
@click.option("--columns", metavar="FIELD,...", help="The API's fields to show; --json shows which there are.")
@click.option("--sort", metavar="FIELD", help="The field to sort by.")
@click.option("--reverse", is_flag=True, help="Largest first.")
def list_all(
    api: Api,
    out: Output,
    kind: str,
    vhost: str | None,
    name: str | None,
    columns: str | None,
    sort: str | None,
    reverse: bool,
) -> None:
    """List queues, exchanges, bindings, connections, channels, consumers or nodes."""
    if kind == "nodes" and vhost is not None:
        raise click.UsageError("nodes are in no virtual host; leave out --vhost")
    shown = (columns or "").replace(",", " ").strip() or COLUMNS[kind]
    is_under_vhost = vhost is not None and kind in ("connections", "channels")
    rows = api.get(
        *(given("vhosts", vhost, kind) if is_under_vhost else given(kind, vhost)),
        name=name,
        use_regex=name and "true",
        sort=sort,
        sort_reverse="true" if reverse else None,
        columns=None if out.as_json and not columns else ",".join(fields_of(shown)),
    )
    out.listing(rows, shown)
