import pytest

from qcluster.topology import roster
from qcluster.topology.entities import RosterEntry
from qcluster.wire.errors import AmqpError


def entry(name, status="", incarnation="first"):
    return RosterEntry(name, f"id of {name}", incarnation, "host", 5672, status)


def counted(names):
    return [entry(name, roster.COUNTED) for name in names]


def enrolled(known, names, incarnation="first"):
    return [each.status for each in roster.enrol(known, [entry(name, incarnation=incarnation) for name in names])]


def test_the_founders_are_counted():
    assert enrolled([], "ab") == [roster.COUNTED] * 2


def test_a_member_that_joins_a_minority_is_counted_only_once_the_majority_is_back():
    assert enrolled(counted("abc"), "ad") == [roster.COUNTED, roster.UNCOUNTED]
    with_newcomer = [*counted("abc"), entry("d", roster.UNCOUNTED)]
    assert enrolled(with_newcomer, "ad") == [roster.COUNTED, roster.UNCOUNTED]
    assert enrolled(with_newcomer, "abd") == [roster.COUNTED] * 3


def test_half_is_no_majority():
    assert not roster.has_majority(counted("abcd"), list("ab"))
    assert roster.has_majority([*counted("abc"), entry("d", roster.LEFT)], list("ab"))


@pytest.mark.parametrize("status", [roster.LEAVING, roster.LEFT])
def test_a_leave_outlasts_a_change_of_leader_but_not_a_restart(status):
    known = [*counted("ab"), entry("c", status)]
    assert enrolled(known, "abc")[2] == status
    assert enrolled(known, "abc", incarnation="second")[2] == roster.COUNTED


def test_the_last_member_that_could_keep_messages_may_not_leave():
    known = [*counted("a"), entry("b", roster.LEAVING)]
    with pytest.raises(AmqpError, match="no other member"):
        roster.change_status(known, list("ab"), "a", roster.LEAVING, force=True)
