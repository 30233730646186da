from hypothesis import given
from hypothesis import strategies as st

from qcluster.topology.entities import Binding
from qcluster.topology.matchers import TopicMatcher

# In a routing key, * and # are ordinary words.
keys = st.lists(st.sampled_from(["a", "b", "", "*", "#"]), max_size=5).map(".".join)
bindings = st.builds(Binding, st.just("/"), st.just("x"), st.sampled_from("pq"), keys)


def words(key):
    return key.split(".") if key else []


def matches(pattern, key):
    if not pattern:
        return not key
    if pattern[0] == "#":
        return any(matches(pattern[1:], key[skipped:]) for skipped in range(len(key) + 1))
    return bool(key) and pattern[0] in ("*", key[0]) and matches(pattern[1:], key[1:])


@given(st.lists(st.tuples(bindings, st.booleans()), max_size=12, unique_by=lambda pair: pair[0]), st.lists(keys))
def test_the_topic_trie_matches_each_binding_once_as_a_naive_matcher_would(added, routing_keys):
    matcher = TopicMatcher()
    for binding, _ in added:
        matcher.add(binding)
    for binding, stays in added:
        if not stays:
            matcher.remove(binding)
    for key in [*routing_keys, *(binding.routing_key for binding, _ in added)]:
        expected = [binding for binding, stays in added if stays and matches(words(binding.routing_key), words(key))]
        assert sorted(matcher.match(key, {}), key=repr) == sorted(expected, key=repr)


def test_many_hashes_do_not_make_matching_explode():
    matcher = TopicMatcher()
    matcher.add(Binding("/", "x", "q", "#.a." * 40 + "b"))
    assert matcher.match("a." * 120 + "c", {}) == []
