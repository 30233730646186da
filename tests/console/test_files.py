import pytest

from tests.console.driver import MARKS

pytestmark = MARKS


@pytest.mark.parametrize("path", ["/", "/console/index.html", "/console/icon.svg", "/console/views/queue.js"])
def test_a_file_may_not_be_framed_nor_load_anything_from_outside(cluster, path):
    reply = cluster[0].get(path)
    policy = dict(directive.split(" ", 1) for directive in reply.headers["Content-Security-Policy"].split("; "))
    assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"
    assert set(policy.values()) == {"'none'", "'self'", "'script'"}
    assert reply.headers["X-Content-Type-Options"] == "nosniff"


@pytest.mark.parametrize("name", ["..%2Fapi.py", "views", "views/..%2Fmain.js"])
def test_no_other_file_is_served(cluster, name):
    assert cluster[0].get(f"/console/{name}").status_code == 404
