from hypothesis import given
from hypothesis import strategies as st

from qcluster.storage.ranges import Ranges, unpack_ranges

runs = st.tuples(st.integers(0, 30), st.integers(0, 30))


@given(st.lists(runs), runs)
def test_ranges_agree_with_a_set(added, asked):
    ranges, numbers = Ranges(), set()
    for first, end in added:
        ranges.add(first, end)
        numbers |= set(range(first, end))
    missing = sorted(set(range(*asked)) - numbers)
    assert [number for run in ranges.missing(*asked) for number in range(*run)] == missing
    assert ranges.count_missing(*asked) == len(missing)
    assert asked[0] >= asked[1] or ranges.covers(*asked) == (not missing)
    assert ranges.edges == sorted(set(ranges.edges))
    assert {number for run in unpack_ranges(ranges.pack()) for number in range(*run)} == numbers
