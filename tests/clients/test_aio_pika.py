"""Everyday flows through aio-pika, whose codec and habits differ from pika's."""

import asyncio

import aio_pika
import pytest

from tests.support.clients import numbered


def run(cluster, flow):
    """Run flow(first, second, third), with a confirming channel to each member."""

    async def main():
        async with (
            await aio_pika.connect(cluster.url(0)) as first,
            await aio_pika.connect(cluster.url(1)) as second,
            await aio_pika.connect(cluster.url(2)) as third,
        ):
            return await flow(*[await each.channel(on_return_raises=True) for each in (first, second, third)])

    return asyncio.run(main())


def test_concurrent_publishes_are_confirmed_and_consumed(cluster, name):
    async def flow(publisher, declarer, reader):
        queue = await declarer.declare_queue(name, durable=True)
        await queue.bind(await declarer.declare_exchange(name, aio_pika.ExchangeType.TOPIC), "task.#")
        exchange = await publisher.get_exchange(name)
        await asyncio.gather(*(exchange.publish(aio_pika.Message(body), "task.new") for body in numbered(200)))
        await reader.set_qos(prefetch_count=10)
        bodies = []
        async with (await reader.get_queue(name)).iterator() as messages:
            async for message in messages:
                async with message.process():
                    bodies.append(message.body)
                if len(bodies) == 200:
                    break
        return bodies

    assert sorted(run(cluster, flow), key=int) == numbered(200)


def test_a_request_is_answered_through_a_private_queue(cluster, name):
    async def flow(client, _, server):
        async def answer(request):
            reply = aio_pika.Message(request.body.upper(), correlation_id=request.correlation_id)
            await server.default_exchange.publish(reply, request.reply_to)

        await (await server.declare_queue(name, auto_delete=True)).consume(answer, no_ack=True)
        replies = asyncio.Queue()
        private = await client.declare_queue(exclusive=True)
        await private.consume(replies.put, no_ack=True)
        request = aio_pika.Message(b"ping", correlation_id="7", reply_to=private.name)
        await client.default_exchange.publish(request, name)
        return await replies.get()

    reply = run(cluster, flow)
    assert (reply.body, reply.correlation_id) == (b"PING", "7")


def test_returns_and_channel_errors_become_the_librarys_exceptions(cluster, name):
    async def flow(first, second, _):
        with pytest.raises(aio_pika.exceptions.PublishError):
            await first.default_exchange.publish(aio_pika.Message(b"m"), name, mandatory=True)
        with pytest.raises(aio_pika.exceptions.ChannelNotFoundEntity):
            await second.get_queue(name)

    run(cluster, flow)
