"""A short run of each scenario of scripts/faults."""

import itertools
import math
import subprocess
import sys
from argparse import Namespace

import pytest

from fault import history, plans, traffic
from fault.checker import check
from fault.run import run as run_plan
from qcluster.testing import LocalCluster
from qcluster.testing.member import child_environment
from tests.faults.harness import SCRIPTS
from tests.support.cluster import NEVER_S


def faults(*arguments):
    command = [sys.executable, SCRIPTS / "faults", *map(str, arguments), "--no-install"]
    return subprocess.run(command, env=child_environment(), capture_output=True, text=True, timeout=110, check=False)


def options(**changes):
    defaults = {"scenario": "test", "seed": 1, "queue_type": "classic", "rate": 200, "calm": 0}
    return Namespace(**defaults | changes, minutes=math.inf, max_stall=math.inf)


@pytest.mark.parametrize(
    ("arguments", "kinds"),
    [
        ("kill-leader --members 2 --times 2 --hold 0.3", ["kill", "kill"]),
        ("freeze --members 2 --hold 1.2", ["freeze"]),
        ("partition --members 2 --hold 1.2", ["partition"]),
        ("rolling-restart", ["stop"] * 3),
        ("kill-leader --queue-type stream --hold 0.3", ["kill"]),
        ("random --seed 1 --minutes 0.08", None),
    ],
    ids=["kill-leader", "freeze", "partition", "rolling-restart", "streams", "random"],
)
def test_a_scenario_loses_nothing_and_saves_a_history_that_shows_it(tmp_path, arguments, kinds):
    run = faults(*arguments.split(), "--calm", 0.3, "--rate", 100, "--detection-s", 0.5, "--output", tmp_path)
    print(run.stdout, run.stderr, *(log.read_text() for log in sorted(tmp_path.glob("*.log"))), sep="\n")
    assert run.returncode == 0

    events = list(history.read(tmp_path / "history.jsonl"))
    verdict = check(events)
    assert verdict.confirmed and not (verdict.lost or verdict.unflagged or verdict.reordered)
    assert ["confirmed", f"{verdict.confirmed:,}"] in map(str.split, run.stdout.splitlines())
    inflicted = [event["fault"] for event in events if event["event"] == "fault"]
    assert inflicted == kinds if kinds else inflicted
    assert any(event["event"] == "deliver" and event["queue"] == traffic.BACKLOG_QUEUE for event in events)
    assert {"publish", "confirm", "deliver", "ack", "repair", "recovered", "end"} <= {one["event"] for one in events}
    assert sorted(path.stem for path in tmp_path.glob("*.log")) == events[0]["members"]


@pytest.mark.parametrize("queue_type", ["quorum", "stream"])
def test_replicated_queues_lose_nothing_to_harmed_disks_or_to_roster_changes_in_a_partition(tmp_path, queue_type):
    rounds = ["flip m1", "wipe m1", "partition m3, forget m3", "leave m2, partition m3, join m2"]
    faults = [[plans.Fault(kind, (name,)) for kind, name in map(str.split, one.split(","))] for one in rounds]
    plan = [plans.Round(tuple(one), hold_s=0.3, gap_s=0.3) for one in faults]
    chosen = options(queue_type=queue_type, rate=50, calm=0.3)

    assert run_plan(LocalCluster(3, detection_s=0.5), plan, tmp_path, chosen) == []

    events = list(history.read(tmp_path / "history.jsonl"))
    verdict = check(events)
    assert verdict.confirmed and not (verdict.nacked or verdict.reordered)
    done = {event["fault"] for event in events if event["event"] == "answer" and not event["refusal"]}
    assert done >= {"forget", "join"}
    assert "has a new replica on m1" in "".join(log.read_text() for log in tmp_path.glob("*.log"))


def test_a_run_fails_if_a_member_really_loses_its_messages(tmp_path, monkeypatch):
    class Forgetful(LocalCluster):
        def start(self, member, *, wait=True):
            super().start(member, wiped=True, wait=wait)

    monkeypatch.setattr(traffic, "SILENCE_LIMIT_S", 1)
    reasons = run_plan(Forgetful(2, detection_s=NEVER_S), plans.against_leader("kill", 1, 0), tmp_path, options())

    lost = check(history.read(tmp_path / "history.jsonl")).lost
    assert "p-m1" in {publisher for publisher, _ in lost}
    assert f"confirmed messages were lost: {len(lost):,}" in reasons


def test_a_run_that_breaks_a_limit_exits_with_1_and_its_history_is_never_overwritten(tmp_path):
    arguments = ["freeze", "--members", 2, "--hold", 0, "--calm", 0.1, "--max-stall", 0, "--output", tmp_path]
    for reason in ("the longest stall is over 0 s", "holds a history already"):
        run = faults(*arguments)
        assert run.returncode == 1 and reason in run.stderr


@pytest.mark.parametrize("arguments", ["explode", "freeze --members 1", "random --minutes nan", "freeze --times x"])
def test_a_bad_argument_is_refused(arguments):
    run = faults(*arguments.split())
    assert run.returncode == 2 and "Traceback" not in run.stderr


@pytest.mark.parametrize("size", [2, 3, 7])
def test_a_seed_repeats_its_plan_which_has_every_fault_and_touches_no_member_twice_in_a_round(size):
    names = [f"m{index}" for index in range(size)]
    plan, again, other = (list(itertools.islice(plans.random_mix(names, seed, 2), 200)) for seed in (1, 1, 2))
    assert plan == again != other
    kinds = {fault.kind for one in plan for fault in one.faults}
    assert kinds == {"kill", "stop", "freeze", "partition", "cut", "cut-one-way", "reset"}
    for one in plan:
        touched = [name for fault in one.faults for name in fault.members]
        assert len(touched) == len(set(touched))


@pytest.mark.parametrize("size", [2, 3, 7])
def test_the_replicated_mix_harms_one_disk_at_most_and_changes_the_roster_only_around_a_partition(size):
    names = [f"m{index}" for index in range(size)]
    plan, again = (list(itertools.islice(plans.replicated_mix(names, 1, 2), 200)) for _ in range(2))
    assert plan == again
    faults = [fault for one in plan for fault in one.faults]
    added = {"flip", "wipe", "leave", "forget", "join"}
    assert {fault.kind for fault in faults} & added == (added if size > 2 else set())
    assert len({fault.members for fault in faults if fault.kind in ("flip", "wipe")}) <= 1
    for kinds in ({fault.kind for fault in one.faults} for one in plan):
        assert "partition" in kinds or kinds.isdisjoint({"leave", "forget", "join"})
