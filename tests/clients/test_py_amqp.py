"""Everyday flows through py-amqp, the client under Kombu and Celery."""

import contextlib

import amqp
import pytest

from tests.support.clients import numbered
from tests.support.ports import HOST
from tests.support.waiting import PATIENCE_S


@pytest.fixture
def channel_to(cluster, new_name):
    """Asks for `new_name` so as to close before its clean-up, since py-amqp raises on an unexpected cancel."""
    with contextlib.ExitStack() as stack:

        def open_channel(member, **options):
            connection = amqp.Connection(f"{HOST}:{cluster.port(member)}", confirm_publish=True, **options)
            return stack.enter_context(connection).channel()

        yield open_channel


@pytest.mark.parametrize("login_method", ["PLAIN", "AMQPLAIN"])
def test_a_worker_that_consumes_with_nowait_gets_every_task(channel_to, name, login_method):
    publisher, declarer, worker = (channel_to(member, login_method=login_method) for member in range(3))
    declarer.exchange_declare(name, "direct", auto_delete=False)
    declarer.queue_declare(name, auto_delete=False)
    declarer.queue_bind(name, name, "task")
    tasks = []
    worker.basic_qos(0, 4, False)
    worker.basic_consume(name, consumer_tag="worker", callback=tasks.append, nowait=True)
    for body in numbered(20):
        publisher.basic_publish(amqp.Message(body, application_headers={"retries": 0, "eta": None}), name, "task")
    for seen in range(20):
        while len(tasks) <= seen:
            worker.connection.drain_events(PATIENCE_S)
        worker.basic_ack(tasks[seen].delivery_tag)
    assert [task.body for task in tasks] == numbered(20)
    assert tasks[0].headers == {"retries": 0, "eta": None}


def test_a_channel_is_revived_after_an_error(channel_to, name):
    channel = channel_to(1)
    with pytest.raises(amqp.NotFound):
        channel.queue_declare(name, passive=True)
    assert channel.queue_declare(name, auto_delete=False) == (name, 0, 0)


def test_a_worker_hears_that_its_queue_was_deleted(channel_to, queue):
    worker, cancelled = channel_to(2), []
    tag = worker.basic_consume(queue, callback=lambda message: None, on_cancel=cancelled.append)
    channel_to(0).queue_delete(queue)
    worker.connection.drain_events(PATIENCE_S)
    assert cancelled == [tag]


def test_a_bad_login_becomes_the_librarys_exception(channel_to):
    with pytest.raises(amqp.AccessRefused):
        channel_to(0, password="wrong")
