"""On the leader, sees to sessions that have no connection: their wills, their expiry, and unused shared queues."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import attrs

from qcluster.broker.catalog import QueueRecord
from qcluster.cluster.view import View
from qcluster.loop.loop import Timer
from qcluster.loop.pending import after_batches, sleep, spawn
from qcluster.mqtt.records import SESSION_QUEUE_PREFIX, Key, SessionRecord

if TYPE_CHECKING:
    from qcluster.mqtt.service import Service

# A member's clients count as gone once it has been out of the list for this many detection periods.
GRACE_DETECTIONS = 5
RETRY_S = 1.0
RECORDS_PER_TURN = 500


class Janitor:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._cluster = service.broker.cluster
        self._loop = self._cluster.loop
        self._grace_s = GRACE_DETECTIONS * self._cluster.config.detection_s
        self._timers: dict[Key, Timer] = {}
        service.records.watchers.append(self._plan)
        self._cluster.on_view.append(self._view_changed)
        service.broker.catalog.on_remove.append(self._queue_removed)

    def give_way(self, is_stale: bool) -> None:
        """Its work is brief, so a client waits for it."""

    def _queue_removed(self, queue: QueueRecord) -> None:
        """An operator ends a session by deleting its queue."""
        if queue.spec.name.startswith(SESSION_QUEUE_PREFIX) and not queue.owner:
            for key in self._service.records.served_by(queue.spec.vhost, queue.spec.name):
                self._plan(key, self._service.records.get(key))

    def _view_changed(self, previous: View, view: View) -> None:
        if self._cluster.membership.is_leader:
            spawn(self._review(view))

    async def _review(self, view: View) -> None:
        for at, key in enumerate(list(self._service.records.keys), 1):
            self._plan(key, self._service.records.get(key))
            if at % RECORDS_PER_TURN == 0:
                await sleep(self._loop, 0)
                if self._cluster.view != view:
                    return
        # The last member of a group may have gone without a word.
        await sleep(self._loop, self._grace_s)
        if self._cluster.view == view:
            for queue in list(self._service.share_queues):
                await self._service.drop_if_unused(queue)

    def _is_orphan(self, record: SessionRecord) -> bool:
        members = self._cluster.view.members
        return not record.left_ms and all(member.incarnation != record.incarnation for member in members)

    def _plan(self, key: Key, record: SessionRecord | None, at_least_s: float = 0.0) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
        if record is None or not self._cluster.membership.is_leader:
            return
        if self._is_orphan(record):
            delay_s = self._grace_s
        elif record.left_ms and not self._service.has_queue(key):
            delay_s = at_least_s
        elif (due_ms := record.will_ms() or record.ends_ms()) is not None:
            delay_s = max((due_ms + 1 - self._loop.wall_ms) / 1000, at_least_s)
        else:
            return
        self._timers[key] = self._loop.call_later(delay_s, partial(self._start, key))

    def _start(self, key: Key) -> None:
        del self._timers[key]
        spawn(self._attend(key))

    async def _attend(self, key: Key) -> None:
        service = self._service
        await self._cluster.readiness.ready()
        if not self._cluster.membership.is_leader:
            return
        claim = await service.owners.acquire(key, self, is_meek=True)
        if claim is not None:
            if record := service.records.get(key):
                await self._do_what_is_due(key, record)
            await after_batches(self._loop)
            service.owners.release(claim)
        if key not in self._timers:
            self._plan(key, service.records.get(key), RETRY_S)

    async def _do_what_is_due(self, key: Key, found: SessionRecord) -> None:
        now_ms = self._loop.wall_ms
        record = attrs.evolve(found, left_ms=found.left_ms or now_ms)
        if not self._service.has_queue(key):
            record = attrs.evolve(record, left_ms=now_ms, expiry_s=0)
        if record.will is not None and (record.will_ms() or 0) <= now_ms:
            self._service.publish_will(key, record.user, record.will)
            record = attrs.evolve(record, will=None)
        if record != found:
            self._service.records.put(key, record)
        if (ends_ms := record.ends_ms()) is not None and ends_ms <= now_ms:
            await self._service.end_session(key)
