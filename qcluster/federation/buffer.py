"""What an exchange's link keeps upstream: a queue, fed by one of two exchanges, A and B, which has the bindings.

    source exchange --bindings--> A or B --> queue

To assert its bindings, a link fills the side that is not in use and then deletes the other. So a key that is
wanted before and after is bound throughout. The upstream itself shows which side is in use.
"""

from __future__ import annotations

import hashlib

from qcluster.broker.upstreams import NO_ACK, Plan
from qcluster.federation.bindings import Interest, Interests
from qcluster.federation.connection import COMMAND_CHANNEL, Connection, LinkError
from qcluster.federation.forwarder import MESSAGE_CHANNEL
from qcluster.topology.hops import PURPOSE, UPSTREAM_TYPE, HopRule
from qcluster.wire import methods
from qcluster.wire.errors import Reply
from qcluster.wire.method import Method
from qcluster.wire.text import MAX_SHORTSTR_BYTES, encode_text

BINDINGS_PER_TURN = 500
POLL_S = 0.05
# How long the consumer of a connection that has just been closed may still be counted.
LINGER_S = 1.0
_SIDES = ("A", "B")
_SPARE = " spare"
_OURS = {PURPOSE: "federation"}


def queue_name(plan: Plan, upstream_vhost: str) -> str:
    home = plan.home
    name = f"federation: {home.source} -> {plan.node_name}"
    if home.vhost != upstream_vhost:
        name += f":{home.vhost}:{home.name}"
    elif home.name != home.source:
        name += f":{home.name}"
    encoded, room = encode_text(name), MAX_SHORTSTR_BYTES - len(_SPARE)
    if len(encoded) <= room:
        return name
    return f"{encoded[: room - 17].decode(errors='ignore')} {hashlib.sha256(encoded).hexdigest()[:16]}"


class Buffer:
    def __init__(self, connection: Connection, plan: Plan, has_hop_rules: bool = True) -> None:
        self.queue = queue_name(plan, connection.uri.vhost)
        # False for an upstream without the federation plugin.
        self.has_hop_rules = has_hop_rules
        self._connection = connection
        self._plan = plan
        self._side = _SIDES[0]

    async def set_up(self, interests: Interests) -> None:
        spare = self.queue + _SPARE
        source = methods.ExchangeDeclare(self._plan.home.source, passive=True)
        await self._connection.call(source, methods.ExchangeDeclareOk)
        try:
            await self._declare(self.queue)
        except LinkError as error:
            if error.code != Reply.PRECONDITION_FAILED or await self._look_at(self.queue) is None:
                raise
            # A queue's arguments cannot change. New messages wait in a spare one while it is emptied and made again.
            if await self._look_at(spare) is None:
                await self._declare(spare)
            await self.switch(interests, spare)
            await self._empty_and_delete(self.queue)
            await self._declare(self.queue)
        if await self._look_at(spare) is None:
            # First, so that messages do not wait for thousands of bindings.
            await self._consume(self.queue)
            await self.switch(interests, self.queue)
        else:
            await self.switch(interests, self.queue)
            await self._empty_and_delete(spare)
            await self._consume(self.queue)

    async def switch(self, interests: Interests, queue: str) -> None:
        interests.take_changes()
        wanted = dict.fromkeys(interests.wanted, True)
        present = [side for side in _SIDES if await self._has(side)]
        if len(present) == len(_SIDES):
            # A switch was cut short, and either side may be the incomplete one. Make one whole.
            await self._fill(present[0], interests, wanted, queue)
            await self._delete(present.pop())
        self._side = next(side for side in _SIDES if side not in present)
        await self._create(self._side)
        await self._fill(self._side, interests, wanted, queue)
        for side in present:
            await self._delete(side)

    async def update(self, interests: Interests, changes: list[tuple[Interest, bool]]) -> None:
        """It fails if the source or the side in use has gone, even without changes."""
        await self._bind(self._side, interests, changes)

    async def remove(self, keeps_messages: bool) -> None:
        """Unless another link uses it: two upstreams may be one broker."""
        deadline = self._connection.loop.now + LINGER_S
        while (found := await self._look_at(self.queue)) and found.consumer_count:
            if self._connection.loop.now > deadline:
                return
            await self._connection.wait(POLL_S)
        for side in _SIDES:
            await self._delete(side)
        for queue in (self.queue, self.queue + _SPARE):
            if await self._look_at(queue) is None:
                continue
            if keeps_messages:
                await self._empty_and_delete(queue)
            else:
                await self._connection.call(methods.QueueDelete(queue), methods.QueueDeleteOk)

    async def _declare(self, queue: str) -> None:
        declare = methods.QueueDeclare(queue, durable=True, arguments=self._plan.queue_arguments | _OURS)
        await self._connection.call(declare, methods.QueueDeclareOk)

    async def _look_at(self, queue: str) -> methods.QueueDeclareOk | None:
        return await self._connection.find(methods.QueueDeclare(queue, passive=True), methods.QueueDeclareOk)

    async def _consume(self, queue: str) -> None:
        consume = methods.BasicConsume(queue, self._plan.consumer_tag, no_ack=self._plan.ack_mode == NO_ACK)
        await self._connection.consume(consume, self._plan.prefetch)

    async def _empty_and_delete(self, queue: str) -> None:
        """Nothing may be bound to it any more."""
        connection, look = self._connection, methods.QueueDeclare(queue, passive=True)
        deadline = connection.loop.now + LINGER_S
        while True:
            # On the channel that acknowledges, so that the count includes what was given back.
            found = await connection.call(look, methods.QueueDeclareOk, MESSAGE_CHANNEL)
            if not (found.message_count or found.consumer_count):
                break
            if not found.message_count and connection.loop.now > deadline:
                raise LinkError(f"the upstream's queue '{queue}' must be replaced, and has another consumer")
            await self._consume(queue)
            await connection.wait(POLL_S)
            await connection.cancel(self._plan.consumer_tag)
        await connection.call(methods.QueueDelete(queue), methods.QueueDeleteOk)

    def _exchange(self, side: str) -> str:
        return f"{self.queue} {side}"

    async def _has(self, side: str) -> bool:
        look = methods.ExchangeDeclare(self._exchange(side), passive=True)
        return await self._connection.find(look, methods.ExchangeDeclareOk) is not None

    async def _create(self, side: str) -> None:
        plan = self._plan
        declare = methods.ExchangeDeclare(self._exchange(side), "fanout", durable=True, auto_delete=True, internal=True)
        declare.arguments = dict(_OURS)
        if self.has_hop_rules:
            declare.type = UPSTREAM_TYPE
            declare.arguments |= HopRule(plan.max_hops, plan.cluster_name, plan.home.vhost).to_arguments()
        try:
            await self._connection.call(declare, methods.ExchangeDeclareOk)
        except LinkError as error:
            if not self.has_hop_rules or f"exchange type '{UPSTREAM_TYPE}'" not in str(error):
                raise
            # Older RabbitMQs close the whole connection for this. Then the next one knows.
            self.has_hop_rules = False
            await self._create(side)

    async def _delete(self, side: str) -> None:
        await self._connection.find(methods.ExchangeDelete(self._exchange(side)), methods.ExchangeDeleteOk)

    async def _fill(self, side: str, interests: Interests, wanted: dict[Interest, bool], queue: str) -> None:
        await self._connection.call(methods.QueueBind(queue, self._exchange(side)), methods.QueueBindOk)
        await self._bind(side, interests, list(wanted.items()))

    async def _bind(self, side: str, interests: Interests, changes: list[tuple[Interest, bool]]) -> None:
        exchange, source = self._exchange(side), self._plan.home.source
        for at in range(0, max(len(changes), 1), BINDINGS_PER_TURN):
            batch: list[Method] = [
                (methods.ExchangeBind if is_wanted else methods.ExchangeUnbind)(
                    exchange, source, interest.routing_key, nowait=True, arguments=interests.arguments(interest, side)
                )
                for interest, is_wanted in changes[at : at + BINDINGS_PER_TURN]
            ]
            batch.append(methods.ExchangeDeclare(source, passive=True, nowait=True))
            look = methods.ExchangeDeclare(exchange, passive=True)
            await self._connection.call_after(batch, look, methods.ExchangeDeclareOk, COMMAND_CHANNEL)
