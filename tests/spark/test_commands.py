"""`qcluster pipeline archive`, as real processes with a Spark of their own."""

import os
import signal
import subprocess
import sys

import pytest

from qcluster.spark.archive import read_archive
from tests.spark.conftest import CONFIG
from tests.spark.support import declare_stream, fill, uri
from tests.support.member import child_environment
from tests.support.waiting import eventually

SPARK_PATIENCE_S = 180
# A driver, a worker and its two executors, as small as Spark allows.
TWO_EXECUTORS = "local-cluster[2,1,512]"


@pytest.fixture
def command(tmp_path):
    """command(*arguments): a running `qcluster pipeline`, in a process group of its own."""
    started = []
    java = CONFIG["spark.driver.extraJavaOptions"]
    settings = {
        "spark.executor.memory": "512m",
        "spark.driver.extraJavaOptions": java,
        "spark.executor.extraJavaOptions": java,
        # No task runs until both are there.
        "spark.cores.max": 2,
        "spark.scheduler.minRegisteredResourcesRatio": 1.0,
        "spark.eventLog.enabled": "true",
        "spark.eventLog.compress": "false",
        "spark.eventLog.dir": tmp_path / "events",
    }
    (tmp_path / "events").mkdir()
    (tmp_path / "spark-defaults.conf").write_text("".join(f"{key} {value}\n" for key, value in settings.items()))

    def start(*arguments, **variables):
        own = {"SPARK_CONF_DIR": str(tmp_path), "SPARK_LOCAL_DIRS": str(tmp_path), "SPARK_LOCAL_IP": "127.0.0.1"}
        process = subprocess.Popen(
            [sys.executable, "-m", "qcluster", "pipeline", *map(str, arguments)],
            env=child_environment() | own | variables,
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        process.stdout.close()


def test_an_archive_killed_with_a_member_resumes_on_two_executors_exactly_once(spark, start_cluster, command, tmp_path):
    cluster = start_cluster(3)
    fill(cluster, declare_stream(cluster.channel(0), "007"), range(3000))
    directory = tmp_path / "archive"
    arguments = ["archive", directory, "--url", uri(cluster), "--stream", "007", "-o", "minPartitions=2"]

    first = command(*arguments, "--follow", "--every", "0", "-o", "maxOffsetsPerTrigger=200")

    def is_inside_a_later_batch():
        assert first.poll() is None, first.stdout.read()
        committed = len(list(directory.glob("_spark_metadata/[0-9]*")))
        return committed > 0 and len(list(directory.glob("stream=*/*/*.parquet"))) > 2 * committed

    eventually(is_inside_a_later_batch, patience_s=SPARK_PATIENCE_S)
    os.killpg(first.pid, signal.SIGKILL)
    cluster[0].kill()
    fill(cluster, "007", range(3000, 4000), member=1)

    second = command(*arguments, "--master", TWO_EXECUTORS)
    output, _ = second.communicate(timeout=SPARK_PATIENCE_S)
    assert second.returncode == 0 and "Batch " in output and "Archived " in output, output

    rows = read_archive(spark, str(directory)).select("stream", "offset", "value").collect()
    assert sorted(map(tuple, rows)) == [("007", number, b"%d" % number) for number in range(4000)]
    events = [line for path in tmp_path.glob("events/*/events_*") for line in path.read_text().splitlines()]
    tasks = "\n".join(line for line in events if "SparkListenerTaskEnd" in line)
    assert '"Executor ID":"0"' in tasks and '"Executor ID":"1"' in tasks
    kept = [path.read_text(errors="replace") for path in directory.glob("_*/**/*") if path.is_file()]
    assert not any("guest:guest" in text for text in (output, *events, *kept))


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["archive", "d"], 2, "say what to archive, with either --stream or --pattern"),
        (["archive", "d", "--stream", "s", "-o", "oops"], 2, "expected NAME=VALUE"),
        (["replay", "d", "--exchange", "e", "--since", "noon"], 2, "--since is 'noon'"),
        (["replay", "d", "--exchange", "e"], 1, "JAVA_HOME is /no/java"),
    ],
)
def test_a_mistake_gets_one_line(command, arguments, status, message):
    process = command(*arguments, JAVA_HOME="/no/java")
    output, _ = process.communicate()
    assert (process.returncode, output.count("\n")) == (status, 1) and message in output, output


def test_without_the_extra_help_works_and_a_job_names_what_to_install():
    def run(*arguments):
        hidden = "import sys; sys.modules.update(pyspark=None, pyarrow=None, numpy=None)"
        program = f"{hidden}; import qcluster.runtime.member, qcluster.cli.main as cli; cli.main()"
        return subprocess.run(
            [sys.executable, "-c", program, *arguments],
            env=child_environment(),
            capture_output=True,
            text=True,
            check=False,
        )

    assert "archive" in run("pipeline", "--help").stdout
    assert run("pipeline", "archive", "d", "--stream", "s").stderr == (
        "qcluster: pyspark is not installed; the pipeline needs `pip install 'qcluster[spark]'`\n"
    )
