"""The commands for virtual hosts, users, permissions, limits, policies, parameters and definitions."""

import json

import pytest

pytestmark = pytest.mark.qcluster_only


@pytest.fixture
def shop(run, name):
    """A virtual host whose name needs quoting."""
    vhost = f"{name}/é?#%"
    assert run("vhosts", "add", vhost, "--default-queue-type", "quorum", "--json").json() == {"ok": True}
    yield vhost
    run("vhosts", "delete", vhost).ok()


def test_a_user_is_added_once_and_changed_only_if_it_exists(run, name):
    run("users", "set-tags", name, "monitoring").failed(5)
    run("users", "set-password", name, new_password="x").failed(5)
    run("users", "add", name, "--no-password", "--tag", "management").ok()
    assert "exists" in run("users", "add", name, new_password="x").failed(1)
    run("users", "set-tags", name, "monitoring", "policymaker").ok()
    assert [name, "monitoring,policymaker", "no"] in run("users", "list").rows()
    run("users", "delete", name).ok()
    run("users", "delete", name).failed(5)
    assert "empty" in run("users", "delete", "").failed(2)


def test_a_right_that_is_left_out_allows_nothing(run, shop, name):
    run("users", "add", name, "--no-password").ok()
    place = (name, "--vhost", shop)
    run("permissions", "set", *place).failed(2)
    assert "read" in run("permissions", "set", *place, "--read", "(").failed(1)
    run("permissions", "set", *place, "--read", "^a").ok()
    assert [shop, name, "^$", "^$", "^a"] in run("permissions", "list", "--vhost", shop).rows()
    run("permissions", "set", *place, "--exchange", "amq.topic", "--all", "^b", "--write", "^c").ok()
    assert run("permissions", "list", "--topics", "--vhost", shop).rows()[1:] == [[shop, name, "amq.topic", "^c", "^b"]]
    run("permissions", "delete", *place, "--exchange", "amq.topic").ok()
    run("permissions", "delete", *place).ok()
    assert [row["user"] for row in run("permissions", "list", "--vhost", shop, "--json").json()] == ["guest"]


def test_limits_are_set_listed_and_lifted(run, shop):
    run("limits", "set", "vhost", shop, "max-queues", 5).ok()
    assert ["vhost", shop, "max-queues", "5"] in run("limits", "list").rows()
    assert "max-connections" in run("limits", "set", "vhost", shop, "max-channels", 5).failed(1)
    run("limits", "delete", "vhost", shop, "max-queues").ok()
    assert shop not in run("limits", "list", "vhost").ok()


@pytest.mark.parametrize("kind", [(), ("--operator",)])
def test_a_policy_takes_numbers_as_numbers(run, shop, kind):
    place = ("--vhost", shop, *kind)
    run("policies", "set", "p", "^q", "max-length=3", "overflow=drop-head", "--priority", 2, *place).ok()
    (policy,) = run("policies", "list", "--json", *place).json()
    assert (policy["definition"], policy["priority"]) == ({"max-length": 3, "overflow": "drop-head"}, 2)
    assert "max-length" in run("policies", "set", "p", "^q", "max-length=many", *place).failed(1)
    assert "KEY=VALUE" in run("policies", "set", "p", "^q", "max-length", *place).failed(2)
    run("policies", "delete", "p", *place).ok()
    assert run("policies", "list", "--json", *place).json() == []


def test_a_parameter_is_json_or_text(run, shop, name):
    run("parameters", "set", "global", name, "plain").ok()
    assert [name, "plain"] in run("parameters", "list", "global").rows()
    run("parameters", "delete", "global", name).ok()
    assert "JSON" in run("parameters", "set", "global", name, "{'a': 1}").failed(2)
    value = {"pattern": "^é", "stream": "s"}
    run("parameters", "set", "trace", "t", "-", "--vhost", shop, stdin=json.dumps(value).encode("utf-16")).ok()
    assert [row["value"] for row in run("parameters", "list", "--vhost", shop, "--json").json()] == [value]
    run("parameters", "delete", "trace", "t", "--vhost", shop).ok()


def test_an_export_is_private_and_imports_however_it_was_saved(run, shop, tmp_path):
    file, place = tmp_path / "saved.json", ("--vhost", shop)
    file.write_text("older")
    run("policies", "set", "é", "^q", "max-length=3", *place).ok()
    run("definitions", "export", file, *place).ok()
    assert file.stat().st_mode & 0o777 == 0o600
    exported = file.read_text()
    for encoding in ("utf-8-sig", "utf-16"):
        run("policies", "delete", "é", *place).ok()
        file.write_text(exported, encoding, newline="\r\n")
        run("definitions", "import", file, *place).ok()
        assert run("definitions", "export", *place).ok() == exported
    assert "not valid JSON" in run("definitions", "import", "-", stdin=b"{,}").failed(1)
    assert "no such file" in run("definitions", "import", tmp_path / "absent").failed(2)
    assert "cannot write" in run("definitions", "export", tmp_path / "absent" / "file").failed(1)
