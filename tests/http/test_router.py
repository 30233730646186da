from http import HTTPStatus

import pytest

from qcluster.http.access import Access
from qcluster.http.messages import Response, json_response
from qcluster.http.router import Route
from tests.http.harness import ELSEWHERE, Client, basic


def mirror(broker, request):
    return json_response({"path": request.parameters, "query": request.query, "body": request.json()})


ROUTES = [
    Route("GET", "/queues/{vhost}/{name}", Access.ANYONE, mirror),
    Route("PUT", "/queues/{vhost}/{name}", Access.ANYONE, mirror),
    Route("DELETE", "/nothing", Access.ANYONE, lambda *_: Response(HTTPStatus.NO_CONTENT)),
    Route("GET", "/whoami", Access.USER, lambda _, request: json_response(request.caller.user)),
]


@pytest.fixture
def client():
    return Client(ROUTES)


@pytest.mark.parametrize(
    "target", ["/queues/%2F/caf%C3%A9+1", "/queues/%2f/caf%C3%A9+1/", "http://x/queues/%2F/caf%C3%A9+1"]
)
def test_parameters_are_decoded_after_the_path_is_split(client, target):
    assert client.ask(f"PUT {target}?a=b+c&d", body=b'{"durable": true}').json == {
        "path": {"vhost": "/", "name": "café+1"},
        "query": {"a": "b c", "d": ""},
        "body": {"durable": True},
    }


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("GET /", (404, "not_found")),
        ("GET /queues/a", (404, "not_found")),
        ("GET //x/queues/a/b", (404, "not_found")),
        ("OPTIONS *", (404, "not_found")),
        ("CONNECT here:80", (404, "not_found")),
        ("GET /queues/a/%FF", (400, "bad_request")),
        ("GET http://[/", (400, "bad_request")),
    ],
)
def test_a_bad_target_gets_an_error_and_the_connection_goes_on(client, line, error):
    assert client.ask(line).error == error
    assert client.ask("GET /queues/a/b").status == 200


def test_a_wrong_method_is_told_the_right_ones(client):
    reply = client.ask("POST /queues/a/b")
    assert (reply.error, reply.headers["allow"]) == ((405, "method_not_allowed"), "GET, HEAD, PUT")


def test_head_is_get_without_the_body(client):
    head, get = client.ask("HEAD /queues/a/b"), client.ask("GET /queues/a/b")
    assert (head.headers, head.body) == (get.headers, b"")


def test_no_content_has_no_length(client):
    assert "content-length" not in client.ask("DELETE /nothing").headers


@pytest.mark.parametrize("body", [b"{", b"[]", b"\xff", b'{"a": NaN}', b"[" * 60_000, b"9" * 5000], ids=range(6))
def test_a_body_that_is_not_a_json_object_is_a_bad_request(client, body):
    assert client.ask("PUT /queues/a/b", body=body).error == (400, "bad_request")


def test_a_route_for_users_needs_one_even_from_loopback(client):
    assert client.ask("GET /whoami").status == 401
    assert Client(ROUTES, ELSEWHERE).ask("GET /whoami", basic("zoë:pass:word")).json == "zoë"
