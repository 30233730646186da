"""The readers against real members, called as Spark calls them. This needs no JVM, so it can afford many cases."""

import json
import pickle
import time

import pytest
from pyspark.sql.datasource import InputPartition
from pyspark.sql.streaming.datasource import ReadAllAvailable

from qcluster.spark.api import Api
from qcluster.spark.errors import PipelineError
from qcluster.spark.readers import share
from qcluster.spark.schema import SCHEMA
from qcluster.spark.source import QClusterSource
from tests.spark.support import declare_stream, fill, uri
from tests.support.waiting import eventually


def source(cluster, **options):
    given = {"uri": uri(cluster), **options}
    return QClusterSource({key.lower(): str(value) for key, value in given.items() if value is not None})


def rows_of(reader, partitions):
    batches = [batch for part in partitions for batch in reader.read(pickle.loads(pickle.dumps(part)))]
    return [(row["stream"], row["offset"], int(row["value"])) for batch in batches for row in batch.to_pylist()]


def batch_values(cluster, **options):
    loaded = source(cluster, **options)
    reader = loaded.reader(loaded.schema())
    return [value for _, _, value in rows_of(reader, reader.partitions())]


class Query:
    """Keeps a checkpoint, and makes a new reader for each step, as a restart would."""

    def __init__(self, cluster, **options):
        self.cluster, self.options = cluster, options
        self.offset = self.reader().initialOffset()

    def reader(self):
        return source(self.cluster, **self.options).streamReader(SCHEMA)

    def plan(self):
        reader = self.reader()
        start, self.offset = (
            self.offset,
            json.loads(json.dumps(reader.latestOffset(self.offset, reader.getDefaultReadLimit()))),
        )
        reader.stop()
        return start, self.offset

    def run(self, start, end):
        reader = self.reader()
        return [value for _, _, value in rows_of(reader, reader.partitions(start, end))]

    def step(self):
        return self.run(*self.plan())


@pytest.fixture
def stream(cluster, publisher, name):
    fill(cluster, declare_stream(publisher, name), range(10))
    return name


def test_a_batch_is_bounded_by_offsets(cluster, stream):
    assert batch_values(cluster, subscribe=stream) == list(range(10))
    bounds = {"startingOffsets": json.dumps({stream: 3}), "endingOffsets": json.dumps({stream: {"0": 7}})}
    assert batch_values(cluster, subscribe=stream, minPartitions=3, **bounds) == [3, 4, 5, 6]


def test_a_batch_is_bounded_by_times(cluster, stream):
    def next_millisecond():
        now_ms = int(time.time() * 1000) + 2
        eventually(lambda: time.time() * 1000 > now_ms + 2)
        return now_ms

    since = next_millisecond()
    fill(cluster, stream, [10, 11])
    until = next_millisecond()
    fill(cluster, stream, [12])
    assert batch_values(cluster, subscribe=stream, startingTimestamp=since, endingTimestamp=until) == [10, 11]
    assert batch_values(cluster, subscribe=stream, startingTimestamp="2999-01-01") == []


def test_a_long_range_spans_blocks_and_partitions(cluster, publisher, name):
    declare_stream(publisher, name)
    for number in range(30):
        publisher.basic_publish("", name, b"%d" % number + b" " * 600_000)
    reader = source(cluster, subscribe=name, maxRecordsPerPartition=12).reader(SCHEMA)
    assert len(reader.partitions()) == 3
    assert rows_of(reader, reader.partitions()) == [(name, number, number) for number in range(30)]


def test_the_partition_that_spark_makes_up_is_empty(cluster, stream):
    assert rows_of(source(cluster, subscribe=stream).reader(SCHEMA), [InputPartition(None), None]) == []


def test_latest_is_fixed_by_the_first_batch_and_a_replay_reads_the_same(cluster, stream):
    query = Query(cluster, subscribe=stream)
    first = query.plan()
    fill(cluster, stream, [10, 11])
    second = query.plan()
    fill(cluster, stream, [12])
    assert first[0] == query.reader().initialOffset()
    assert (query.run(*first), query.run(*second), query.step()) == ([], [10, 11], [12])
    start, end = query.plan()
    assert end == start


def test_the_rate_limit_is_shared_between_streams(cluster, publisher, stream):
    fill(cluster, declare_stream(publisher, f"{stream}-b"), [100])
    query = Query(cluster, subscribePattern=f"{stream}.*", startingOffsets="earliest", maxOffsetsPerTrigger=4)
    assert [query.step() for _ in range(4)] == [[0, 1, 2, 100], [3, 4, 5, 6], [7, 8, 9], []]
    assert share({"a": 5, "b": 5, "c": 0}, 1) == {"a": 1, "b": 0, "c": 0}


def test_available_now_stops_at_what_was_there(cluster, stream):
    reader = source(cluster, subscribe=stream, startingOffsets="earliest").streamReader(SCHEMA)
    reader.prepareForTriggerAvailableNow()
    fill(cluster, stream, [10])
    end = reader.latestOffset(reader.initialOffset(), ReadAllAvailable())
    assert end["streams"][stream]["next"] == 10
    assert reader.latestOffset(end, ReadAllAvailable()) == end


def test_a_stream_that_appears_later_is_read_from_its_start(cluster, publisher, name):
    query = Query(cluster, subscribePattern=f"{name}-.")
    assert query.step() == []
    fill(cluster, declare_stream(publisher, f"{name}-a"), [1, 2])
    fill(cluster, declare_stream(publisher, f"{name}-ab"), [3])
    assert query.step() == [1, 2]


def test_a_stream_that_is_deleted_or_made_again_is_data_loss(cluster, publisher, stream):
    query = Query(cluster, subscribe=stream, startingOffsets="earliest")
    planned = query.plan()
    publisher.queue_delete(stream)
    for step in (query.plan, lambda: query.run(*planned)):
        with pytest.raises(PipelineError, match=r"was deleted.*failOnDataLoss"):
            step()
    # Longer than the first, so that only its identity tells them apart.
    fill(cluster, declare_stream(publisher, stream), range(100, 120))
    for step in (query.plan, lambda: query.run(*planned)):
        with pytest.raises(PipelineError, match=r"made again.*failOnDataLoss"):
            step()
    query.options["failOnDataLoss"] = "false"
    assert (query.run(*planned), query.step()) == ([], list(range(100, 120)))


def test_offsets_that_retention_took_are_data_loss(cluster, publisher, name):
    fill(cluster, declare_stream(publisher, name, **{"x-max-length-bytes": 1000}), [0])
    query = Query(cluster, subscribe=name, startingOffsets="earliest")
    planned = query.plan()
    batch = source(cluster, subscribe=name).reader(SCHEMA)
    from_earliest = batch.partitions()
    for number in range(1, 5):
        publisher.basic_publish("", name, b"%d" % number + b" " * 200_000)
    for member in range(3):
        path = f"/api/streams/%2F/{name}/records?offset=0"
        eventually(lambda: cluster[member].get(path).headers["Stream-First"], "4")  # noqa: B023

    with pytest.raises(PipelineError, match=r"offsets 0 to 0 .* retention"):
        query.run(*planned)
    with pytest.raises(PipelineError, match=r"offsets 1 to 3 .* retention"):
        query.plan()
    assert rows_of(batch, from_earliest) == []
    query.options["failOnDataLoss"] = "false"
    assert (query.run(*planned), query.step()) == ([], [4])


def test_any_member_serves_a_stream_that_it_has_no_replica_of(cluster, publisher, name):
    fill(cluster, declare_stream(publisher, name, **{"x-initial-cluster-size": 1}), range(3))
    assert [batch_values(cluster, uri=member.http_url, subscribe=name) for member in cluster.members] == [[0, 1, 2]] * 3


def test_a_read_goes_on_when_its_member_dies(start_cluster):
    cluster = start_cluster(3)
    channel = cluster.channel(1)
    declare_stream(channel, "events")
    for number in range(20):
        channel.basic_publish("", "events", b"%d" % number + b" " * 1_000_000)
    reader = source(cluster, subscribe="events").reader(SCHEMA)
    batches = reader.read(reader.partitions()[0])
    offsets = next(batches)["offset"].to_pylist()
    # More is left than the one block that is fetched ahead.
    assert len(offsets) < 8
    cluster[0].kill()
    assert offsets + [offset for batch in batches for offset in batch["offset"].to_pylist()] == list(range(20))

    # A lone survivor can vouch neither for the end of a stream nor for the absence of one.
    cluster[1].kill()
    cluster.await_members(cluster[2])
    api = Api(source(cluster, subscribe="events", retryTimeoutMs=0).reader(SCHEMA)._subscription.target)
    for stream in ("events", "unknown"):
        with pytest.raises(PipelineError, match=r"no member .* majority"):
            api.bounds(stream)


def test_the_login_can_come_from_the_environment(cluster, stream, monkeypatch):
    monkeypatch.setenv("QCLUSTER_URL", cluster[0].http_url)
    monkeypatch.setenv("QCLUSTER_PASSWORD", "hunter2")
    with pytest.raises(PipelineError, match="refused the login of user 'guest'") as caught:
        batch_values(cluster, uri=None, subscribe=stream)
    assert "hunter2" not in str(caught.value)
    assert batch_values(cluster, uri=None, subscribe=stream, password="guest") == list(range(10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"startingOffset": "earliest"}, "startingoffset is not an option .* did you mean startingOffsets"),
        ({"subscribe": None}, "subscribe or subscribePattern"),
        ({"subscribe": "no-such"}, "no stream 'no-such' in vhost '/'"),
        ({"subscribe": "x" * 300, "exchange": "amq.topic"}, "longer than 255 bytes"),
        ({"subscribe": None, "subscribePattern": "("}, "subscribePattern is '\\('"),
        ({"subscribe": None, "subscribePattern": "no-such"}, "matches the option subscribePattern"),
        ({"subscribePattern": ".*"}, "exclude each other"),
        ({"vhost": "no-such"}, "no-such"),
        ({"startingOffsets": "latest"}, "cannot be latest in a batch"),
        ({"startingOffsets": "[1]"}, "startingOffsets is '\\[1\\]'"),
        ({"startingOffsets": '{"other": 1}'}, "names 'other'"),
        ({"startingOffsets": '{"STREAM": 11}'}, "has no offset 11"),
        ({"startingOffsets": '{"STREAM": 5}', "endingOffsets": '{"STREAM": 4}'}, "before its start"),
        ({"startingTimestamp": "noon"}, "startingTimestamp is 'noon'"),
        ({"minPartitions": "0"}, "minPartitions is '0'"),
        ({"failOnDataLoss": "no"}, "failOnDataLoss is 'no'"),
        ({"bindingKey": "#"}, "bindingKey needs the option exchange"),
        ({"exchange": "no-such"}, "no exchange 'no-such'"),
        ({"subscribe": "never-made", "exchange": "amq.topic", "maxAge": "soon"}, "x-max-age"),
        ({"uri": "amqp://127.0.0.1"}, "HTTP addresses"),
        ({"uri": "http://guest:12/hunter2@127.0.0.1"}, "^the option uri must be addresses like [^2]*$"),
        ({"caFile": "/no/such.pem"}, "cannot read caFile /no/such.pem"),
    ],
)
def test_a_wrong_option_is_named(cluster, stream, options, message):
    options = {key: value and value.replace("STREAM", stream) for key, value in options.items()}
    with pytest.raises(PipelineError, match=message):
        batch_values(cluster, **{"subscribe": stream, **options})


def test_the_amqp_port_is_not_taken_for_the_http_port(cluster, stream):
    with pytest.raises(PipelineError, match=f"no member .*:{cluster[0].port}"):
        batch_values(cluster, uri=f"127.0.0.1:{cluster[0].port}", subscribe=stream, retryTimeoutMs=0)
