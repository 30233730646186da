"""The kit itself: what it promises about ports and processes, its errors, and its fixtures."""

import configparser
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pika
import pytest

from qcluster.testing import ClusterError, LocalCluster
from qcluster.testing.member import child_environment
from tests.faults.harness import SCRIPTS
from tests.support.cluster import NEVER_S
from tests.support.waiting import PATIENCE_S, eventually


def python(*arguments, **options):
    command = [sys.executable, "-P", *arguments]
    return subprocess.Popen(command, env=child_environment(), stdout=subprocess.PIPE, text=True, **options)


def is_alive(pid):
    """A zombie is not, and an orphan stays one where nothing reaps it."""
    try:
        os.kill(pid, 0)
        return not Path("/proc").is_dir() or Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except (ProcessLookupError, FileNotFoundError):
        return False


def test_a_dead_members_advertised_port_refuses_connections_however_it_died(start_local_cluster):
    cluster = start_local_cluster(3, detection_s=NEVER_S)
    m1, m2, m3 = cluster.members
    host, port = m1.status()["members"][2]["address"].split(":")
    cluster.kill(m3)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, int(port)))
    os.kill(m2.pid, signal.SIGKILL)
    assert cluster.wait_for_list(m1) == [m1]
    eventually(cluster.problems, ["member m2 exited unasked with status -9"])


def test_closing_ends_every_process_and_keeps_only_a_given_directory(tmp_path):
    with LocalCluster(1) as temporary, LocalCluster(1, directory=tmp_path / "kept", heartbeat_s=7) as kept:
        with pika.BlockingConnection(pika.URLParameters(kept[0].amqp_url)) as connection:
            assert connection._impl.params.heartbeat == 7
        kept.freeze(0)
        pids = [pid for cluster in (temporary, kept) for pid in (cluster[0].pid, os.getpgid(cluster[0].pid))]
    assert not any(map(is_alive, pids))
    assert not temporary.directory.exists()
    assert "ready" in (tmp_path / "kept" / "m1.log").read_text()
    with pytest.raises(ClusterError, match="exists already"), LocalCluster(1, directory=tmp_path / "kept"):
        pass


def test_nothing_outlives_a_killed_owner_not_even_a_frozen_member():
    program = """if True:
        import os, sys
        from qcluster.testing import LocalCluster
        with LocalCluster(2) as cluster:
            cluster.freeze(0)
            print(cluster[0].pid, cluster[1].pid, os.getpgid(cluster[0].pid), flush=True)
            sys.stdin.read()
    """
    with python("-c", program, stdin=subprocess.PIPE) as owner:
        pids = [int(word) for word in owner.stdout.readline().split()]
        assert list(map(is_alive, pids)) == [True] * 3
        owner.kill()
    eventually(lambda: list(map(is_alive, pids)), [False] * 3)


def test_misuse_is_explained(start):
    cluster = start(2, detection_s=NEVER_S)
    cluster.stop("m2")
    cluster.freeze("m1")
    for kind, text, misuse in [
        (ValueError, "from 1 to 64", lambda: LocalCluster(0)),
        (ValueError, "chooses the setting port", lambda: LocalCluster(port=5672)),
        (ClusterError, "use it inside `with", lambda: LocalCluster().leader),
        (ClusterError, "runs only once", cluster.__enter__),
        (LookupError, "'m3' is not a member", lambda: cluster.kill("m3")),
        (ClusterError, "m2 is not running", lambda: cluster.kill("m2")),
        (ClusterError, "m2 is not running", lambda: cluster.thaw("m2")),
        (ClusterError, "m2, which is not running", lambda: cluster.wait_for_list("m2")),
        (ClusterError, "m1 is already running", lambda: cluster.start("m1", wiped=True)),
        (ClusterError, "m1 is frozen", lambda: cluster.freeze("m1")),
        (ClusterError, "m1 is frozen", lambda: cluster.stop("m1")),
        (ClusterError, "down or frozen", lambda: cluster.leader),
        (ValueError, "m1 is named twice", lambda: cluster.partition(["m1"], [0, 1])),
        (ValueError, "two sides", lambda: cluster.partition(["m1", "m2"])),
        (ValueError, "no link to itself", lambda: cluster.cut("m1", 0)),
    ]:
        with pytest.raises(kind, match=text):
            misuse()
    assert cluster["m1"].data_dir.exists()


def test_a_bad_setting_fails_the_start_in_the_members_own_words():
    with pytest.raises(ClusterError, match="did you mean QCLUSTER_DETECTION_S"), LocalCluster(detectoin_s=1):
        pass


def test_importing_the_kit_needs_only_the_standard_library():
    with python(
        "-c", "import sys; old = set(sys.modules); import qcluster.testing; print(*sys.modules.keys() - old)"
    ) as run:
        packages = {name.partition(".")[0] for name in run.stdout.read().split()}
    assert packages - sys.stdlib_module_names == {"qcluster"}


def test_the_fixtures_show_the_members_logs_only_for_a_test_that_fails(tmp_path):
    setup = configparser.ConfigParser()
    setup.read(SCRIPTS.parent / "setup.cfg")
    plugin = setup["options.entry_points"]["pytest11"].split()[-1]
    (tmp_path / "test_user.py").write_text(
        "def test_passes(local_cluster): assert len(local_cluster.members) == 3\n"
        "def test_fails(start_local_cluster): assert not start_local_cluster(1).leader\n"
    )
    with python("-m", "pytest", "--disable-plugin-autoload", "-p", plugin, cwd=tmp_path) as run:
        output = run.communicate(timeout=4 * PATIENCE_S)[0]
    assert "1 failed, 1 passed" in output
    assert "log of <member m1" in output and output.count("founded a list") == 1
