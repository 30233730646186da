"""One member's MQTT state, and what is done to a session whether or not it has a connection."""

from __future__ import annotations

import logging
from contextlib import suppress

import attrs

from qcluster.broker.access import Rights
from qcluster.broker.broker import Broker
from qcluster.broker.catalog import QueueRecord
from qcluster.broker.envelope import read_headers
from qcluster.loop.socket import Socket
from qcluster.mqtt import reports
from qcluster.mqtt.handshake import Handshake
from qcluster.mqtt.janitor import Janitor
from qcluster.mqtt.owners import Owners
from qcluster.mqtt.records import (
    SESSION_QUEUE_PREFIX,
    SHARE_QUEUE_PREFIX,
    Key,
    Records,
    SessionRecord,
    Will,
    session_queue,
    share_queue,
)
from qcluster.mqtt.registers import Registers
from qcluster.mqtt.retained import Retained
from qcluster.mqtt.session import ClientSession
from qcluster.mqtt.topics import EXCHANGE, swap
from qcluster.queues.limits import Drops
from qcluster.storage.topology_file import TopologyFile
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.message import Message
from qcluster.wire.methods import QueueDelete

log = logging.getLogger(__name__)


class Service:
    """Every member has one, even with no MQTT port. Make it before the broker starts."""

    def __init__(self, broker: Broker, file: TopologyFile) -> None:
        """Blocks while it reads what is stored."""
        self.broker = broker
        self.drops = Drops()
        self.clients: dict[Key, ClientSession] = {}
        self.share_queues: dict[QueueRecord, None] = {}
        self.registers = Registers(broker.cluster, file)
        self.retained = Retained(self.registers, broker.config)
        self.records = Records(self.registers)
        self.owners = Owners(broker.cluster)
        self.registers.load()
        Janitor(self)
        reports.serve(self)
        self.records.watchers.append(self._record_changed)
        broker.catalog.on_add.append(self._queue_added)
        broker.catalog.on_remove.append(lambda queue: self.share_queues.pop(queue, None))
        for queue in broker.catalog.all():
            self._queue_added(queue)

    @property
    def incarnation(self) -> str:
        return self.broker.cluster.mesh.me.incarnation

    def accept(self, socket: Socket) -> None:
        Handshake(self, socket)

    def has_queue(self, key: Key) -> bool:
        return self.broker.catalog.shared(key[0], session_queue(key[1])) is not None

    def check_will(self, rights: Rights, will: Will) -> None:
        rights.check_write("exchange", EXCHANGE)
        rights.check_topic("write", EXCHANGE, swap(will.topic).decode())

    def publish_will(self, key: Key, user: str, will: Will) -> None:
        vhost, client_id = key
        rights = self.broker.access.rights(user, vhost)
        rights.variables["client_id"] = client_id
        try:
            self.check_will(rights, will)
        except AmqpError as error:
            log.warning("dropping the will of the MQTT client %r: %r", client_id[:100], error.detail)
            return
        route = self.broker.routes.find(vhost, EXCHANGE, [swap(will.topic).decode()], read_headers(will.properties))
        message = Message(route.address, will.properties, will.body, will.qos > 0, 0, will.ttl_ms)
        if will.retain and not self.retained.keep(vhost, will.topic, message):
            log.warning("not retaining the will of %r: %s", client_id[:100], self.retained.describe_limit())
        route.send(message, None)

    async def settle_last_connection(self, key: Key, clean_start: bool) -> SessionRecord | None:
        """For a connection that has won the client id. Returns the record of the session, if that goes on."""
        record, now_ms = self.records.get(key), self.broker.loop.wall_ms
        is_over = clean_start or not self.has_queue(key)
        if record is not None:
            # Its member has died, unless it says when it left.
            record = attrs.evolve(record, left_ms=record.left_ms or now_ms)
            is_over |= (ends_ms := record.ends_ms()) is not None and ends_ms <= now_ms
            if record.will is not None and (is_over or (record.will_ms() or 0) <= now_ms):
                self.publish_will(key, record.user, record.will)
                self.records.put(key, attrs.evolve(record, will=None))
        if is_over and not await self.end_session(key):
            raise AmqpError(Reply.PRECONDITION_FAILED, "the earlier session's queue cannot be deleted now")
        return None if is_over else record

    async def end_session(self, key: Key) -> bool:
        """Returns False if its queue is a quorum queue without a majority."""
        record = self.records.get(key)
        if queue := self.broker.catalog.shared(key[0], session_queue(key[1])):
            try:
                await self.broker.cluster.requests.submit(key[0], QueueDelete(queue.spec.name), queue.id)
            except AmqpError:
                return False
        if record is not None:
            self.records.put(key, None)
            await self.drop_unused_shares(key[0], [share[0] for share in record.shares])
        return True

    async def drop_unused_shares(self, vhost: str, texts: list[bytes]) -> None:
        for text in texts:
            if queue := self.broker.catalog.shared(vhost, share_queue(text)):
                await self.drop_if_unused(queue)

    async def drop_if_unused(self, queue: QueueRecord) -> None:
        spec = queue.spec
        if not (queue.is_deleted or queue.consumers or (spec.vhost, spec.name) in self.records.sharers):
            with suppress(AmqpError):  # It has come into use again.
                await self.broker.cluster.requests.submit(spec.vhost, QueueDelete(spec.name, if_unused=True), queue.id)

    def _queue_added(self, queue: QueueRecord) -> None:
        if queue.spec.name.startswith((SESSION_QUEUE_PREFIX, SHARE_QUEUE_PREFIX)):
            queue.engine.holder.limits.drops = self.drops
        if queue.spec.name.startswith(SHARE_QUEUE_PREFIX) and not queue.owner:
            self.share_queues[queue] = None

    def _record_changed(self, key: Key, record: SessionRecord | None) -> None:
        if isinstance(occupant := self.owners.occupant(key), ClientSession):
            occupant.record_changed(record)
