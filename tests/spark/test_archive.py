"""The archive and replay jobs."""

import contextlib
import shutil
from datetime import UTC, date, datetime

from click.testing import CliRunner

from qcluster.cli.main import cli
from qcluster.spark.archive import archive, replay, start_archive
from tests.spark.support import declare_stream, drain, fails_with, fill, read_stream, uri


def test_an_archive_replays_in_each_streams_order(
    spark, cluster, publisher, name, new_exchange, bound_queue, tmp_path, monkeypatch
):
    for stream in (f"{name}/a", f"{name}=b"):
        fill(cluster, declare_stream(publisher, stream), range(300))
    messages = read_stream(spark, cluster, subscribePattern=f"{name}.*", startingOffsets="earliest", minPartitions=4)
    start_archive(messages, str(tmp_path)).awaitTermination()
    assert len({path.parent.name for path in tmp_path.glob("stream=*/date=*")}) == 2

    exchange = new_exchange("fanout")
    # The command, on the shared session.
    monkeypatch.setattr("qcluster.cli.archive.spark_job", lambda *_: contextlib.nullcontext(spark))
    arguments = ["--url", uri(cluster), "--exchange", exchange, "--where", "offset >= 100", "--since", "2020-01-01"]
    queue = bound_queue(exchange)
    result = CliRunner().invoke(cli, ["pipeline", "replay", str(tmp_path), *arguments], catch_exceptions=False)
    assert "Replayed 400 messages" in result.output
    replayed = drain(publisher, queue)
    for stream in (f"{name}/a", f"{name}=b"):
        assert [int(body) for method, _, body in replayed if method.routing_key == stream] == list(range(100, 300))

    shutil.rmtree(tmp_path / "_checkpoint")
    with fails_with("has lost its _checkpoint"):
        start_archive(messages, str(tmp_path))


def test_dates_and_time_ranges_are_in_utc_whatever_the_sessions_zone(spark):
    session = spark.newSession()
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    midnight_ms = int(datetime(2026, 2, 1, tzinfo=UTC).timestamp() * 1000)
    times = f"timestamp_millis({midnight_ms} + id) AS timestamp"
    archived = archive(session.range(-2, 3, 1, 1).selectExpr("'s' AS stream", "id AS offset", times))
    assert [row.date for row in archived.collect()] == [date(2026, 1, 31)] * 2 + [date(2026, 2, 1)] * 3
    chosen = replay(archived, since_ms=midnight_ms - 1, until_ms=midnight_ms + 2)
    assert [row.offset for row in chosen.collect()] == [-1, 0, 1]
