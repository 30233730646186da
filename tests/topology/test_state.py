"""Merge, over histories in which several copies change and merge in any order."""

import itertools

from hypothesis import given
from hypothesis import strategies as st

from qcluster.topology.defaults import initial_state
from qcluster.topology.entities import Exchange, QueueSpec, VirtualHost
from qcluster.topology.state import Edit, State

COPIES = 3

copies = st.integers(0, COPIES - 1)
names = st.sampled_from("xy")
entities = st.one_of(
    st.builds(Exchange, st.just("/"), names, st.sampled_from(["direct", "topic"])),
    st.builds(QueueSpec, st.just("/"), names, st.tuples(st.sampled_from("123")), st.booleans(), st.booleans()),
    st.just(VirtualHost("/")),
)
edits = st.builds(Edit, st.lists(entities, max_size=2), st.lists(entities.map(lambda each: each.key), max_size=2))
# A copy orders an edit, or takes in another copy, which starts a new leadership.
steps = st.tuples(copies, edits | copies)


def play(history):
    states = [initial_state() for _ in range(COPIES)]
    leaderships = [f"first-{at}" for at in range(COPIES)]
    for number, (at, step) in enumerate(history):
        state = states[at]
        if isinstance(step, Edit):
            state.apply((leaderships[at], state.vector.get(leaderships[at], 0) + 1), step)
        else:
            state.merge(states[step].copy())
            leaderships[at] = f"{number}-{at}"
    return states


histories = st.lists(steps, max_size=25).map(play)


def merged(first, *others):
    state = first.copy()
    for other in others:
        state.merge(other)
    return state


@given(histories)
def test_merge_is_commutative(states):
    a, b, _ = states
    assert merged(a, b) == merged(b, a)


@given(histories)
def test_merge_is_associative(states):
    a, b, c = states
    assert merged(merged(a, b), c) == merged(a, merged(b, c))


@given(histories)
def test_merge_is_idempotent(states):
    a, b, _ = states
    assert merged(a, a) == a
    assert merged(a, b, b, a) == merged(a, b)


@given(histories)
def test_every_order_of_merging_picks_the_same_winners(states):
    first, *others = (merged(*order) for order in itertools.permutations(states))
    assert all(other.get(key) == first.get(key) for other in others for key in first.entries)


@given(histories)
def test_merge_names_the_keys_that_changed_and_leaves_copies_alone(states):
    a, b, _ = states
    before, snapshots = a.copy(), [State.from_rows(state.rows(), state.vector) for state in (a, b)]
    changed = a.merge(b)
    assert set(changed) == {key for key in a.entries | before.entries if a.entries.get(key) != before.entries.get(key)}
    assert [before, b] == snapshots


@given(histories, entities)
def test_a_delete_wins_over_all_that_it_saw_and_over_nothing_else(states, entity):
    deleter = merged(*states)
    deleter.apply(("deleter", 1), Edit(removes=[entity.key]))
    assert merged(*states, deleter, initial_state()).get(entity.key) is None
    states[0].apply(("declarer", 1), Edit([entity]))
    assert merged(*states, deleter).get(entity.key) == entity


@given(histories)
def test_a_queue_keeps_the_creation_of_every_surviving_declare(states):
    state = merged(*states)
    for key, versions in state.entries.items():
        if key[0] == QueueSpec.KIND:
            assert set(state.get(key).creations) == {each for spec in versions.values() for each in spec.creations}
