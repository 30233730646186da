import pika
import pytest
from pika.exceptions import AMQPConnectionError, ConnectionClosedByBroker

from tests.support.api import EVERYTHING
from tests.support.clients import refused
from tests.support.waiting import eventually

RESET = {"admin_user": "guest", "admin_password": "guest", "reset_admin": "true"}


def is_refused(log_in, *login, mentioning="403", **options):
    try:
        log_in(*login, **options).connection.close()
    except AMQPConnectionError as error:
        if mentioning not in repr(error):
            raise
        return True
    return False


def test_a_new_password_replaces_the_old_on_every_member(api, vhost, new_user, log_in):
    user = new_user()
    api.put("users", user, password="fïrst", tags="")
    assert not is_refused(log_in, user, "fïrst")
    api.put("users", user, password="second", tags="")
    assert is_refused(log_in, user, "fïrst")
    assert not is_refused(log_in, user, "second")


def test_rabbitmqs_hashes_are_accepted(api, new_user, log_in):
    user = new_user()
    api.put("users", user, password_hash="kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR", tags="")
    assert not is_refused(log_in, user, "test12")


def test_a_user_without_a_password_cannot_log_in_with_one(api, new_user):
    user = new_user()
    api.put("users", user, password_hash="", tags="management")
    assert api.as_user(user, "").call("GET", "whoami").status_code == 401


@pytest.mark.qcluster_only
def test_secrets_are_in_no_listing_error_or_log(cluster, api, new_user, log_in):
    user = new_user()
    api.put("users", user, password="hunter-two")
    assert api.get("users", user)["hashing_algorithm"] == "qcluster_password_hashing_scrypt"
    listed = api.get("users", user)
    assert listed["password_hash"] is None
    api.put("users", user, **listed)
    log_in(user, "hunter-two")
    assert is_refused(log_in, user, "hunter-three")
    stored = next(row for row in api.get("definitions")["users"] if row["name"] == user)["password_hash"]
    refusal = api.call("PUT", "users", user, json={"password": ["hunter-two"]})
    seen = [api.call("GET", "users").text, refusal.text, *(member.log() for member in cluster.members)]
    assert not any("hunter" in text or stored in text for text in seen)
    assert f"failed login as '{user}' from 127.0.0.1" in cluster[2].log()


@pytest.mark.parametrize("whose", ["vhost", "user"])
def test_a_connection_limit_counts_over_all_members(whose, api, vhost, new_user, log_in):
    user = new_user()
    first = log_in(user, member=0)
    api.put(f"{whose}-limits", vhost if whose == "vhost" else user, "max-connections", value=2)
    log_in(user, member=1).queue_declare("all-have-heard", durable=True)
    assert is_refused(log_in, user, mentioning="limit (2) is reached")
    first.connection.close()
    eventually(lambda: not is_refused(log_in, user, mentioning="limit"))


def test_a_channel_limit_frees_as_channels_close(api, new_user, log_in):
    user = new_user()
    api.put("user-limits", user, "max-channels", value=2)
    connection = log_in(user).connection
    connection.channel().close()
    connection.channel()
    with pytest.raises(ConnectionClosedByBroker, match="530"):
        connection.channel()


def test_a_queue_limit_counts_private_queues_too(api, vhost, log_in):
    api.put("vhost-limits", vhost, "max-queues", value=2)
    log_in(member=0).queue_declare("", exclusive=True)
    log_in().queue_declare("q", durable=True)
    for flags in ({"durable": True}, {"exclusive": True}):
        with refused(406, "queue limit"):
            log_in().queue_declare("" if "exclusive" in flags else "r", **flags)
    log_in().queue_declare("q", durable=True)
    api.delete("vhost-limits", vhost, "max-queues")
    log_in().queue_declare("r", durable=True)


@pytest.mark.qcluster_only
def test_the_first_administrator_replaces_guest_once(start_cluster):
    cluster = start_cluster(1, admin_user="ada", admin_password="first")
    ada = cluster.api(0).as_user("ada", "first")
    assert [user["name"] for user in ada.get("users")] == ["ada"]
    assert ada.get("permissions", "/", "ada").items() >= EVERYTHING.items()
    ada.put("users", "ada", password="second")
    cluster[0].restart()
    cluster.connect(0, credentials=pika.PlainCredentials("ada", "second"))
    assert "first'" not in cluster[0].log()


@pytest.mark.qcluster_only
def test_an_operator_cannot_be_locked_out(start_cluster):
    cluster = start_cluster(1)
    api = cluster.api(0)
    for method, body in (("DELETE", None), ("PUT", {"tags": "management"})):
        assert "no user with the administrator tag" in api.call(method, "users", "guest", json=body).json()["reason"]
    api.put("users", "guest", password="forgotten")
    cluster.add(join=cluster[0], **RESET)
    assert api.get("whoami")["tags"] == ["administrator"]
