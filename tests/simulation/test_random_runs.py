import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.simulation.replicated_run import ReplicatedRun
from tests.simulation.run import run_seed

SEEDS = range(120)
SIMULATE = Path(__file__).resolve().parents[2] / "scripts" / "simulate"


def simulate_script(*arguments, hash_seed="0"):
    environment = os.environ | {"PYTHONHASHSEED": hash_seed}
    return subprocess.run(
        [sys.executable, SIMULATE, *arguments], env=environment, capture_output=True, text=True, check=False
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_the_cluster_keeps_its_word_under_random_faults(seed):
    result = run_seed(seed)
    assert not result.failure, f"{result.failure}\nto replay it: scripts/simulate {seed}"


@pytest.mark.parametrize("seed", SEEDS)
def test_quorum_queues_and_streams_lose_nothing_under_random_faults(seed):
    result = run_seed(seed, kind=ReplicatedRun)
    assert not result.failure, f"{result.failure}\nto replay it: scripts/simulate {seed} --replicated"


def test_a_replicated_seed_gives_the_same_run_whatever_the_hash_seed():
    first, second = (simulate_script("1", "--replicated", "--links", hash_seed=each).stdout for each in "12")
    assert first == second and first.endswith("passed\n")


@pytest.mark.parametrize("seed", range(3))
def test_a_seed_gives_the_same_run_in_any_process_whatever_its_hash_seed(seed):
    expected = f"{run_seed(seed, is_tapped=True).log}\nseed {seed} passed\n".splitlines()
    for hash_seed in ("1", "2"):
        assert simulate_script(str(seed), "--links", hash_seed=hash_seed).stdout.splitlines() == expected


def test_the_script_runs_a_range_of_seeds_in_several_processes():
    finished = simulate_script("0-3", "--jobs", "2")
    assert finished.returncode == 0
    assert "4 of 4 seeds, 0 failed" in finished.stdout


def test_the_script_refuses_a_range_that_is_backwards():
    finished = simulate_script("9-3")
    assert finished.returncode == 2
    assert "neither a seed" in finished.stderr
