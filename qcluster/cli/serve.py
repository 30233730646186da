"""`qcluster serve`: from the settings to a running member."""

from __future__ import annotations

import os
import re
import socket
from typing import Any

import attrs

from qcluster.cli.ports import plan_listeners
from qcluster.cli.provisions import read_provisions
from qcluster.cli.settings import DEFAULT_DATA_ROOT, Settings
from qcluster.cli.values import is_wildcard
from qcluster.config import Address, MemberConfig
from qcluster.runtime import logs
from qcluster.runtime.member import Launch, run_member
from qcluster.runtime.secret import per_user_secret, read_secret


def run_serve(settings: Settings, supervisor_fd: int | None) -> None:
    logs.configure(settings.log_level, settings.log_format)
    listeners = plan_listeners(settings)
    secret = settings.secret or (read_secret(settings.secret_file) if settings.secret_file else per_user_secret())
    launch = Launch(
        listeners=listeners,
        data_dir=settings.data_dir or DEFAULT_DATA_ROOT / str(settings.port),
        make_config=lambda identity: member_config(settings, identity, secret),
        provisions=read_provisions(settings, os.environ),
        warnings=settings.warnings("serve"),
        supervisor_fd=supervisor_fd,
    )
    run_member(launch)


def member_config(settings: Settings, identity: str, secret: bytes) -> MemberConfig:
    derived: dict[str, Any] = {
        "name": settings.name or _default_name(settings.port),
        "identity": identity,
        "address": _advertised_address(settings),
        "secret": secret,
        "tls_links": settings.has_tls_links,
        "tls_port": settings.effective_tls_port() if settings.tls_cert else None,
        "segment_bytes": attrs.fields(MemberConfig).segment_bytes.default,
        "entries_per_turn": attrs.fields(MemberConfig).entries_per_turn.default,
    }
    values = {
        field.name: derived[field.name] if field.name in derived else getattr(settings, field.name)
        for field in attrs.fields(MemberConfig)
    }
    return MemberConfig(**values)


def _default_name(port: int) -> str:
    machine = re.match(r"\w[\w-]{0,56}", socket.gethostname())
    return f"{machine[0] if machine else 'member'}-{port}"


def _advertised_address(settings: Settings) -> Address:
    if settings.advertise is not None:
        return Address(settings.advertise.host, settings.advertise.port or settings.link_port())
    return Address(socket.gethostname() if is_wildcard(settings.host) else settings.host, settings.link_port())
