"""What a channel does for each method that is not a publish or an ack. Each returns its reply."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from typing import Any

from qcluster.amqp.client import Client
from qcluster.amqp.deliveries import ChannelConsumer, Deliveries
from qcluster.amqp.publisher import Publisher
from qcluster.amqp.transaction import Transaction
from qcluster.broker import reply_to
from qcluster.broker.session import MAX_COUNT
from qcluster.loop.pending import Pending, after_batches
from qcluster.queues.receipts import AwaitedReceipt
from qcluster.queues.settlement import REJECTED, REQUEUED, RETURNED
from qcluster.wire import methods
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.fields import Reader
from qcluster.wire.method import Method
from qcluster.wire.text import encode_text


class Commands:
    def __init__(self, client: Client, deliveries: Deliveries, publisher: Publisher) -> None:
        self._client = client
        self._session = client.session
        self._deliveries = deliveries
        self._publisher = publisher
        self._channel = deliveries.channel
        self._last_queue = ""
        self._reply_tag = ""
        self._is_ended = False

    async def run(self, method: Method) -> None:
        handler = _HANDLERS.get(type(method))
        if handler is None:
            raise AmqpError(Reply.COMMAND_INVALID, f"a client may not send {method.NAME} on a channel")
        cancelled = self._deliveries.postponed_cancels = list[str]()
        reply = await handler(self, method)
        if reply is not None:
            self._reply(method, reply)
        self._deliveries.postponed_cancels = None
        if not self._is_ended:
            for tag in cancelled:
                self._deliveries.notify_cancelled(tag)

    async def end(self) -> None:
        """Cancel the consumers and requeue what they held. It is done when every member can tell."""
        deliveries = self._deliveries
        self._is_ended = True
        self._publisher.close()
        subscriptions = [consumer.subscription for consumer in deliveries.consumers.values() if consumer.subscription]
        deliveries.consumers.clear()
        self._roll_back()
        deliveries.requeue_all()
        await self._session.unsubscribe(subscriptions, has_settled=deliveries.last_tag > 0)

    def _reply(self, method: Method, reply: Method) -> None:
        if not self._is_ended and not getattr(method, "nowait", False):
            self._client.send(self._channel, reply)

    def _queue_name(self, name: str) -> str:
        if not name and not self._last_queue:
            raise AmqpError(Reply.NOT_FOUND, "no previously declared queue")
        return _clean(name) or self._last_queue

    def _complete_binding(self, method: methods.QueueBind | methods.QueueUnbind) -> None:
        if not method.queue and not method.routing_key:
            method.routing_key = self._last_queue
        method.queue, method.exchange = self._queue_name(method.queue), _clean(method.exchange)

    async def _flow(self, method: methods.ChannelFlow) -> Method:
        if not method.active:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "active=false")
        return methods.ChannelFlowOk(True)

    async def _access(self, method: methods.AccessRequest) -> Method:
        return methods.AccessRequestOk(1)

    async def _declare_exchange(self, method: methods.ExchangeDeclare) -> Method:
        method.exchange = _new_name(method.exchange)
        if method.passive:
            self._session.check_exchange(method.exchange)
        else:
            await self._session.change(method)
        return methods.ExchangeDeclareOk()

    async def _delete_exchange(self, method: methods.ExchangeDelete) -> Method:
        method.exchange = _clean(method.exchange)
        await self._session.change(method)
        return methods.ExchangeDeleteOk()

    async def _bind_exchange(self, method: methods.ExchangeBind | methods.ExchangeUnbind) -> Method:
        method.source, method.destination = _clean(method.source), _clean(method.destination)
        await self._session.change(method)
        return methods.ExchangeBindOk() if isinstance(method, methods.ExchangeBind) else methods.ExchangeUnbindOk()

    async def _declare_queue(self, method: methods.QueueDeclare) -> Method:
        method.queue = _new_name(method.queue)
        status = await self._session.declare_queue(method)
        self._last_queue = status.name
        return methods.QueueDeclareOk(status.name, status.messages, status.consumers)

    async def _bind_queue(self, method: methods.QueueBind) -> Method:
        self._complete_binding(method)
        await self._session.bind_queue(method)
        return methods.QueueBindOk()

    async def _unbind_queue(self, method: methods.QueueUnbind) -> Method:
        self._complete_binding(method)
        await self._session.unbind_queue(method)
        return methods.QueueUnbindOk()

    async def _purge_queue(self, method: methods.QueuePurge) -> Method:
        return methods.QueuePurgeOk(await self._session.purge_queue(self._queue_name(method.queue)))

    async def _delete_queue(self, method: methods.QueueDelete) -> Method:
        method.queue = self._queue_name(method.queue)
        return methods.QueueDeleteOk(await self._session.delete_queue(method))

    async def _qos(self, method: methods.BasicQos) -> Method:
        if method.prefetch_size:
            raise AmqpError(Reply.NOT_IMPLEMENTED, f"prefetch_size!=0 ({method.prefetch_size})")
        self._deliveries.set_prefetch(method.prefetch_count, method.global_)
        return methods.BasicQosOk()

    async def _consume(self, method: methods.BasicConsume) -> None:
        tag = method.consumer_tag or self._session.new_name("amq.ctag-")
        if tag in self._deliveries.consumers:
            raise AmqpError(Reply.NOT_ALLOWED, f"attempt to reuse consumer tag '{tag}'")
        method.queue = self._queue_name(method.queue)
        if method.queue == reply_to.PSEUDO_QUEUE:
            method.queue = await self._open_reply_queue(tag, method)
        if self._is_ended:
            return
        consumer = ChannelConsumer(self._deliveries, tag, method.no_ack)
        subscription = self._session.subscribe(method, consumer)
        consumer.attach(subscription)
        await self._session.establish(subscription)
        self._reply(method, methods.BasicConsumeOk(tag))
        if not subscription.is_ended:
            subscription.start()
        elif not self._is_ended:
            consumer.cancelled()

    async def _open_reply_queue(self, tag: str, method: methods.BasicConsume) -> str:
        if not method.no_ack:
            raise AmqpError(Reply.PRECONDITION_FAILED, "reply consumer cannot acknowledge")
        if self._publisher.reply_address:
            raise AmqpError(Reply.PRECONDITION_FAILED, "reply consumer already set")
        self._reply_tag = tag
        self._publisher.reply_address = await self._session.open_reply_queue(method)
        return self._publisher.reply_address

    async def _cancel(self, method: methods.BasicCancel) -> Method:
        # What was published before the cancel, in the same read, still gets its turn.
        await after_batches(self._client.loop)
        if method.consumer_tag == self._reply_tag:
            self._reply_tag = self._publisher.reply_address = ""
        consumer = self._deliveries.consumers.pop(method.consumer_tag, None)
        if consumer is not None and consumer.subscription is not None:
            await self._session.unsubscribe([consumer.subscription])
        return methods.BasicCancelOk(method.consumer_tag)

    async def _get(self, method: methods.BasicGet) -> Method | None:
        while (caught_up := self._client.caught_up()) is not None:
            await caught_up
        if not method.no_ack and self._deliveries.is_full():
            why = f"this channel has {self._deliveries.unacked_bytes} bytes unacknowledged (max-unacked-bytes)"
            raise AmqpError(Reply.PRECONDITION_FAILED, why)
        fetched = await self._session.get(self._queue_name(method.queue))
        if fetched is None:
            self._deliveries.counts.found_empty()
            return methods.BasicGetEmpty()
        message = fetched.message
        if self._is_ended or self._client.is_muted:
            fetched.inbox.settle(message.seq, RETURNED)
            return None
        tag = self._deliveries.record(fetched.inbox, message, None, method.no_ack, fetched.queue_counts)
        address = Reader(message.address)
        remaining = min(fetched.remaining, MAX_COUNT)
        reply = methods.BasicGetOk(tag, message.redelivered, address.shortstr(), address.shortstr(), remaining)
        self._client.send_with_content(self._channel, reply, message)
        return None

    async def _reject(self, method: methods.BasicReject | methods.BasicNack) -> None:
        multiple = isinstance(method, methods.BasicNack) and method.multiple
        taken = self._deliveries.take(method.delivery_tag, multiple)
        outcome = REQUEUED if method.requeue else REJECTED
        if self._publisher.transaction is None:
            self._deliveries.settle(taken, outcome)
        else:
            self._publisher.transaction.settlements.append((taken, outcome))

    async def _recover(self, method: methods.BasicRecover | methods.BasicRecoverAsync) -> Method | None:
        if not method.requeue:
            raise AmqpError(Reply.NOT_IMPLEMENTED, "requeue=false")
        self._deliveries.requeue_all()
        return methods.BasicRecoverOk() if isinstance(method, methods.BasicRecover) else None

    async def _select_confirms(self, method: methods.ConfirmSelect) -> Method:
        if self._publisher.transaction is not None:
            raise AmqpError(Reply.PRECONDITION_FAILED, "cannot switch from tx to confirm mode")
        self._publisher.select_confirms()
        return methods.ConfirmSelectOk()

    async def _select_tx(self, method: methods.TxSelect) -> Method:
        if self._publisher.confirms is not None:
            raise AmqpError(Reply.PRECONDITION_FAILED, "cannot switch from confirm to tx mode")
        self._publisher.transaction = self._publisher.transaction or Transaction()
        return methods.TxSelectOk()

    async def _commit(self, method: methods.TxCommit) -> Method:
        transaction = self._transaction()
        self._publisher.renew_transaction()
        accepted: Pending[bool] = Pending(self._client.loop)
        receipt = AwaitedReceipt(accepted)
        for route, message, is_mandatory in transaction.publishes:
            self._publisher.send(route, message, is_mandatory, receipt)
        receipt.release(True)
        # The acks wait for the publishes, so that a crash cannot lose a message that was being moved.
        is_whole = await accepted
        for deliveries, outcome in transaction.settlements:
            self._deliveries.settle(deliveries, outcome if is_whole else REQUEUED)
        if not is_whole:
            raise AmqpError(Reply.PRECONDITION_FAILED, "partial tx completion")
        if transaction.settlements:
            await self._session.propagate()
        return methods.TxCommitOk()

    async def _rollback(self, method: methods.TxRollback) -> Method:
        self._transaction()
        self._roll_back()
        return methods.TxRollbackOk()

    def _transaction(self) -> Transaction:
        if self._publisher.transaction is None:
            raise AmqpError(Reply.PRECONDITION_FAILED, "channel is not transactional")
        return self._publisher.transaction

    def _roll_back(self) -> None:
        if self._publisher.transaction is not None:
            for deliveries, _ in self._publisher.transaction.settlements:
                self._deliveries.put_back(deliveries)
            self._publisher.renew_transaction()


def _clean(name: str) -> str:
    return name.replace("\n", "").replace("\r", "")


def _new_name(name: str) -> str:
    try:
        encode_text(name).decode()
    except UnicodeDecodeError:
        raise AmqpError(Reply.FRAME_ERROR, f"the name {name!r} is not valid UTF-8") from None
    return _clean(name)


_HANDLERS: dict[type[Method], Callable[[Commands, Any], Coroutine[Any, Any, Method | None]]] = {
    methods.ChannelFlow: Commands._flow,
    methods.AccessRequest: Commands._access,
    methods.ExchangeDeclare: Commands._declare_exchange,
    methods.ExchangeDelete: Commands._delete_exchange,
    methods.ExchangeBind: Commands._bind_exchange,
    methods.ExchangeUnbind: Commands._bind_exchange,
    methods.QueueDeclare: Commands._declare_queue,
    methods.QueueBind: Commands._bind_queue,
    methods.QueueUnbind: Commands._unbind_queue,
    methods.QueuePurge: Commands._purge_queue,
    methods.QueueDelete: Commands._delete_queue,
    methods.BasicQos: Commands._qos,
    methods.BasicConsume: Commands._consume,
    methods.BasicCancel: Commands._cancel,
    methods.BasicGet: Commands._get,
    methods.BasicReject: Commands._reject,
    methods.BasicNack: Commands._reject,
    methods.BasicRecover: Commands._recover,
    methods.BasicRecoverAsync: Commands._recover,
    methods.ConfirmSelect: Commands._select_confirms,
    methods.TxSelect: Commands._select_tx,
    methods.TxCommit: Commands._commit,
    methods.TxRollback: Commands._rollback,
}
