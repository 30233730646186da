"""Carries publishes to the member that keeps a queue's messages, once however many of its queues they are for."""

from __future__ import annotations

from typing import final

from librt.strings import BytesWriter

from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Traffic
from qcluster.queues.credit import CREDIT_BYTES, Credit
from qcluster.queues.queue import Queue
from qcluster.queues.receipts import Confirms
from qcluster.queues.targets import Targets
from qcluster.storage.receipt import Receipt
from qcluster.wire.cluster_methods import Relay, Relayed
from qcluster.wire.message import Message, unpack_messages, write_record


@final
class Proxy:
    """Stands for some queues on one other member."""

    def __init__(self, sender: RelaySender, queues: bytes, is_handover: bool) -> None:
        self.sender = sender
        self.queues = queues
        self.is_handover = is_handover

    def has_credit(self) -> bool:
        return self.sender.owed_bytes.get(self.queues, 0) < CREDIT_BYTES


@final
class RelaySender(Credit):
    def __init__(self, lane: Lane) -> None:
        super().__init__(lane.loop)
        self._lane = lane
        self.is_open = True
        self._sent = 0
        self._oldest = 1
        self._unconfirmed: dict[int, tuple[Receipt | None, bytes, int]] = {}
        self.owed_bytes: dict[bytes, int] = {}
        self._batch = BytesWriter()
        self._batch_for: Proxy | None = None

    def send(self, proxy: Proxy, message: Message, receipt: Receipt | None) -> bool:
        """Returns whether there is credit left for more."""
        if receipt is not None:
            receipt.hold()
        if not self.is_open:
            if receipt is not None:
                receipt.release(False)
            return True
        current = self._batch_for
        if current is None or current.queues != proxy.queues or current.is_handover != proxy.is_handover:
            self.flush()
            self._batch_for = proxy
            self.schedule()
        write_record(self._batch, message)
        self._sent += 1
        size = message.size()
        self._unconfirmed[self._sent] = (receipt, proxy.queues, size)
        owed = self.owed_bytes.get(proxy.queues, 0) + size
        self.owed_bytes[proxy.queues] = owed
        return owed < CREDIT_BYTES

    def flush(self) -> None:
        proxy = self._batch_for
        if proxy is not None:
            self._lane.send(Relay(proxy.queues, self._batch.getvalue(), proxy.is_handover))
            self._batch = BytesWriter()
            self._batch_for = None

    def confirm(self, number: int, multiple: bool, accepted: bool) -> None:
        for each in range(self._oldest if multiple else number, number + 1):
            if each in self._unconfirmed:
                receipt, queues, size = self._unconfirmed.pop(each)
                owed = self.owed_bytes[queues] - size
                if owed:
                    self.owed_bytes[queues] = owed
                else:
                    del self.owed_bytes[queues]
                if receipt is not None:
                    receipt.release(accepted)
        while self._oldest <= self._sent and self._oldest not in self._unconfirmed:
            self._oldest += 1
        self.wake_publishers()

    def close(self) -> None:
        self.is_open = False
        self.confirm(self._sent, True, False)


@final
class _RelayConfirms(Confirms):
    def __init__(self, lane: Lane) -> None:
        super().__init__(lane.loop)
        self._lane = lane

    def answer(self, number: int, multiple: bool, accepted: bool) -> None:
        self._lane.send(Relayed(number, multiple, accepted))


@final
class Relays:
    def __init__(self, traffic: Traffic, queues: dict[str, Queue]) -> None:
        self._queues = queues
        self._senders: dict[str, RelaySender] = {}
        self._confirms: dict[str, Confirms] = {}
        self._is_held = False
        self._held: list[Receipt] = []
        traffic.on_open.append(self._lane_opened)
        traffic.on_close.append(self._lane_closed)
        traffic.on(Relay, self._on_relay)
        traffic.on(Relayed, self._on_relayed)

    def proxy(self, member: str, queue_ids: list[str], is_handover: bool = False) -> Proxy:
        return Proxy(self._senders[member], " ".join(queue_ids).encode(), is_handover)

    def set_held(self, is_held: bool) -> None:
        """A link is always read, so relays are held back by confirming none, until their senders' credit runs out."""
        self._is_held = is_held
        if not is_held and self._held:
            held = self._held
            self._held = []
            for receipt in held:
                receipt.release(True)

    def _lane_opened(self, lane: Lane) -> None:
        self._senders[lane.name] = RelaySender(lane)
        self._confirms[lane.name] = _RelayConfirms(lane)

    def _lane_closed(self, lane: Lane) -> None:
        del self._confirms[lane.name]
        self._senders.pop(lane.name).close()

    def _on_relay(self, lane: Lane, relay: Relay) -> None:
        confirms = self._confirms[lane.name]
        targets = Targets(
            [self._queues[name] for name in relay.queues.decode("ascii", "replace").split() if name in self._queues]
        )
        is_handover: bool = relay.handover
        for message in unpack_messages(relay.messages):
            receipt = confirms.issue() if self._is_held or targets.needs_receipt(message) else None
            if is_handover and targets.queues and targets.queues[0].intake is None:
                targets.queues[0].holder.adopt(message, receipt)
            else:
                targets.enqueue(message, receipt)
            if receipt is None:
                confirms.accept_next()
            elif self._is_held:
                self._held.append(receipt)
            else:
                receipt.release(True)

    def _on_relayed(self, lane: Lane, relayed: Relayed) -> None:
        self._senders[lane.name].confirm(relayed.number, relayed.multiple, relayed.accepted)
