"""Users, permissions, policies and virtual hosts across partitions, and the pace of logins."""

import attrs
import pytest

from qcluster.broker.logins import MAX_PENALTY_S, REFUSAL_S
from qcluster.loop.pending import start
from qcluster.topology import passwords
from qcluster.topology.entities import Home, Permission, Policy, User, VirtualHost, to_json
from qcluster.wire.methods import QueueDeclare
from tests.simulation.steps import count, declare, merge, publish, split

ADA = User("ada", passwords.hash_password("secret", passwords.SHA256, b"salt"), passwords.SHA256, ())
HERS = Permission("/", "ada", "", "", ".*")
PROMOTED = attrs.evolve(ADA, tags=("administrator",))


def in_turn(cluster, member, action):
    results = []
    cluster[member].process.turn(lambda: results.append(action(cluster[member].broker)))
    return results[0]


def put(cluster, member, *entities):
    cluster.wait(in_turn(cluster, member, lambda broker: start(broker.loop, broker.administration.put(*entities))))


def remove(cluster, member, entity):
    cluster.wait(in_turn(cluster, member, lambda broker: start(broker.loop, broker.administration.remove(entity.key))))


def find(cluster, entity):
    return cluster["a"].broker.topology.state.get(entity.key)


@pytest.fixture(params=["ab", "ba"])
def sides(request, simulate):
    """A cluster that has ada and is cut in two, and its members in either order."""
    cluster = simulate(2)
    put(cluster, "a", ADA, HERS)
    split(cluster, "a", "b")
    return cluster, *request.param


@pytest.mark.parametrize(("deleted", "edit"), [(ADA, PROMOTED), (HERS, attrs.evolve(HERS, write=".*"))])
def test_a_delete_beats_an_edit(sides, deleted, edit):
    cluster, here, there = sides
    remove(cluster, here, deleted)
    put(cluster, there, edit)
    merge(cluster, "ab")
    assert find(cluster, deleted) is None and find(cluster, HERS) is None


def test_an_edit_does_not_pass_to_a_later_user_of_the_name(sides):
    cluster, here, there = sides
    remove(cluster, here, ADA)
    put(cluster, here, ADA)
    put(cluster, there, PROMOTED, attrs.evolve(HERS, write=".*"))
    merge(cluster, "ab")
    assert find(cluster, ADA).tags == () and find(cluster, HERS) is None


def open_session(cluster, member, user):
    """Returns the errors that it is closed with."""
    errors = []
    in_turn(cluster, member, lambda broker: broker.open_session(user, "/", errors.append))
    return errors


def test_a_connection_does_not_pass_to_a_later_user_of_the_name(sides):
    cluster, here, there = sides
    errors = open_session(cluster, there, "ada")
    remove(cluster, here, ADA)
    put(cluster, here, ADA, HERS)
    merge(cluster, "ab")
    assert errors and "was deleted" in errors[0].detail


def test_a_grant_does_not_pass_to_a_later_user_of_the_name(sides):
    cluster, here, there = sides
    remove(cluster, here, ADA)
    put(cluster, here, ADA)
    grant = attrs.evolve(HERS, vhost="new")
    put(cluster, there, VirtualHost("new"), grant)
    merge(cluster, "ab")
    assert find(cluster, ADA) and find(cluster, grant) is None


def test_an_edit_outlasts_a_side_that_did_nothing(sides):
    cluster, here, _ = sides
    put(cluster, here, PROMOTED)
    merge(cluster, "ab")
    assert find(cluster, ADA).tags == PROMOTED.tags and find(cluster, HERS).read == ".*"


def test_a_user_made_on_both_sides_is_one_user(sides):
    cluster, here, there = sides
    bob = attrs.evolve(ADA, name="bob")
    for member in (here, there):
        put(cluster, member, bob, attrs.evolve(HERS, user="bob"))
    errors = [open_session(cluster, member, user) for member in (here, there) for user in ("bob", "guest")]
    merge(cluster, "ab")
    split(cluster, "a", "b")
    merge(cluster, "ab")
    assert find(cluster, bob).password_hash == bob.password_hash and not any(errors)


def test_a_queue_in_use_keeps_its_messages_though_its_virtual_host_was_deleted(sides):
    cluster, here, there = sides
    publish(cluster, declare(cluster, there, "q", durable=True), "q", range(3))
    remove(cluster, here, VirtualHost("/"))
    merge(cluster, "ab")
    assert find(cluster, HERS) is None
    put(cluster, "a", Permission("/", "guest", ".*", ".*", ".*"))
    assert count(cluster, here, "q") == 3


def test_a_policy_of_one_side_gives_the_others_queue_a_home(sides):
    cluster, here, there = sides
    put(cluster, here, Policy("/", "p", "^q$", to_json({"max-length": 9})))
    publish(cluster, declare(cluster, there, "q"), "q", range(3))
    merge(cluster, "ab")
    home = find(cluster, Home("/", "q", "")).member
    assert cluster[home].broker.catalog.named("/", "q").engine.holder.backlog.count == 3


def test_a_policy_can_spare_a_declare_the_wait_for_a_frozen_member(simulate):
    cluster = simulate(3)
    put(cluster, "a", Policy("/", "p", "^quick", to_json({"propagation": "majority"})))
    quick, slow = cluster.connect("b"), cluster.connect("b")
    cluster["c"].pause()
    replies = [quick.request(QueueDeclare("quick")), slow.request(QueueDeclare("slow"))]
    cluster.run(0.5)
    assert [reply.is_done for reply in replies] == [True, False]


def test_guesses_are_slowed_and_others_are_not(simulate):
    cluster = simulate(1)
    put(cluster, "a", ADA)

    def attempt(password, host="10.0.0.1"):
        began = cluster.clock.now
        verdict = cluster.wait(in_turn(cluster, "a", lambda broker: broker.logins.check("ada", password, host)))
        return verdict, cluster.clock.now - began

    guesses = [attempt("guess") for _ in range(8)]
    assert not any(verdict for verdict, _ in guesses)
    assert guesses[0][1] >= REFUSAL_S and guesses[-1][1] >= MAX_PENALTY_S - 0.01
    assert attempt("secret", host="10.0.0.2") == (True, 0)
    verdict, waited_s = attempt("secret")
    assert verdict and waited_s > REFUSAL_S
    assert attempt("secret") == (True, 0)


def log_in_together(cluster, attempts):
    verdicts = in_turn(cluster, "a", lambda broker: [broker.logins.check("ada", *each) for each in attempts])
    return [cluster.wait(verdict) for verdict in verdicts]


def test_clients_with_an_old_password_do_not_keep_out_the_others_of_their_address(simulate):
    cluster = simulate(1)
    put(cluster, "a", ADA)
    assert log_in_together(cluster, [("old", "h")] * 100 + [("secret", "h")] * 100) == [False] * 100 + [True] * 100


def test_guesses_that_wait_for_scrypt_do_not_keep_out_another_address(simulate):
    cluster = simulate(1)
    cheap = passwords._hash("secret", passwords.SCRYPT, bytes([1, 1, 1]) + bytes(16))
    put(cluster, "a", User("ada", cheap, passwords.SCRYPT, ()))
    guesses = [(str(number), "guesser") for number in range(9)]
    assert log_in_together(cluster, [*guesses, ("secret", "home")]) == [False] * 9 + [True]


def test_a_stored_pattern_that_is_refused_matches_nothing(simulate):
    cluster = simulate(1)
    declare(cluster, "a", "q")
    put(cluster, "a", Policy("/", "p", "(", to_json({"max-length": 9})))
    assert cluster["a"].broker.catalog.named("/", "q").policy.name == ""


def test_a_policy_that_hides_a_length_limit_takes_the_home_away_until_it_narrows(simulate):
    cluster, home = simulate(1), Home("/", "q", "")
    declare(cluster, "a", "q")
    put(cluster, "a", Policy("/", "limit", "^q", to_json({"max-length": 9})))
    hiding = Policy("/", "ttl", "q$", to_json({"message-ttl": 9}), priority=1)
    put(cluster, "a", hiding)
    assert find(cluster, home) is None
    put(cluster, "a", attrs.evolve(hiding, pattern="other", priority=2))
    assert find(cluster, home).member == "a"


def test_many_logins_cost_one_scrypt(simulate, monkeypatch):
    cluster = simulate(1)
    put(cluster, "a", User("ada", passwords.hash_password("secret", passwords.SCRYPT, bytes(16)), passwords.SCRYPT, ()))
    calls, verify = [], passwords.has_password
    monkeypatch.setattr(passwords, "has_password", lambda *given: calls.append(given) or verify(*given))
    for _ in range(2):
        verdicts = in_turn(cluster, "a", lambda broker: [broker.logins.check("ada", "secret", "h") for _ in range(50)])
        assert all(cluster.wait(verdict) for verdict in verdicts)
    assert len(calls) == 1
