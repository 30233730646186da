"""From the settings to the ports that a member listens on."""

from __future__ import annotations

import ssl

from qcluster.cli.settings import SettingError, Settings
from qcluster.config import Address
from qcluster.loop.tls import Tls
from qcluster.runtime.listeners import Listener, ServerTls


def plan_listeners(settings: Settings) -> tuple[Listener, ...]:
    """Raises SettingError if the settings contradict each other."""
    _check_tls(settings)
    host = settings.host
    listeners = []
    if not settings.tls_only:
        listeners += [
            Listener("amqp", Address(host, settings.port), "--port"),
            Listener("http", Address(host, settings.effective_http_port()), "--http-port"),
        ]
    if settings.tls_cert is not None:
        listeners += [
            Listener("amqp", Address(host, settings.effective_tls_port()), "--tls-port", _tls(settings, asks=True)),
            # A browser that is asked for a certificate puts the question to its user.
            Listener(
                "http", Address(host, settings.effective_https_port()), "--https-port", _tls(settings, asks=False)
            ),
        ]
    if settings.mqtt and not settings.tls_only:
        address = Address(host, settings.effective_mqtt_port())
        listeners.append(Listener("mqtt", address, "--mqtt-port", is_optional=settings.mqtt_port is None))
    if settings.mqtt and settings.tls_cert is not None:
        address, tls = Address(host, settings.effective_mqtts_port()), _tls(settings, asks=True)
        listeners.append(Listener("mqtt", address, "--mqtts-port", tls, is_optional=settings.mqtts_port is None))
    flags: dict[int, str] = {}
    for listener in (each for each in listeners if not each.is_optional):
        port = listener.address.port
        if port < 1:
            raise SettingError(f"there is no room below the plain port for the default {listener.flag}; set it")
        if flags.setdefault(port, listener.flag) != listener.flag:
            raise SettingError(f"{flags[port]} and {listener.flag} are both {port}; give each its own")
    return tuple(listeners)


def _tls(settings: Settings, *, asks: bool) -> ServerTls:
    files = Tls(ca_file=settings.tls_ca, cert_file=settings.tls_cert, key_file=settings.tls_key)
    if settings.tls_require_client_cert:
        clients = ssl.CERT_REQUIRED
    else:
        clients = ssl.CERT_OPTIONAL if asks and settings.tls_ca is not None else ssl.CERT_NONE
    return ServerTls(files, clients, settings.tls_name)


def _check_tls(settings: Settings) -> None:
    needs_ca = ("tls_only", "tls_links", "tls_require_client_cert")
    for field in (*needs_ca, "tls_key", "tls_ca", "tls_port", "https_port", "mqtts_port"):
        flag = "--" + field.replace("_", "-")
        if getattr(settings, field) and settings.tls_cert is None:
            raise SettingError(f"{flag} needs --tls-cert, this member's certificate")
        if getattr(settings, field) and field in needs_ca[1:] and settings.tls_ca is None:
            raise SettingError(f"{flag} needs --tls-ca, the authority that signs the other end's certificate")
    if settings.tls_only and settings.tls_ca is None and settings.join:
        raise SettingError("--tls-only with other members needs --tls-ca, the authority that signs their certificates")
