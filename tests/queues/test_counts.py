from random import Random

import pytest

from qcluster.loop.loop import Loop
from qcluster.queues.counts import NAMES, PERIOD_S, Counts


def named(values):
    return {name: value for name, value in zip(NAMES, values, strict=False) if value}


def test_a_part_counts_in_its_whole():
    loop = Loop(Random(0), 100.0, 0)
    whole = Counts(loop)
    first, second = Counts(loop, whole), Counts(loop, whole)
    first.published(3, False)
    second.published(0, True)
    second.delivered(False, False, True)
    assert named(first.totals()) == {"publish": 1, "routed": 1, "publish_out": 3}
    assert named(whole.totals()) == named(first.totals()) | named(second.totals()) | {"publish": 2}


def test_a_rate_follows_the_load_however_seldom_it_is_read_and_ends_with_it():
    loop = Loop(Random(0), 100.0, 0)
    counts = Counts(loop)
    for per_second in (100, 1000, 20):
        for _ in range(60 * per_second):
            loop.now += 1 / per_second
            counts.acked(1)
        assert named(counts.rates()) == {"ack": pytest.approx(per_second, rel=0.03)}
    loop.now += 2 * PERIOD_S
    assert counts.rates() == []
    counts.acked(5)
    assert 0 < named(counts.rates())["ack"] <= 5 / PERIOD_S
