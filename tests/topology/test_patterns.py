import itertools
import re
from types import SimpleNamespace

import pytest

from qcluster.topology import patterns
from qcluster.topology.patterns import Pattern


@pytest.mark.parametrize("repeat", ["+", "+?", "{1,}", "{1,2}", "(?#)+", "{e<=0}+"])
def test_nested_repeats_are_refused_before_they_are_unrolled(repeat):
    with pytest.raises(ValueError, match="repeat"):
        Pattern("(?:" * 15 + "a" + f"){repeat}" * 15)


@pytest.mark.parametrize("flags", ["fi", "iV1", "x"])
def test_flags_that_make_compiling_slow_are_refused(flags):
    with pytest.raises(ValueError, match="flag"):
        Pattern(f"(?{flags})a")


@pytest.mark.parametrize("text", ["", ".*", "^$", "^a.b$", r"^a\..*", r"^(\w+\.)+(b|c)+$", r"(\d{1,3}\.){3}"])
def test_ordinary_patterns_find_what_they_should(text):
    names = ["", "a.b", "axb", "xa.b", "1.2.3.4"]
    assert [Pattern(text).finds(name) for name in names] == [bool(re.search(text, name)) for name in names]


def with_searches_of(seconds, monkeypatch):
    clock = SimpleNamespace(thread_time=itertools.count(0, seconds).__next__, monotonic=lambda: 1.0)
    monkeypatch.setattr(patterns, "time", clock)
    return Pattern("a+")


@pytest.mark.parametrize(("seconds", "answered"), [(0.0005, 250), (0.009, 3)])
def test_searches_that_stay_under_the_timeout_add_up(seconds, answered, monkeypatch):
    pattern = with_searches_of(seconds, monkeypatch)
    assert sum(pattern.finds("a") for _ in range(250)) == answered


def test_a_timeout_that_another_thread_caused_refuses_nothing(monkeypatch):
    pattern, outcomes = with_searches_of(0.0001, monkeypatch), [TimeoutError()]

    def search(name, **options):
        if outcomes:
            raise outcomes.pop()
        return name

    pattern._compiled = SimpleNamespace(search=search)
    assert pattern.finds("a") and not pattern.is_runaway
