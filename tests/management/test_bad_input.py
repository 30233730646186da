import pytest

pytestmark = pytest.mark.qcluster_only


def test_a_field_named_self_is_like_any_other(api, vhost):
    api.put("vhosts", vhost, metadata={"self": 1})
    value = {"self": 1, "vhost": "/", "pattern": "^$", "definition": {"max-length": 1}}
    parameter = {"component": "operator_policy", "name": "p", "value": value}
    api.ok("POST", "definitions", vhost, json={"parameters": [parameter]})
    assert api.get("operator-policies", vhost, "p")["vhost"] == vhost


def test_only_a_payload_may_be_large(api, vhost):
    def publish(**body):
        path = "exchanges", vhost, "amq.direct", "publish"
        return api.call("POST", *path, json={"routing_key": "", "payload": ""} | body)

    assert publish(payload='[",\\' * 100_000).ok
    for values in ([0] * 50_000, [""] * 50_000):
        assert "too many values" in publish(other=values).json()["reason"]
    assert '"headers" must be at most' in publish(properties={"headers": {"a": "x" * 200_000}}).json()["reason"]
    assert "must fit a frame" in publish(properties={"headers": {"a": "x" * 131_055}}).json()["reason"]
    assert api.call("PUT", "queues", vhost, "q", json={"arguments": {"a": "x" * 100_000}}).status_code == 413


@pytest.mark.parametrize("query", [{"columns": "a," * 500}, {"sort": "a." * 500}])
def test_a_list_takes_only_so_many_field_names(query, api):
    reply = api.call("GET", "exchanges", params=query)
    assert reply.status_code == 400 and f'"{next(iter(query))}"' in reply.json()["reason"]


def test_a_path_cannot_name_the_broker_itself(api):
    reply = api.call("PUT", "user-limits", "", "max-channels", json={"value": 0})
    assert reply.status_code == 400 and "user" in reply.json()["reason"]
