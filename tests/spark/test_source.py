"""The source on real Spark. What planning alone decides is in test_planning.py, which needs no JVM."""

import time
from datetime import UTC

from tests.spark.support import FULL_PROPERTIES, declare_stream, fails_with, fill, read, read_stream, uri
from tests.support.mqtt import MqttClient
from tests.support.waiting import eventually


def test_a_batch_read_gives_every_column(spark, cluster, publisher, name):
    declare_stream(publisher, name)
    publisher.queue_bind(name, "amq.topic", f"{name}.#")
    before = time.time()
    publisher.basic_publish("amq.topic", f"{name}.key", b"\x00\xff", FULL_PROPERTIES)
    fill(cluster, name, range(1, 1000))

    rows = read(spark, cluster, subscribe=name, minPartitions=3)
    assert rows.rdd.getNumPartitions() == 3
    first, *rest = rows.collect()

    assert [(row.offset, row.value, row.headers) for row in rest] == [(n, b"%d" % n, None) for n in range(1, 1000)]
    assert (first.stream, first.offset, first.value) == (name, 0, b"\x00\xff")
    assert (first.exchange, first.routing_key) == ("amq.topic", f"{name}.key")
    assert before - 1 <= first.timestamp.astimezone(UTC).timestamp() <= time.time() + 1
    assert first.headers == {"text": "ü", "number": "-7", "flag": "true", "nested": '{"list":[1,"a"]}', "nothing": None}
    sent = {key: value for key, value in vars(FULL_PROPERTIES).items() if key != "headers"}
    assert {key: first["message_timestamp" if key == "timestamp" else key] for key in sent} == sent


def test_an_ordinary_queue_is_refused_at_load_with_the_way_to_tap_it(spark, cluster, queue):
    with fails_with("set the options exchange and bindingKey"):
        read_stream(spark, cluster, subscribe=queue)


def test_a_tap_sees_live_traffic_and_leaves_the_queue_alone(spark, cluster, publisher, name, bound_queue, tmp_path):
    queue = bound_queue("amq.topic", f"{name}.*")
    rows = read_stream(spark, cluster, subscribe=name, exchange="amq.topic", bindingKey=f"{name}.wanted")
    publisher.basic_publish("amq.topic", f"{name}.wanted", b"early")
    query = rows.writeStream.format("memory").queryName(name).option("checkpointLocation", str(tmp_path)).start()
    try:
        publisher.basic_publish("amq.topic", f"{name}.other", b"other")
        publisher.basic_publish("amq.topic", f"{name}.wanted", b"late")
        query.processAllAvailable()
        eventually(lambda: [row.value for row in spark.table(name).orderBy("offset").collect()], [b"early", b"late"])
    finally:
        query.stop()
    assert publisher.queue_declare(queue, passive=True).method.message_count == 3


def test_a_password_stays_out_of_plans(spark, cluster, publisher, name, capsys):
    declare_stream(publisher, name)
    read_stream(spark, cluster, subscribe=name).explain(extended=True)
    # A session that is not ours hides only the option's other name.
    plain = spark.newSession()
    plain.conf.set("spark.sql.redaction.options.regex", "(?i)url")
    plain.readStream.format("qcluster").options(url=uri(cluster), subscribe=name).load().explain(extended=True)
    plans = capsys.readouterr().out
    assert name in plans and "guest" not in plans


def test_mqtt_traffic_is_read_from_a_stream_that_is_bound_to_its_topics(spark, cluster, publisher, name):
    publisher.queue_bind(declare_stream(publisher, name), "amq.topic", f"{name}.*.temperature")
    sensor = MqttClient(cluster[1].mqtt_port).connect()
    sensor.publish(f"{name}/attic/temperature", b"21", content_type="text/plain", user=[("unit", "C")])
    sensor.leave()
    (row,) = read(spark, cluster, subscribe=name).collect()
    assert (row.routing_key, row.value) == (f"{name}.attic.temperature", b"21")
    assert (row.content_type, row.headers) == ("text/plain", {"unit": "C"})
