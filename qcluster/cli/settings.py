"""Every setting, declared once. Each field is a flag, a TOML key and a QCLUSTER_ variable."""

from pathlib import Path
from typing import Any, Final, Literal

import attrs

from qcluster.cli.values import CONVERTER, Advertised, Host, LogFormat, LogLevel, Name
from qcluster.config import AMQP_PORT, MAX_PORT, Address, CertificateName, MemberConfig, PasswordHashing, Propagation
from qcluster.wire.tables import MAX_TABLE_DEPTH

Command = Literal["serve", "up"]

HTTP_PORT_OFFSET: Final = 10000
MQTT_BELOW_AMQP: Final = AMQP_PORT - 1883
MQTTS_ABOVE_MQTT: Final = 8883 - 1883
FIRST_UNPRIVILEGED_PORT: Final = 1024
DEFAULT_DATA_ROOT: Final = Path("qcluster-data")

_PORTS: Final = (1, MAX_PORT)
_MEMBER: Final = attrs.fields(MemberConfig)


class SettingError(Exception):
    """The message is one line for the user."""


def _setting(
    default: object, metavar: str, text: str, *, within: tuple[float, float] | None = None, only: Command | None = None
) -> Any:
    return attrs.field(default=default, metadata={"metavar": metavar, "text": text, "within": within, "only": only})


@attrs.frozen(kw_only=True)
class Settings:
    """None stands for a default that follows from other settings. Fields named as in MemberConfig go to it."""

    members: int = _setting(3, "COUNT", "How many members to run.", within=(1, 64), only="up")
    name: Name | None = _setting(
        None, "NAME", "This member's name, unique in its cluster. Default: HOSTNAME-PORT.", only="serve"
    )
    data_dir: Path | None = _setting(
        None, "DIR", "Where data is kept. Default: qcluster-data/PORT for serve, qcluster-data for up."
    )
    host: Host = _setting("127.0.0.1", "HOST", "The address to listen on; 0.0.0.0 or :: is all of them.")
    port: int = _setting(AMQP_PORT, "PORT", "The AMQP port, for clients and other members.", within=_PORTS)
    http_port: int | None = _setting(
        None, "PORT", "The port of the HTTP API. Default: the AMQP port plus 10000.", within=_PORTS
    )
    mqtt: bool = _setting(True, "true|false", "Listen for MQTT clients.")
    mqtt_port: int | None = _setting(
        None, "PORT", "The port of MQTT, plain or in a WebSocket. Default: 1883 when --port is 5672.", within=_PORTS
    )
    advertise: Advertised | None = _setting(
        None,
        "HOST[:PORT]",
        "Where other members connect to this one. Default: --host, or the host name when listening on all addresses.",
    )
    join: tuple[Address, ...] = _setting(
        (), "HOST[:PORT]", "The AMQP address of any member of the cluster to join. May be repeated.", only="serve"
    )
    secret_file: Path | None = _setting(
        None, "FILE", "A file with the cluster secret. Default: QCLUSTER_SECRET, or else a private per-user file."
    )
    join_interval_s: float = _setting(
        _MEMBER.join_interval_s.default, "SECONDS", "The pause between attempts to join.", within=(0.01, 3600)
    )
    join_timeout_s: float = _setting(
        _MEMBER.join_timeout_s.default, "SECONDS", "How long to try to join before giving up.", within=(0.1, 86400)
    )
    detection_s: float = _setting(
        _MEMBER.detection_s.default, "SECONDS", "A member silent for this long has failed.", within=(0.1, 3600)
    )
    disk_timeout_s: float = _setting(
        _MEMBER.disk_timeout_s.default,
        "SECONDS",
        "A member whose disk is silent for this long leaves the list until it answers.",
        within=(0.1, 3600),
    )
    rejoin_after_leave: bool = _setting(
        _MEMBER.rejoin_after_leave.default, "true|false", "Go back into the cluster at start, even after a leave."
    )
    propagation: Propagation = _setting(
        _MEMBER.propagation.default,
        "all|majority|none|COUNT",
        "How many members apply a declare, bind or delete before the client gets its reply.",
    )
    heartbeat_s: int = _setting(
        _MEMBER.heartbeat_s.default, "SECONDS", "The heartbeat offered to clients; 0 offers none.", within=(0, 65535)
    )
    frame_max: int = _setting(
        _MEMBER.frame_max.default, "BYTES", "The largest frame offered to clients.", within=(4096, 16 << 20)
    )
    channel_max: int = _setting(
        _MEMBER.channel_max.default, "COUNT", "The most channels on one connection.", within=(1, 65535)
    )
    max_message_bytes: int = _setting(
        _MEMBER.max_message_bytes.default, "BYTES", "The largest message body accepted.", within=(1, 512 << 20)
    )
    message_memory_bytes: int = _setting(
        _MEMBER.message_memory_bytes.default,
        "BYTES",
        "Memory for waiting messages. The rest are only on disk.",
        within=(1 << 20, 1 << 40),
    )
    memory_limit_bytes: int | None = _setting(
        _MEMBER.memory_limit_bytes.default,
        "BYTES",
        "Publishers wait above this much memory. Default: 60% of the machine or cgroup.",
        within=(32 << 20, 1 << 50),
    )
    disk_free_bytes: int = _setting(
        _MEMBER.disk_free_bytes.default,
        "BYTES",
        "Publishers wait with less free disk space than this.",
        within=(48 << 20, 1 << 60),
    )
    max_unacked_bytes: int = _setting(
        _MEMBER.max_unacked_bytes.default,
        "BYTES",
        "A channel gets no more deliveries while this much is unacknowledged.",
        within=(1 << 10, 1 << 50),
    )
    max_transaction_bytes: int = _setting(
        _MEMBER.max_transaction_bytes.default,
        "BYTES",
        "The most that one connection may have uncommitted.",
        within=(1 << 10, 1 << 50),
    )
    max_table_depth: int = _setting(
        _MEMBER.max_table_depth.default,
        "COUNT",
        "How deep the tables and arrays in a client's headers and arguments may nest.",
        within=(4, MAX_TABLE_DEPTH),
    )
    max_connections: int = _setting(
        _MEMBER.max_connections.default, "COUNT", "The most client connections on one member.", within=(1, 1 << 30)
    )
    max_consumers: int = _setting(
        _MEMBER.max_consumers.default, "COUNT", "The most consumers on one connection.", within=(1, 1 << 30)
    )
    max_queues: int = _setting(
        _MEMBER.max_queues.default, "COUNT", "The most queues in the cluster.", within=(1, 1 << 30)
    )
    max_exchanges: int = _setting(
        _MEMBER.max_exchanges.default, "COUNT", "The most declared exchanges in the cluster.", within=(1, 1 << 30)
    )
    max_bindings: int = _setting(
        _MEMBER.max_bindings.default, "COUNT", "The most bindings in the cluster.", within=(1, 1 << 30)
    )
    max_handshakes: int = _setting(
        _MEMBER.max_handshakes.default,
        "COUNT",
        "The most connections that have yet to log in. The oldest is closed for a new one.",
        within=(1, 1 << 30),
    )
    handshake_timeout_s: float = _setting(
        _MEMBER.handshake_timeout_s.default, "SECONDS", "How long a connection may take to log in.", within=(0.1, 3600)
    )
    http_max_head_bytes: int = _setting(
        _MEMBER.http_max_head_bytes.default,
        "BYTES",
        "The largest path and headers of an HTTP request.",
        within=(1 << 10, 1 << 24),
    )
    http_max_body_bytes: int = _setting(
        _MEMBER.http_max_body_bytes.default, "BYTES", "The largest body of an HTTP request.", within=(1 << 10, 1 << 32)
    )
    mqtt_max_queued: int = _setting(
        _MEMBER.mqtt_max_queued.default, "COUNT", "The most messages waiting for one MQTT session.", within=(2, 1 << 40)
    )
    mqtt_max_queued_bytes: int = _setting(
        _MEMBER.mqtt_max_queued_bytes.default, "BYTES", "The same, in bytes of payload.", within=(2, 1 << 50)
    )
    mqtt_max_retained: int = _setting(
        _MEMBER.mqtt_max_retained.default, "COUNT", "The most retained MQTT messages.", within=(0, 1 << 30)
    )
    mqtt_max_retained_bytes: int = _setting(
        _MEMBER.mqtt_max_retained_bytes.default, "BYTES", "The same, in bytes.", within=(0, 256 << 20)
    )
    load_definitions: Path | None = _setting(None, "FILE", "A definitions file to import at every start.")
    reset_admin: bool = _setting(
        False, "true|false", "Make QCLUSTER_ADMIN_USER an administrator with QCLUSTER_ADMIN_PASSWORD at this start."
    )
    password_hashing: PasswordHashing = _setting(
        _MEMBER.password_hashing.default,
        "scrypt|sha256|sha512",
        "How new passwords are hashed. RabbitMQ can read the last two, which are quick to guess at.",
    )
    tls_cert: Path | None = _setting(None, "FILE", "This member's certificate chain, as PEM. Opens the TLS ports.")
    tls_key: Path | None = _setting(None, "FILE", "Its private key. Default: in the --tls-cert file.")
    tls_ca: Path | None = _setting(None, "FILE", "The authorities that sign clients' and members' certificates.")
    tls_port: int | None = _setting(
        None, "PORT", "The port of AMQP over TLS. Default: just below --port.", within=_PORTS
    )
    https_port: int | None = _setting(
        None, "PORT", "The port of HTTP over TLS. Default: just below --http-port.", within=_PORTS
    )
    mqtts_port: int | None = _setting(
        None, "PORT", "The port of MQTT over TLS. Default: 8883 when --mqtt-port is 1883.", within=_PORTS
    )
    tls_require_client_cert: bool = _setting(False, "true|false", "Refuse TLS clients that have no certificate.")
    tls_name: CertificateName = _setting(
        "common-name", "common-name|distinguished-name|alt-name", "The part of a client's certificate that is its user."
    )
    tls_links: bool = _setting(False, "true|false", "Link to other members over TLS, at their --tls-port.")
    tls_only: bool = _setting(False, "true|false", "Open no port without TLS. Links then use TLS too.")
    log_format: LogFormat = _setting("text", "text|json", "Lines for people, or one JSON object a line.")
    log_level: LogLevel = _setting("info", "debug|info|warning|error", "The least severe level that is logged.")

    # From QCLUSTER_SECRET alone: flags show in the process list, and settings files get shared.
    secret: bytes | None = attrs.field(default=None, repr=False)

    def effective_http_port(self) -> int:
        port = self.port + HTTP_PORT_OFFSET if self.http_port is None else self.http_port
        if port > MAX_PORT:
            raise SettingError(f"the default HTTP port, {self.port} plus 10000, is over {MAX_PORT}; set --http-port")
        if port == self.port:
            raise SettingError(f"--port and --http-port are both {port}; give each its own")
        return port

    def effective_mqtt_port(self) -> int:
        usual = self.port - MQTT_BELOW_AMQP
        return self.mqtt_port or (usual if usual >= FIRST_UNPRIVILEGED_PORT else self.port + 2 * HTTP_PORT_OFFSET)

    def effective_mqtts_port(self) -> int:
        plain = self.effective_mqtt_port()
        return self.mqtts_port or plain + (
            MQTTS_ABOVE_MQTT if plain + MQTTS_ABOVE_MQTT <= MAX_PORT else -MQTTS_ABOVE_MQTT
        )

    def effective_tls_port(self, members: int = 1) -> int:
        return self.tls_port or self.port - members

    def effective_https_port(self, members: int = 1) -> int:
        return self.https_port or self.effective_http_port() - members

    @property
    def has_tls_links(self) -> bool:
        return self.tls_links or self.tls_only

    def link_port(self) -> int:
        return self.effective_tls_port() if self.has_tls_links else self.port

    def warnings(self, command: Command) -> tuple[str, ...]:
        """A line for each setting that was given and does nothing."""
        return tuple(
            f"ignoring the setting {setting.key}, which is for `qcluster {setting.only}`"
            for setting in SETTINGS
            if not setting.applies_to(command) and getattr(self, setting.field) != setting.default
        )


@attrs.frozen
class Setting:
    """One field of `Settings`, as the user meets it."""

    field: str
    kind: Any
    default: object
    metavar: str
    text: str
    within: tuple[float, float] | None
    only: Command | None

    @property
    def key(self) -> str:
        return self.field.replace("_", "-")

    @property
    def flag(self) -> str:
        return f"--{self.key}"

    @property
    def variable(self) -> str:
        return f"QCLUSTER_{self.field.upper()}"

    def applies_to(self, command: Command) -> bool:
        return self.only in (None, command)

    def read(self, value: object, origin: str) -> Any:
        """`origin` names the place where the user wrote `value`."""
        try:
            result = CONVERTER.structure(value, self.kind)
            if self.within is not None and not self.within[0] <= result <= self.within[1]:
                raise ValueError(f"expected a number from {self.within[0]} to {self.within[1]}")
        except ValueError as error:
            shown = ", ".join(value) if isinstance(value, tuple) else value
            raise SettingError(f"bad value {shown!r} for {origin}: {error}") from None
        return result


SETTINGS: Final = tuple(
    Setting(field.name, field.type, field.default, **field.metadata)
    for field in attrs.fields(Settings)
    if field.metadata
)
