"""Where a queue's messages are. It only reads counts, so it neither uses the queue nor recalls an inbox."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from qcluster.admin.figures import OF_QUEUE, message_stats, stats_of
from qcluster.admin.resources import show_policy_of, show_queue
from qcluster.broker import reply_to
from qcluster.broker.broker import Broker
from qcluster.broker.catalog import QueueRecord
from qcluster.broker.survey import Query
from qcluster.replication.streams import first_offset
from qcluster.topology.entities import Home


class Depth(NamedTuple):
    """One member's part."""

    # What its holder has yet to deal, and has dealt without hearing of a settlement.
    waiting: int
    dealt: int
    # What holders have dealt to it, and no consumer has had.
    in_inboxes: int
    waiting_bytes: int


def is_listed(record: QueueRecord) -> bool:
    return not (record.owner and reply_to.is_address(record.spec.name))


def depth_of(record: QueueRecord) -> Depth:
    """A replicated queue counts on its leader only."""
    group, queue = record.group, record.engine
    if group is not None and record.is_stream:
        machine = group.machine if group.service is not None else None
        return Depth(0 if machine is None else machine.shelf.next - first_offset(machine), 0, 0, 0)
    dealt = in_inboxes = 0
    for outlet in queue.holder.outlets:
        dealt += len(outlet.unsettled)
    for inbox in queue.feeder.inboxes:
        in_inboxes += inbox.waiting()
    return Depth(queue.holder.backlog.count, dealt, in_inboxes, queue.holder.backlog.body_bytes)


def show_depth(messages: int, dealt: int, in_inboxes: int) -> dict[str, int]:
    # Members count at slightly different moments.
    unacked = max(dealt - in_inboxes, 0)
    return {"messages": messages, "messages_ready": messages - unacked, "messages_unacknowledged": unacked}


def node_of(broker: Broker, record: QueueRecord) -> str:
    """The member that a queue depends on most. One that every member holds goes under the cluster's leader."""
    if record.owner:
        return record.owner
    if record.group is not None and record.group.access.leader:
        return record.group.access.leader
    if record.engine.holder.is_homed and (home := broker.topology.get(Home, record.spec.vhost, record.spec.name)):
        return home.member
    leader = broker.cluster.view.leader
    return leader.name if leader else broker.config.name


def report(broker: Broker, query: Query) -> Iterator[str | None]:
    """A row for each queue that this member has anything to say about: its id, a space, and JSON.

    Rows stay text until they are shown. As thousands of lists, they would set off the garbage collector.
    """
    catalog, vhost = broker.catalog, query.get("vhost")
    for record in [catalog.with_id(query["id"])] if "id" in query else catalog.all():
        if record is None or vhost not in (None, record.spec.vhost):
            yield None
            continue
        depth, counts = depth_of(record), record.engine.counts
        # Only its owner knows of a private queue's consumers.
        consumers = len(record.consumers) if record.owner else 0
        if counts.is_used or consumers or any(depth):
            yield f"{record.id} {json.dumps([*depth, consumers, *stats_of(counts)])}"
        else:
            yield None


def index(rows: list[str]) -> dict[str, str]:
    return dict(row.split(" ", 1) for row in rows)


def show(broker: Broker, reports: dict[str, dict[str, str]], record: QueueRecord) -> dict[str, Any]:
    """`reports` has the `index` of each member's `report`."""
    by_member, stats = dict.fromkeys(reports, 0), []
    all_dealt = all_in_inboxes = all_bytes = 0
    all_consumers = 0 if record.owner else len(record.consumers)
    for member, rows in reports.items():
        if row := rows.get(record.id):
            waiting, dealt, in_inboxes, waiting_bytes, consumers, totals, rates = json.loads(row)
            by_member[member] = waiting + dealt
            all_dealt += dealt
            all_in_inboxes += in_inboxes
            all_bytes += waiting_bytes
            all_consumers += consumers
            stats.append([totals, rates])
    shown = {
        **show_queue(record.spec),
        **show_policy_of(record.policy),
        **show_depth(sum(by_member.values()), all_dealt, all_in_inboxes),
        "exclusive": bool(record.owner),
        "node": node_of(broker, record),
        "state": "running",
        "consumers": all_consumers,
        "message_bytes_ready": all_bytes,
        "messages_by_member": by_member,
        "message_stats": message_stats(stats, OF_QUEUE, always=("publish", "deliver_get")),
    }
    if record.group is not None:
        access = record.group.access
        shown["state"] = "running" if access.leader else "minority"
        shown["leader"] = access.leader or None
        shown["members"] = sorted(access.lineup.replicas)
        shown["learners"] = sorted(access.lineup.learners)
        shown["online"] = [name for name in shown["members"] if name in reports]
    return shown
