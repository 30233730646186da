"""How many members must have applied a change before its reply. A frozen member applies nothing."""

import pytest
from pika.spec import Exchange

from tests.support.clients import exchange_exists
from tests.support.cluster import NEVER_S
from tests.support.waiting import eventually

pytestmark = pytest.mark.qcluster_only


@pytest.mark.parametrize(("propagation", "needed"), [("all", 3), ("majority", 2), (2, 2), ("none", 1)])
def test_the_reply_waits_for_as_many_members_as_the_setting_says(start_cluster, propagation, needed):
    cluster = start_cluster(3, propagation=propagation, detection_s=NEVER_S)
    wire = cluster.wire(0)
    witnesses = [cluster.channel(member) for member in range(3)]

    def await_applied(member):
        eventually(lambda: exchange_exists(witnesses[member], "change"))

    for member in cluster.members[1:]:
        member.freeze()
    wire.send(Exchange.Declare(exchange="change"))
    for applied in range(1, needed):
        await_applied(applied - 1)
        # This also gives an early reply from the leader the time to arrive.
        await_applied(0)
        assert not wire.has_input(), f"answered when only {applied} had applied it"
        cluster[applied].thaw()
    wire.expect(Exchange.DeclareOk)
    assert cluster[0].members() == ["a", "b", "c"]
    for late in range(needed, 3):
        cluster[late].thaw()
        await_applied(late)


def test_by_default_a_frozen_member_delays_the_reply_until_it_is_removed(start_cluster):
    cluster = start_cluster(3)
    declarer = cluster.channel(1)
    cluster[2].freeze()
    declarer.exchange_declare("change", "direct")
    assert cluster[0].members() == ["a", "b"]


def test_under_none_a_follower_sees_its_own_change_while_another_member_is_frozen(start_cluster):
    cluster = start_cluster(3, propagation="none", detection_s=NEVER_S)
    declarer = cluster.channel(1)
    cluster[2].freeze()
    declarer.exchange_declare("change", "direct")
    assert exchange_exists(declarer, "change")
    assert cluster[0].members() == ["a", "b", "c"]


def test_a_number_larger_than_the_list_means_all_of_it(start_cluster):
    cluster = start_cluster(2, propagation=5)
    cluster.channel(0).exchange_declare("change", "direct")
    assert exchange_exists(cluster.channel(1), "change")
