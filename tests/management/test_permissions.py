import pika
import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from tests.support.api import EVERYTHING
from tests.support.clients import Consumer, publish, queue_exists, refused, round_trip, routes
from tests.support.waiting import eventually

DEAD_LETTERS = {"x-dead-letter-exchange": "x"}
# Each operation, and the rights that it needs on the queue q and the exchanges x and y.
OPERATIONS = {
    "declare queue": (lambda c: c.queue_declare("q", durable=True), {"configure q"}),
    "declare private queue": (lambda c: c.queue_declare("p", exclusive=True), {"configure p"}),
    "dead letters": (
        lambda c: c.queue_declare("p", durable=True, arguments=DEAD_LETTERS),
        {"configure p", "read p", "write x"},
    ),
    "delete queue": (lambda c: c.queue_delete("q"), {"configure q"}),
    "declare exchange": (lambda c: c.exchange_declare("x"), {"configure x"}),
    "alternate": (
        lambda c: c.exchange_declare("z", arguments={"alternate-exchange": "x"}),
        {"configure z", "read z", "write x"},
    ),
    "delete exchange": (lambda c: c.exchange_delete("x"), {"configure x"}),
    "bind": (lambda c: c.queue_bind("q", "x"), {"write q", "read x"}),
    "unbind": (lambda c: c.queue_unbind("q", "x"), {"write q", "read x"}),
    "bind exchange": (lambda c: c.exchange_bind("y", "x"), {"write y", "read x"}),
    "publish": (lambda c: c.basic_publish("x", "", b""), {"write x"}),
    "publish by name": (lambda c: c.basic_publish("", "q", b""), {"write amq.default"}),
    "get": (lambda c: c.basic_get("q"), {"read q"}),
    "consume": (lambda c: c.basic_consume("q", print), {"read q"}),
    "purge": (lambda c: c.queue_purge("q"), {"read q"}),
}


def patterns(rights):
    pairs = [each.split() for each in rights]
    return {right: "|".join(f"^{name}$" for kind, name in pairs if kind == right) for right in EVERYTHING}


def closing(channel):
    def poll():
        try:
            channel.connection.process_data_events(0.01)
        except ConnectionClosedByBroker as closed:
            return closed.reply_code

    return eventually(poll)


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_operation_needs_exactly_its_rights(operation, new_user, log_in):
    act, needs = OPERATIONS[operation]
    owner = log_in()
    owner.queue_declare("q", durable=True)
    owner.exchange_declare("x")
    owner.exchange_declare("y")
    # The route is now cached for another user.
    owner.basic_publish("x", "", b"")
    for missing in needs:
        channel = log_in(new_user(**patterns(needs - {missing})))
        with refused(403, f"{missing.split()[0]} access"):
            act(channel)
    act(log_in(new_user(**patterns(needs))))


def test_a_virtual_host_admits_only_users_with_a_permission(api, vhost, new_user, log_in):
    user = new_user()
    api.delete("permissions", vhost, user)
    with pytest.raises(AMQPConnectionError, match=f"530.*refused for user '{user}'"):
        log_in(user)


def test_virtual_hosts_share_nothing(log_in, declarer, name):
    log_in().queue_declare(name, durable=True)
    assert not queue_exists(declarer, name)


@pytest.mark.parametrize("what", ["user", pytest.param("permission", marks=pytest.mark.qcluster_only), "vhost"])
def test_a_revocation_closes_connections_on_every_member(what, api, vhost, new_user, log_in):
    user = new_user()
    channels = [log_in(user, member=member) for member in range(3)]
    api.delete(*{"user": ("users", user), "permission": ("permissions", vhost, user), "vhost": ("vhosts", vhost)}[what])
    assert [closing(channel) for channel in channels] == [320] * 3


@pytest.mark.qcluster_only
def test_narrower_rights_stop_a_publisher_and_a_consumer_at_once(api, vhost, new_user, log_in):
    user = new_user()
    publisher, reader = log_in(user), log_in(user, member=0)
    publisher.queue_declare("q", durable=True)
    publish(publisher, "elsewhere", [b"to cache the route"])
    consumer = Consumer(reader, "q")
    api.put("permissions", vhost, user, configure=".*", write="", read="")
    with refused(403, "write access"):
        publish(publisher, "elsewhere", [b"m"])
    eventually(lambda: consumer.poll().cancelled)
    assert log_in().queue_declare("q", passive=True).method.consumer_count == 0


def test_topic_permissions_narrow_keys(api, vhost, new_user, log_in):
    user = new_user()
    api.put("topic-permissions", vhost, user, exchange="amq.topic", write=r"^{username}\.", read=r"^news\.")
    channel = log_in(user)
    channel.queue_declare("q", durable=True)
    channel.queue_bind("q", "amq.topic", "news.#")
    assert not routes(channel, "amq.topic", f"{user}.status")
    with refused(403, "topic"):
        channel.basic_publish("amq.topic", "news.fake", b"")
    with refused(403, "topic"):
        log_in(user).queue_bind("q", "amq.topic", "#")


@pytest.mark.qcluster_only
def test_cc_is_no_way_around_a_topic_permission(api, vhost, new_user, log_in):
    user = new_user()
    api.put("topic-permissions", vhost, user, exchange="amq.topic", write="^mine$", read="")
    with refused(403, "topic 'theirs'"):
        log_in(user).basic_publish("amq.topic", "mine", b"", pika.BasicProperties(headers={"BCC": ["theirs"]}))


def test_only_an_impersonator_may_claim_another_name(new_user, log_in):
    claim = pika.BasicProperties(user_id="someone")
    log_in(new_user(tags="impersonator")).basic_publish("", "q", b"", claim)
    with refused(406, "user_id"):
        log_in(new_user()).basic_publish("", "q", b"", claim)


def test_a_user_or_virtual_host_made_again_inherits_nothing(api, vhost, new_user, log_in):
    user = new_user()
    api.delete("users", user)
    api.add_user(user)
    assert api.get("users", user, "permissions") == []
    log_in().queue_declare("q", durable=True)
    api.put("policies", vhost, "p", pattern="", definition={"max-length": 1})
    api.delete("vhosts", vhost)
    api.put("vhosts", vhost)
    assert not queue_exists(log_in(), "q")
    assert api.get("policies", vhost) == []


@pytest.mark.qcluster_only
def test_a_runaway_pattern_refuses_and_stalls_no_one(new_user, log_in):
    channel = log_in(new_user(configure="^(a|aa|a?)+$"))
    with refused(403, "configure access"):
        channel.queue_declare("a" * 200 + "b", durable=True)
    round_trip(log_in())


@pytest.mark.qcluster_only
@pytest.mark.parametrize(
    "pattern", ["(", "(a{60000}){60000}", "(?x)(a{9999}) {9999}", "a" * 5000, "(" * 900 + ")" * 900]
)
def test_an_unusable_pattern_is_refused_by_field(pattern, api, vhost):
    reply = api.call("PUT", "permissions", vhost, "guest", json=EVERYTHING | {"write": pattern})
    assert reply.status_code == 400 and '"write"' in reply.json()["reason"]
