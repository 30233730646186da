"""Joins outlets to inboxes across lanes."""

from __future__ import annotations

from functools import partial
from typing import final

from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Respond, Traffic
from qcluster.queues.inbox import Inbox
from qcluster.queues.outlet import Outlet
from qcluster.queues.queue import Queue
from qcluster.queues.settlement import Run, pack_runs, unpack_runs
from qcluster.wire.cluster_methods import Deal, Grant, Recall, Recalled, Settle, Take
from qcluster.wire.message import Message, pack_messages, unpack_messages


@final
class RemoteOutlet(Outlet):
    def __init__(self, queue: Queue, lane: Lane) -> None:
        super().__init__()
        self._queue = queue
        self._lane = lane

    def send(self, messages: list[Message]) -> None:
        self._lane.send(_deal(self._queue, messages, self._lane))

    def send_recall(self) -> None:
        self._lane.send(Recall(self._queue.id))


@final
class RemoteInbox(Inbox):
    def __init__(self, queue: Queue, lane: Lane) -> None:
        super().__init__(queue)
        self._queue = queue
        self._lane = lane

    def send_settlements(self, runs: list[Run]) -> None:
        self._lane.send(Settle(self._queue.id, pack_runs(runs)))

    def send_grant(self, count_limit: int, byte_limit: int, consumers: int, rank: int, stuck: bool) -> None:
        self._lane.send(Grant(self._queue.id, self.taken_count, count_limit, byte_limit, consumers, rank, stuck))


@final
class Dealing:
    """Frames for a queue that is not in `queues` are dropped: it was deleted, and the sender will learn that."""

    def __init__(self, traffic: Traffic, queues: dict[str, Queue]) -> None:
        self._traffic = traffic
        self._queues = queues
        self._outlets: dict[Lane, dict[Queue, Outlet]] = {}
        self._inboxes: dict[Lane, dict[Queue, Inbox]] = {}
        traffic.on_open.append(self._lane_opened)
        traffic.on_close.append(self._lane_closed)
        traffic.on(Grant, self._on_grant)
        traffic.on(Deal, self._on_deal)
        traffic.on(Settle, self._on_settle)
        traffic.on(Recall, self._on_recall)
        traffic.on(Recalled, self._on_recalled)
        traffic.on_ask(Take, self._on_take)

    def invite_holders(self, queue: Queue) -> None:
        """Let every other member deal this queue's messages here."""
        for lane in self._traffic.lanes.values():
            self.inbox(queue, lane)

    def inbox(self, queue: Queue, lane: Lane) -> Inbox:
        if queue.checkout is not None:
            return queue.checkout
        inboxes = self._inboxes[lane]
        if queue not in inboxes:
            inboxes[queue] = RemoteInbox(queue, lane)
            queue.feeder.inboxes.append(inboxes[queue])
            queue.schedule()
        return inboxes[queue]

    def forget(self, queue: Queue) -> None:
        for lane in self._outlets:
            self._outlets[lane].pop(queue, None)
            self._inboxes[lane].pop(queue, None)

    def outlet(self, queue: Queue, lane: Lane) -> Outlet:
        outlets = self._outlets[lane]
        if queue not in outlets:
            outlets[queue] = RemoteOutlet(queue, lane)
            queue.holder.outlets.append(outlets[queue])
        return outlets[queue]

    def _lane_opened(self, lane: Lane) -> None:
        self._outlets[lane] = {}
        self._inboxes[lane] = {}

    def _lane_closed(self, lane: Lane) -> None:
        for queue, inbox in self._inboxes.pop(lane).items():
            queue.feeder.remove_inbox(inbox)
        for queue, outlet in self._outlets.pop(lane).items():
            queue.holder.remove_outlet(outlet)

    def _on_grant(self, lane: Lane, grant: Grant) -> None:
        queue = self._queues.get(grant.queue)
        if queue is not None:
            outlet = self.outlet(queue, lane)
            outlet.granted(grant.taken, grant.count_limit, grant.byte_limit, grant.consumers, grant.rank, grant.stuck)
            queue.schedule()

    def _on_deal(self, lane: Lane, deal: Deal) -> None:
        queue = self._queues.get(deal.queue)
        if queue is not None and _is_holder(lane, queue):
            queue.feeder.receive(self.inbox(queue, lane), unpack_messages(deal.messages))
            queue.schedule()

    def _on_settle(self, lane: Lane, settle: Settle) -> None:
        queue = self._queues.get(settle.queue)
        if queue is not None:
            queue.holder.settle(self.outlet(queue, lane), unpack_runs(settle.runs))

    def _on_recall(self, lane: Lane, recall: Recall) -> None:
        queue = self._queues.get(recall.queue)
        if queue is not None and _is_holder(lane, queue):
            queue.feeder.give_back(self.inbox(queue, lane))
        lane.send(Recalled(recall.queue))

    def _on_recalled(self, lane: Lane, recalled: Recalled) -> None:
        queue = self._queues.get(recalled.queue)
        if queue is not None:
            queue.holder.recalled(self.outlet(queue, lane))

    def _on_take(self, lane: Lane, take: Take, respond: Respond) -> None:
        queue = self._queues.get(take.queue)
        if queue is None:
            respond(None)
        else:
            queue.holder.gather(partial(self._answer_take, queue, lane, respond), True)

    def _answer_take(self, queue: Queue, lane: Lane, respond: Respond) -> None:
        is_wanted = lane.is_open and not queue.is_closed
        message = queue.holder.take_for(self.outlet(queue, lane)) if is_wanted else None
        respond(None if message is None else _deal(queue, [message], lane))


def _deal(queue: Queue, messages: list[Message], lane: Lane) -> Deal:
    if queue.tap is not None:
        queue.tap.relayed(messages, lane.name)
    return Deal(queue.id, pack_messages(messages))


def _is_holder(lane: Lane, queue: Queue) -> bool:
    """A quorum queue's earlier leader may not know yet that it is one."""
    return queue.checkout is None or queue.checkout.source == lane.name
