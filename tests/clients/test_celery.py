"""A real Celery worker, with late acks and a prefetch of 1, on one member, and its client on another."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.celery_app import make_app
from tests.support.clients import counts
from tests.support.waiting import PATIENCE_S, eventually

ROOT = Path(__file__).resolve().parents[2]


class Site:
    """Workers prefer the first member, which leads; the client prefers the third."""

    def __init__(self, cluster, queue, home, queue_type):
        self.cluster, self.queue, self._queue_type = cluster, queue, queue_type
        self._journal, self._gate = home / "journal", home / "gate"
        self._journal.touch()
        self._worker = None
        self.app = make_app(self._urls(2, 1, 0), queue, str(self._journal), queue_type)

    def start_worker(self):
        command = [sys.executable, "-m", make_app.__module__, self._urls(0, 1, 2), self.queue, self._journal]
        command.append(self._queue_type)
        # In a process group of its own, so that its pool dies with it.
        self._worker = subprocess.Popen(
            command, env=os.environ | {"PYTHONPATH": str(ROOT)}, stdin=subprocess.DEVNULL, process_group=0
        )

    def kill_worker(self):
        if self._worker:
            os.killpg(self._worker.pid, signal.SIGKILL)
            self._worker.wait()
            self._worker = None

    def send(self, task, *arguments, **options):
        return self.app.tasks[task].apply_async(arguments, **options)

    def occupy_worker(self):
        """Start a task that runs until `release`."""
        result = self.send("note", "gated", str(self._gate))
        eventually(lambda: "gated" in self.started())
        return result

    def release(self):
        self._gate.touch()

    def started(self):
        return self._journal.read_text().split()

    def ping(self):
        node = f"{self.queue}@test"
        return (self.app.control.inspect([node]).ping() or {}).get(node)

    def close(self):
        self.kill_worker()
        self.app.backend.result_consumer.stop()
        self.app.close()

    def _urls(self, *members):
        return ";".join(map(self.cluster.url, members))


def outcomes(*results):
    return [result.get(timeout=PATIENCE_S) for result in results]


@pytest.fixture
def open_site(name, tmp_path):
    with contextlib.ExitStack() as stack:

        def start(cluster, queue_type="classic"):
            site = stack.enter_context(contextlib.closing(Site(cluster, name, tmp_path, queue_type)))
            site.start_worker()
            return site

        yield start


@pytest.fixture
def site(cluster, open_site):
    return open_site(cluster)


def test_a_worker_returns_results_and_failures_and_answers_a_ping(site):
    assert outcomes(*(site.send("add", n, n) for n in range(20))) == list(range(0, 40, 2))
    with pytest.raises(TypeError):
        outcomes(site.send("add", 1, "one"))
    assert outcomes(site.send("add", 1, 2, countdown=0.2)) == [3]
    eventually(site.ping, {"ok": "pong"})


def test_waiting_tasks_run_in_order_of_priority(site):
    site.occupy_worker()
    results = [site.send("note", str(priority), priority=priority) for priority in (1, 9, 0, 5)]
    site.release()
    outcomes(*results)
    assert site.started() == ["gated", "9", "5", "1", "0"]


def test_the_task_of_a_killed_worker_runs_again_on_the_next(site):
    result = site.occupy_worker()
    site.kill_worker()
    site.release()
    site.start_worker()
    assert outcomes(result) == [True]
    assert site.started() == ["gated", "gated"]


@pytest.mark.qcluster_only
def test_a_countdown_does_not_hold_up_other_tasks(site):
    site.send("note", "tomorrow", countdown=86_400)
    outcomes(site.send("note", "first"), site.send("note", "second"))
    assert site.started() == ["first", "second"]


@pytest.mark.qcluster_only
def test_every_task_completes_when_the_leader_dies_under_the_worker(start_cluster, open_site, name):
    cluster = start_cluster(3)
    # Declared here, the queue has its home on a member that stays.
    cluster.channel(1).queue_declare(name, durable=True, arguments={"x-max-priority": 9})
    site = open_site(cluster)
    running = site.occupy_worker()
    waiting = [site.send("add", n, 0) for n in range(10)]
    cluster[0].kill()
    cluster.await_list(cluster[1], cluster[2])
    later = [site.send("add", n, 0) for n in range(10, 20)]
    site.release()
    outcomes(running)
    assert outcomes(*waiting, *later) == list(range(20))
    eventually(site.ping, {"ok": "pong"})
    assert counts(cluster.channel(1), name) == (0, 1)


@pytest.mark.qcluster_only
def test_in_quorum_mode_the_broker_keeps_delayed_tasks_and_they_outlive_a_member(start_cluster, open_site):
    cluster = start_cluster(3)
    site = open_site(cluster, "quorum")
    channel = cluster.channel(2)
    assert outcomes(site.send("add", 1, 2)) == [3]

    site.send("note", "far", countdown=2**20)
    assert counts(channel, "celery_delayed_20") == (1, 0)
    sent_at = time.monotonic()
    # It waits in two queues in turn, for 2 s and for 1 s.
    delayed = site.send("note", "delayed", countdown=3)
    cluster[1].kill()
    outcomes(site.send("note", "plain"), delayed)

    assert time.monotonic() - sent_at >= 3
    assert sorted(site.started()) == ["delayed", "plain"]
    assert [counts(channel, f"celery_delayed_{level}")[0] for level in (0, 1, 20)] == [0, 0, 1]
