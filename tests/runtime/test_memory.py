from random import Random
from types import SimpleNamespace

import pytest

from qcluster.loop.loop import Loop
from qcluster.runtime import memory

CGROUPS = {
    "v2, limit on a parent": ("0::/a/b", {"a/memory.max": "5000", "a/b/memory.max": "max"}),
    "v2, in a container": ("0::/elsewhere", {"memory.max": "5000"}),
    "v2, throttled first": ("0::/a", {"a/memory.max": "9000", "a/memory.high": "5000"}),
    "v1": ("5:cpu:/x\n4:memory:/a\n0::/", {"memory/a/memory.limit_in_bytes": "5000\n"}),
}


@pytest.mark.parametrize(("membership", "files"), CGROUPS.values(), ids=CGROUPS)
def test_the_lowest_cgroup_limit_counts(tmp_path, membership, files):
    for name, text in {"proc/self/cgroup": membership, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert memory.allowed_bytes(tmp_path) == 5000


def test_the_alarm_follows_what_the_process_really_holds():
    loop, seen = Loop(Random(0), 0.0, 0), []
    gate = SimpleNamespace(is_short_of_memory=False)
    gate.note_memory = lambda used, limit: (
        seen.append(used > limit) or vars(gate).update(is_short_of_memory=used > limit)
    )
    memory.MemoryWatch(loop, gate, memory.resident_bytes() + (100 << 20))
    held = [bytes([1]) * 10_000 for _ in range(30_000)]
    for _ in range(2):
        loop.now += memory.LOOK_INTERVAL_S
        loop.run_timers()
        held.clear()
    assert seen == [True, False]
