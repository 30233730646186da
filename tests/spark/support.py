"""What the tests of the source, the sink and the jobs share."""

import contextlib

import pika
import pytest

from qcluster.spark.errors import one_line
from tests.support.waiting import eventually


def uri(cluster, login="guest:guest"):
    return ",".join(f"http://{login}@127.0.0.1:{member.http_port}" for member in cluster.members)


def declare_stream(channel, name, **arguments):
    channel.queue_declare(name, durable=True, arguments={"x-queue-type": "stream", **arguments})
    return name


def fill(cluster, stream, numbers, member=0):
    """Publishes each number as a body, and waits until the stream has them."""
    channel = cluster.connect(member).channel()
    channel.tx_select()
    for number in numbers:
        channel.basic_publish("", stream, b"%d" % number)
    channel.tx_commit()
    channel.connection.close()


def drain(channel, queue):
    """Every message of an ordinary queue, as (method, properties, body)."""
    count = channel.queue_declare(queue, passive=True).method.message_count
    messages = []
    tag = channel.basic_consume(queue, lambda _, *message: messages.append(message), auto_ack=True)
    eventually(lambda: channel.connection.process_data_events(0.01) or len(messages), count)
    channel.basic_cancel(tag)
    return messages


def read(spark, cluster, **options):
    return spark.read.format("qcluster").options(**{"uri": uri(cluster), **options}).load()


def read_stream(spark, cluster, **options):
    return spark.readStream.format("qcluster").options(**{"uri": uri(cluster), **options}).load()


@contextlib.contextmanager
def fails_with(text):
    """However Spark wraps the failure, its one line holds `text`."""
    with pytest.raises(Exception) as caught:  # noqa: PT011
        yield
    assert text in one_line(caught.value), caught.value


FULL_PROPERTIES = pika.BasicProperties(
    content_type="text/plain",
    content_encoding="utf-8",
    headers={"text": "ü", "number": -7, "flag": True, "nested": {"list": [1, "a"]}, "nothing": None},
    delivery_mode=2,
    priority=3,
    correlation_id="c",
    reply_to="r",
    expiration="600000",
    message_id="m",
    timestamp=1700000000,
    type="t",
    user_id="guest",
    app_id="a",
    cluster_id="x",
)
