import re
import socket
from pathlib import Path

import attrs
import pytest

from qcluster.cli.serve import member_config
from qcluster.cli.settings import SETTINGS, SettingError, Settings
from qcluster.cli.sources import OTHER_VARIABLES, load_settings
from qcluster.cli.values import Advertised
from qcluster.config import Address, MemberConfig

DOCUMENTATION = (Path(__file__).resolve().parents[2] / "docs" / "configuration.md").read_text()

# key: (as text, as TOML, the value)
EXAMPLES = {
    "members": ("5", "5", 5),
    "name": ("cafe\u0301-1", '"café-1"', "café-1"),
    "data-dir": ("/srv/q", '"/srv/q"', Path("/srv/q")),
    "host": ("[::1]", '"::1"', "::1"),
    "port": (" 6000 ", "6000", 6000),
    "http-port": ("8080", '"8080"', 8080),
    "mqtt": ("false", "false", False),
    "mqtt-port": ("1883", "1883", 1883),
    "mqtts-port": ("8883", "8883", 8883),
    "mqtt-max-queued": ("10", "10", 10),
    "mqtt-max-queued-bytes": ("10", "10", 10),
    "mqtt-max-retained": ("0", "0", 0),
    "mqtt-max-retained-bytes": ("10", "10", 10),
    "advertise": ("q.example:7000", '"q.example:7000"', Advertised("q.example", 7000)),
    "join": ("a, [::1]:1 a", '["a", "[::1]:1"]', (Address("a", 5672), Address("::1", 1))),
    "secret-file": ("/run/secret", "'/run/secret'", Path("/run/secret")),
    "join-interval-s": ("0.5", "0.5", 0.5),
    "join-timeout-s": ("3", "3", 3.0),
    "detection-s": ("1e0", "1.0", 1.0),
    "propagation": ("2", "2", 2),
    "heartbeat-s": ("0", "0", 0),
    "frame-max": ("4096", "4_096", 4096),
    "channel-max": ("10", "10", 10),
    "message-memory-bytes": ("2000000", "2000000", 2000000),
    "disk-timeout-s": ("30", "30", 30.0),
    "rejoin-after-leave": ("true", "true", True),
    "max-message-bytes": ("100", "100", 100),
    "memory-limit-bytes": ("100000000", "100000000", 100000000),
    "disk-free-bytes": ("100000000", "100000000", 100000000),
    "max-unacked-bytes": ("2000", "2000", 2000),
    "max-transaction-bytes": ("2000", "2000", 2000),
    "max-connections": ("5", "5", 5),
    "max-consumers": ("5", "5", 5),
    "max-queues": ("5", "5", 5),
    "max-exchanges": ("5", "5", 5),
    "max-bindings": ("5", "5", 5),
    "max-table-depth": ("5", "5", 5),
    "max-handshakes": ("5", "5", 5),
    "handshake-timeout-s": ("2.5", "2.5", 2.5),
    "http-max-head-bytes": ("2000", "2000", 2000),
    "http-max-body-bytes": ("2000", "2000", 2000),
    "load-definitions": ("/srv/definitions.json", '"/srv/definitions.json"', Path("/srv/definitions.json")),
    "reset-admin": ("true", "true", True),
    "password-hashing": ("SHA256", '"sha256"', "sha256"),
    "tls-cert": ("/c.pem", '"/c.pem"', Path("/c.pem")),
    "tls-key": ("/k.pem", '"/k.pem"', Path("/k.pem")),
    "tls-ca": ("/ca.pem", '"/ca.pem"', Path("/ca.pem")),
    "tls-port": ("7001", "7001", 7001),
    "https-port": ("8443", "8443", 8443),
    "tls-require-client-cert": ("yes", "true", True),
    "tls-name": ("alt-name", '"alt-name"', "alt-name"),
    "tls-links": ("1", "true", True),
    "tls-only": ("true", "true", True),
    "log-format": ("JSON", '"json"', "json"),
    "log-level": ("DEBUG", '"debug"', "debug"),
}


@pytest.fixture
def from_file(tmp_path):
    def load(content, flags=None, **environment):
        (tmp_path / "q.toml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_settings({"config": str(tmp_path / "q.toml")} | (flags or {}), environment)

    return load


@pytest.mark.parametrize("setting", SETTINGS, ids=lambda setting: setting.key)
def test_every_setting_is_a_flag_a_variable_and_a_key(setting, from_file):
    text, toml, value = EXAMPLES[setting.key]
    expected = Settings(**{setting.field: value})
    assert load_settings({setting.field: text}, {}) == expected
    assert load_settings({}, {setting.variable: text}) == expected
    assert from_file(f"{setting.key} = {toml}") == from_file(f"{setting.field} = {toml}") == expected


def test_every_setting_and_variable_is_documented():
    rows = dict(re.findall(r"^\| `([a-z-]+)` \| (.*?) \|", DOCUMENTATION, re.MULTILINE))
    assert set(rows) == {setting.key for setting in SETTINGS}
    for setting in SETTINGS:
        assert setting.default in (None, ()) or rows[setting.key] == f"`{setting.default}`"
    for word in OTHER_VARIABLES:
        assert word in DOCUMENTATION


def test_every_field_of_the_members_config_can_be_set():
    settings = load_settings({setting.field: EXAMPLES[setting.key][0] for setting in SETTINGS}, {})
    config = member_config(settings, "id", b"secret")
    assert (config.name, config.address) == ("café-1", Address("q.example", 7000))
    for field in attrs.fields(MemberConfig):
        is_setting = field.name not in ("segment_bytes", "entries_per_turn")
        assert (getattr(config, field.name) != field.default) == is_setting


@pytest.mark.parametrize(
    ("flags", "host"),
    [({}, "127.0.0.1"), ({"host": "0.0.0.0"}, "box.example"), ({"host": "::", "advertise": "b"}, "b")],
)
def test_a_member_advertises_an_address_that_others_can_dial(monkeypatch, flags, host):
    monkeypatch.setattr(socket, "gethostname", lambda: "box.example")
    config = member_config(load_settings(flags, {}), "id", b"secret")
    assert (config.name, config.address) == ("box-5672", Address(host, 5672))


def test_a_flag_beats_a_variable_which_beats_the_file(from_file):
    content = "port = 1\nhttp-port = 1\nmqtt-port = 1"
    settings = from_file(content, {"port": "3"}, QCLUSTER_PORT="2", QCLUSTER_HTTP_PORT="2", QCLUSTER_MQTT_PORT="")
    assert (settings.port, settings.http_port, settings.mqtt_port) == (3, 2, 1)


def test_the_secret_follows_the_same_order(from_file):
    settings = from_file('secret-file = "/a"', QCLUSTER_SECRET=" hush\n")
    assert (settings.secret, settings.secret_file) == (b"hush", None)
    assert "hush" not in repr(settings)
    settings = from_file("", {"secret_file": "/b"}, QCLUSTER_SECRET="hush")
    assert (settings.secret, settings.secret_file) == (None, Path("/b"))


def test_a_variable_may_name_the_file_and_paths_in_it_are_relative_to_it(tmp_path):
    (tmp_path / "q.toml").write_text('data-dir = "data"')
    settings = load_settings({}, {"QCLUSTER_CONFIG": str(tmp_path / "q.toml"), "QCLUSTER_NO_COMPILE": "1"})
    assert settings.data_dir == tmp_path / "data"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_may_have_a_byte_order_mark_and_any_line_ends(from_file, encoding, newline):
    content = newline.join(['\ufeffname = "café"', "port = 1"]).encode(encoding)
    assert from_file(content) == Settings(name="café", port=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("prot = 1", "unknown setting 'prot' in .*q.toml; did you mean port?"),
        ("PORT = 1", "did you mean port?"),
        ("zzz = 1", "--help"),
        ('secret = "hush"', "set QCLUSTER_SECRET"),
        ("[qcluster]\nport = 1", "top level"),
        ("http-port = 1\nhttp_port = 2", "set twice"),
        ("port = true", "bad value True for port in .*: expected a whole number"),
        ("port = 1.5", "expected a whole number"),
        ("join = [1]", "expected HOST or HOST:PORT"),
        ("data-dir = 1", "expected a path"),
        ("port = 1\nhost = localhost", "not valid TOML.*line 2"),
        ("name = \u201ca\u201d", "curly quotes"),
        ('\nname = "café"'.encode("cp1252"), "line 2 of .* is not UTF-8"),
        ("port = 1".encode("utf-16-le"), "UTF-16 without a byte order mark"),
    ],
)
def test_a_bad_file_names_the_cause(from_file, content, message):
    with pytest.raises(SettingError, match=message):
        from_file(content)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"HTTPPORT": "1"}, "unknown variable QCLUSTER_HTTPPORT; did you mean QCLUSTER_HTTP_PORT?"),
        ({"CONFIG": "/no/such/file"}, "no such file"),
        ({"SECRET": " "}, "QCLUSTER_SECRET is empty"),
        ({"SECRET": "a", "SECRET_FILE": "b"}, "both set"),
        ({"PORT": "70000"}, "bad value '70000' for QCLUSTER_PORT: expected a number from 1 to 65535"),
        ({"PORT": "5,672"}, "whole number"),
        ({"DETECTION_S": "2s"}, "without a unit"),
        ({"DETECTION_S": "nan"}, "number of seconds"),
        ({"NAME": "../a"}, "letters, digits"),
        ({"HOST": "a:1"}, "without a port"),
        ({"JOIN": "amqp://a:1"}, "HOST:PORT"),
        ({"JOIN": "5672"}, "HOST:PORT"),
        ({"JOIN": "a:0"}, "port from 1"),
        ({"ADVERTISE": "0.0.0.0"}, "other members can connect to"),
        ({"PROPAGATION": "0"}, "all, majority, none"),
        ({"LOG_LEVEL": "loud"}, "debug, info, warning, error"),
    ],
)
def test_a_bad_variable_names_the_cause(variables, message):
    with pytest.raises(SettingError, match=message):
        load_settings({}, {f"QCLUSTER_{name}": value for name, value in variables.items()})


def test_the_http_port_follows_the_amqp_port_where_it_can():
    assert Settings(port=5673).effective_http_port() == 15673
    for settings in (Settings(port=60000), Settings(port=1, http_port=1)):
        with pytest.raises(SettingError, match="--http-port"):
            settings.effective_http_port()


def test_a_setting_that_does_nothing_gets_a_warning():
    assert Settings().warnings("serve") == Settings(members=5).warnings("up") == ()
    assert "is for `qcluster serve`" in Settings(name="a").warnings("up")[0]
