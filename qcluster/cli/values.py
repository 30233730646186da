"""The kinds of value that settings have. Each is read from text or from TOML, and raises ValueError("expected …")."""

from __future__ import annotations

import ipaddress
import math
import re
import unicodedata
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, Final, Literal, NewType, get_args

import attrs
import cattrs

from qcluster.config import (
    AMQP_PORT,
    Address,
    CertificateName,
    PasswordHashing,
    Propagation,
    parse_host,
    split_host_port,
)

Name = NewType("Name", str)
Host = NewType("Host", str)
LogFormat = Literal["text", "json"]
LogLevel = Literal["debug", "info", "warning", "error"]


@attrs.frozen
class Advertised:
    host: str
    # None is the port that the member listens on.
    port: int | None = None

    def __str__(self) -> str:
        return self.host if self.port is None else str(Address(self.host, self.port))


def is_wildcard(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_unspecified
    except ValueError:
        return False


def _text(value: object) -> str:
    """One path for both sources: TOML's numbers become text, and its other types match nothing."""
    return str(value).strip() if isinstance(value, str | int | float) and not isinstance(value, bool) else ""


def _integer(value: object) -> int:
    if not re.fullmatch(r"[+-]?[0-9]{1,20}", _text(value)):
        raise ValueError("expected a whole number")
    return int(_text(value))


def _boolean(value: object) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "false", "yes", "no", "1", "0"):
        raise ValueError("expected true or false")
    return text in ("true", "yes", "1")


def _seconds(value: object) -> float:
    try:
        number = float(_text(value))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError("expected a number of seconds without a unit, such as 2 or 0.5")
    return number


def _name(value: object) -> str:
    # Some systems type an accent as a character of its own.
    name = unicodedata.normalize("NFC", _text(value))
    if not re.fullmatch(r"\w[\w.@-]{0,62}", name):
        raise ValueError("expected up to 63 letters, digits and _ . @ -, starting with a letter or digit")
    return name


def _path(value: object) -> Path:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError("expected a path")
    try:
        return Path(value).expanduser()
    except RuntimeError:
        raise ValueError("expected a path, but that home directory is unknown") from None


def _advertised(value: object) -> Advertised:
    host, port = split_host_port(_text(value))
    if is_wildcard(host):
        raise ValueError("expected an address that other members can connect to")
    return Advertised(host, port)


def _addresses(value: object) -> tuple[Address, ...]:
    addresses = []
    for item in value if isinstance(value, list | tuple) else [value]:
        for part in item.replace(",", " ").split() if isinstance(item, str) else [item]:
            host, port = split_host_port(_text(part))
            addresses.append(Address(host, port or AMQP_PORT))
    return tuple(dict.fromkeys(addresses))


def _propagation(value: object) -> str | int:
    text = _text(value).lower()
    if text in ("all", "majority", "none"):
        return text
    if not re.fullmatch(r"[1-9][0-9]{0,3}", text):
        raise ValueError("expected all, majority, none or a number of members from 1")
    return int(text)


def _choice(kind: object, value: object) -> str:
    text = _text(value).lower()
    if text not in get_args(kind):
        raise ValueError(f"expected one of {', '.join(get_args(kind))}")
    return text


def _make_converter() -> cattrs.BaseConverter:
    converter = cattrs.BaseConverter()

    def register(kind: object, read: Callable[[object], Any]) -> None:
        def hook(value: object, _: object) -> Any:
            return read(value)

        if isinstance(kind, type):
            converter.register_structure_hook(kind, hook)
        else:
            converter.register_structure_hook_func(lambda other: other == kind, hook)

    register(int, _integer)
    register(float, _seconds)
    register(Path, _path)
    register(Name, _name)
    register(Host, lambda value: parse_host(_text(value)))
    register(bool, _boolean)
    register(Advertised, _advertised)
    register(tuple[Address, ...], _addresses)
    register(Propagation, _propagation)
    for choices in (LogLevel, LogFormat, CertificateName, PasswordHashing):
        register(choices, partial(_choice, choices))
    return converter


CONVERTER: Final = _make_converter()
