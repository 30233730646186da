"""The sink: on real Spark, and called directly for the cases that need no JVM."""

from datetime import UTC, datetime

import pyarrow as pa
import pytest
from pyspark.sql.pandas.types import from_arrow_schema

from qcluster.spark.errors import PipelineError
from qcluster.spark.source import QClusterSource
from tests.spark.support import FULL_PROPERTIES, declare_stream, drain, fails_with, fill, read_stream, uri


def write(cluster, batches, **options):
    given = {key.lower(): value for key, value in {"uri": uri(cluster), **options}.items()}
    batches = iter([pa.record_batch(batches)]) if isinstance(batches, dict) else batches
    first = next(batches)
    writer = QClusterSource(given).writer(from_arrow_schema(first.schema), overwrite=False)
    writer.write(batch for source in ([first], batches) for batch in source)


def test_a_streaming_query_copies_messages_whole(spark, cluster, publisher, name, queue, tmp_path):
    publisher.basic_publish("", declare_stream(publisher, name), b"0", FULL_PROPERTIES)
    fill(cluster, name, range(1, 50))
    rows = read_stream(spark, cluster, subscribe=name, startingOffsets="earliest")
    sink = {"uri": uri(cluster), "routingKey": queue, "checkpointLocation": str(tmp_path)}
    rows.writeStream.format("qcluster").options(**sink).trigger(availableNow=True).start().awaitTermination()

    messages = drain(publisher, queue)
    assert [int(body) for _, _, body in messages] == list(range(50))
    assert vars(messages[0][1]) == vars(FULL_PROPERTIES)
    assert {properties.delivery_mode for _, properties, _ in messages} == {2}


def test_an_unroutable_row_fails_the_write(spark, cluster, name):
    rows = spark.sql(f"SELECT 'body' AS value, '{name}' AS routing_key, map('a', 'b') AS headers")
    with fails_with(f"unroutable: no queue is bound to exchange '' with routing key '{name}'"):
        rows.write.format("qcluster").option("uri", uri(cluster)).mode("append").save()


def test_options_and_columns_make_up_a_message(cluster, publisher, queue):
    columns = {
        "Value": ["text", "x" * 400_000],
        "priority": [None, 4],
        "message_timestamp": pa.array([datetime.fromtimestamp(1700000000.9, UTC), None], pa.timestamp("us", "UTC")),
        "app_id": ["overridden", None],
    }
    write(cluster, columns, uri=cluster.url(1), routingKey=queue, appId="job", headers='{"run": 7}')
    found = [(body, p.priority, p.timestamp, p.app_id, p.headers) for _, p, body in drain(publisher, queue)]
    assert found == [(b"text", None, 1700000000, "job", {"run": 7}), (b"x" * 400_000, 4, None, "job", {"run": 7})]


def test_a_write_goes_on_through_another_member_when_its_own_dies(start_cluster):
    cluster = start_cluster(3)
    channel = cluster.channel(2)
    channel.queue_declare("work", durable=True, arguments={"x-queue-type": "quorum"})

    def batches():
        for start in range(0, 3000, 1000):
            if start == 1000:
                cluster[0].kill()
            yield pa.record_batch({"value": [str(number) for number in range(start, start + 1000)]})

    # The first member's HTTP address is enough, as it names the others.
    write(cluster, batches(), uri=cluster[0].http_url, routingKey="work")
    assert [int(body) for _, _, body in drain(channel, "work")] == list(range(3000))


def test_a_refused_message_is_tried_again_and_then_fails_the_write(cluster, publisher, new_queue):
    queue = new_queue(arguments={"x-max-length": 2, "x-overflow": "reject-publish"})
    with pytest.raises(PipelineError, match="refused 1 messages"):
        write(cluster, {"value": ["a", "b", "c"]}, routingKey=queue, retryTimeoutMs="100")
    assert [body for _, _, body in drain(publisher, queue)] == [b"a", b"b"]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"body": ["x"]}, {}, "need a column named value.* they have body"),
        ({"value": [1]}, {}, "value is bigint; cast it to binary"),
        ({"value": ["x", None]}, {}, "value is null"),
        ({"value": ["x"], "key": ["k"]}, {}, "column key is no part of a message"),
        ({"value": ["x"], "priority": [256]}, {}, "priority is 256"),
        ({"value": ["x"], "message_id": ["é" * 128]}, {}, "message_id is 256 bytes"),
        ({"value": ["x"], "header_table": [b"junk"]}, {}, "headers of a row cannot be sent"),
        ({"value": ["x"]}, {"headers": "[]"}, "headers is '\\[\\]'"),
        ({"value": ["x"]}, {"routing_key": "k"}, "did you mean routingKey"),
        ({"value": ["x"]}, {"exchange": "no-such"}, "no exchange 'no-such'"),
        ({"value": ["x"]}, {"vhost": "no-such"}, "no-such"),
    ],
)
def test_a_wrong_column_or_option_is_named(cluster, columns, options, message):
    with pytest.raises(PipelineError, match=message):
        write(cluster, columns, **{"exchange": "amq.fanout", **options})


def test_a_wrong_login_is_named_without_its_password(cluster):
    with pytest.raises(PipelineError, match="refused user 'guest': ACCESS_REFUSED") as caught:
        write(cluster, {"value": ["x"]}, uri=cluster.url(0).replace(":guest", ":hunter2"), exchange="amq.fanout")
    assert "hunter2" not in str(caught.value)
