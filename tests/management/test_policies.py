import pytest

from tests.support.clients import accepts, counts, drain, get, numbered, publish, queue_exists, refused, routes
from tests.support.waiting import eventually

QUORUM = {"x-queue-type": "quorum"}
REFUSING = {"overflow": "reject-publish"}


@pytest.fixture
def policy(api, vhost):
    def put(definition, name="p", pattern="^q$", path="policies", **more):
        api.put(path, vhost, name, pattern=pattern, definition=definition, **{"apply-to": "queues"} | more)

    return put


def capacity(channel):
    channel.queue_purge("q")
    return sum(accepts(channel, "q", body) for body in numbered(6))


@pytest.mark.qcluster_only
@pytest.mark.parametrize("arguments", [{}, QUORUM], ids=["classic", "quorum"])
def test_a_new_ttl_dead_letters_what_already_waits(arguments, policy, log_in):
    channel = log_in()
    channel.queue_declare("q", durable=True, arguments=arguments)
    channel.queue_declare("dead", durable=True)
    policy({"dead-letter-exchange": "", "dead-letter-routing-key": "dead"})
    publish(channel, "q", [b"m"], delivery_mode=2, expiration="600000")
    policy({"message-ttl": 1, "dead-letter-exchange": "", "dead-letter-routing-key": "dead"})
    assert get(channel, "dead").body == b"m"


@pytest.mark.qcluster_only
def test_a_limit_spans_the_members_and_goes_with_its_policy(api, vhost, policy, log_in):
    channels = [log_in(member=member) for member in range(3)]
    channels[0].queue_declare("q", durable=True)
    for channel in channels:
        publish(channel, "q", [b"before"])
    policy({"max-length": 4} | REFUSING)
    eventually(lambda: counts(channels[0], "q"), (3, 0))
    assert [accepts(channel, "q", b"after") for channel in channels] == [True, False, False]
    api.delete("policies", vhost, "p")
    assert all(accepts(channel, "q", b"free") for channel in channels)
    assert len(drain(channels[1], "q")) == 7


def test_the_lowest_of_argument_policy_and_operator_policy_holds(policy, log_in):
    channel = log_in()
    channel.queue_declare("q", durable=True, arguments={"x-max-length": 4, "x-overflow": "reject-publish"})
    policy({"max-length": 5})
    assert capacity(channel) == 4
    policy({"max-length": 3})
    eventually(lambda: capacity(channel), 3)
    policy({"max-length": 2}, path="operator-policies")
    eventually(lambda: capacity(channel), 2)


def test_only_the_highest_priority_applies_and_only_to_its_kind(policy, log_in):
    channel = log_in()
    policy({"max-length": 1} | REFUSING, "low")
    policy({"max-length": 2} | REFUSING, "high", priority=1)
    policy({"max-length": 3} | REFUSING, "higher", priority=2, **{"apply-to": "quorum_queues"})
    channel.queue_declare("q", durable=True)
    assert capacity(channel) == 2


def test_a_policy_does_not_change_what_a_redeclare_must_say(policy, log_in):
    policy({"max-length": 1})
    log_in().queue_declare("q", durable=True)
    log_in().queue_declare("q", durable=True)
    with refused(406, "x-max-length"):
        log_in().queue_declare("q", durable=True, arguments={"x-max-length": 1})


def test_an_alternate_exchange_by_policy_reroutes_at_once(policy, log_in):
    channel = log_in()
    channel.exchange_declare("q")
    channel.queue_declare("rest", durable=True)
    channel.queue_bind("rest", "amq.fanout")
    assert not routes(channel, "q")
    policy({"alternate-exchange": "amq.fanout"}, **{"apply-to": "exchanges"})
    assert routes(channel, "q")


def test_a_queue_expires_by_policy(api, vhost, policy, log_in):
    log_in().queue_declare("q", durable=True)
    policy({"expires": 50})
    eventually(lambda: api.get("definitions", vhost)["queues"], [])


def test_the_default_type_is_for_new_queues_that_can_have_it(api, vhost, log_in):
    api.put("vhosts", vhost, default_queue_type="quorum")
    channel = log_in()
    channel.queue_declare("q", durable=True)
    channel.queue_declare("q", durable=True, arguments=QUORUM)
    assert queue_exists(channel, channel.queue_declare("", exclusive=True).method.queue)


@pytest.mark.qcluster_only
@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"definition": {"max-lenght": 1}}, "max-lenght"),
        ({"definition": {"message-ttl": "1"}}, "message-ttl"),
        ({"definition": {"propagation": 0}}, "propagation"),
        ({"definition": {}}, "definition"),
        ({"pattern": None}, "pattern"),
        ({"apply-to": "topics"}, "apply-to"),
        ({"priority": 1.5}, "priority"),
    ],
)
def test_a_bad_policy_is_refused_by_field(change, named, api, vhost):
    reply = api.call("PUT", "policies", vhost, "p", json={"pattern": "", "definition": {"expires": 1}} | change)
    assert reply.status_code == 400 and named in reply.json()["reason"]
    assert api.get("policies", vhost) == []
