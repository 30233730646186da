"""Gathers the settings: a flag beats a variable, which beats the file."""

from __future__ import annotations

import difflib
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Final

from qcluster.cli.settings import SETTINGS, SettingError, Settings
from qcluster.runtime.errors import explain
from qcluster.runtime.files import decode_text

PREFIX: Final = "QCLUSTER_"
SECRET_VARIABLE: Final = "QCLUSTER_SECRET"
CONFIG_VARIABLE: Final = "QCLUSTER_CONFIG"
URL_VARIABLE: Final = "QCLUSTER_URL"
LOGIN_VARIABLES: Final = ("QCLUSTER_USER", "QCLUSTER_PASSWORD")
NEW_PASSWORD_VARIABLE: Final = "QCLUSTER_NEW_PASSWORD"
CERTIFICATE_VARIABLES: Final = ("QCLUSTER_CA_FILE", "QCLUSTER_CERT_FILE", "QCLUSTER_KEY_FILE")
ADMINISTRATOR_VARIABLES: Final = ("QCLUSTER_ADMIN_USER", "QCLUSTER_ADMIN_PASSWORD")
# The last is for the build, and is often still set when the result runs.
OTHER_VARIABLES: Final = (
    SECRET_VARIABLE,
    CONFIG_VARIABLE,
    URL_VARIABLE,
    *LOGIN_VARIABLES,
    NEW_PASSWORD_VARIABLE,
    *CERTIFICATE_VARIABLES,
    *ADMINISTRATOR_VARIABLES,
    "QCLUSTER_NO_COMPILE",
)
MAX_FILE_BYTES: Final = 1 << 20


def load_settings(flags: Mapping[str, object], environment: Mapping[str, str]) -> Settings:
    """`flags` is by field name, with None or () for a flag that was not given; `config` is the file."""
    from_flags = {
        setting.field: setting.read(flags[setting.field], setting.flag)
        for setting in SETTINGS
        if flags.get(setting.field) not in (None, ())
    }
    from_variables = _read_variables(environment)
    if "secret_file" in from_flags:
        from_variables.pop("secret", None)
    path = flags.get("config") or environment.get(CONFIG_VARIABLE)
    from_file = _read_file(Path(os.path.expanduser(str(path)))) if path else {}  # noqa: PTH111 - never raises
    if "secret" in from_variables:
        from_file.pop("secret_file", None)
    return Settings(**(from_file | from_variables | from_flags))


def _read_variables(environment: Mapping[str, str]) -> dict[str, Any]:
    known = {setting.variable: setting for setting in SETTINGS}
    values: dict[str, Any] = {}
    for name, text in sorted(environment.items()):
        if name in known:
            # Container tools pass a variable that is not set as an empty one.
            if text.strip():
                values[known[name].field] = known[name].read(text, name)
        elif name.startswith(PREFIX) and name not in OTHER_VARIABLES:
            choices = [choice.removeprefix(PREFIX) for choice in (*known, *OTHER_VARIABLES)]
            advice = _suggest(name.removeprefix(PREFIX).upper(), choices, PREFIX)
            raise SettingError(f"unknown variable {name}; {advice}")
    if SECRET_VARIABLE in environment:
        values["secret"] = os.fsencode(environment[SECRET_VARIABLE].strip())
        if not values["secret"]:
            raise SettingError(f"{SECRET_VARIABLE} is empty; set it to the cluster's secret, or unset it")
        if "secret_file" in values:
            raise SettingError(f"{SECRET_VARIABLE} and QCLUSTER_SECRET_FILE are both set; unset one")
    return values


def _read_file(path: Path) -> dict[str, Any]:
    known = {setting.key: setting for setting in SETTINGS}
    values: dict[str, Any] = {}
    for key, written in _parse_toml(path).items():
        setting = known.get(key.replace("_", "-"))
        if key == "secret":
            raise SettingError(f"the secret cannot go in {path}; set {SECRET_VARIABLE}, or name a secret-file")
        if isinstance(written, dict):
            raise SettingError(f"{path} has a table [{key}]; settings go at the top level, under no heading")
        if setting is None:
            raise SettingError(f"unknown setting {key!r} in {path}; {_suggest(key.lower(), known)}")
        if setting.field in values:
            raise SettingError(f"{setting.key} is set twice in {path}; keep one")
        value = setting.read(written, f"{key} in {path}")
        # The file means the same from whichever directory the member starts in.
        values[setting.field] = path.parent / value if isinstance(value, Path) else value
    return values


def _parse_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SettingError(f"cannot read the settings file {path}: {explain(error)}") from None
    if len(data) > MAX_FILE_BYTES:
        raise SettingError(f"{path} is over {MAX_FILE_BYTES} bytes, too large for a settings file")
    try:
        text = decode_text(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise SettingError(f"line {line} of {path} is not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise SettingError(f"{path} is binary, or UTF-16 without a byte order mark; save it as UTF-8")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise SettingError(f"{path} is not valid TOML: {error}; {_syntax_advice(text)}") from None


def _syntax_advice(text: str) -> str:
    if re.search("[\u2018\u2019\u201c\u201d\u00a0]", text):
        return "replace its curly quotes and no-break spaces with plain ones"
    return 'write each setting once, like port = 5672 or host = "127.0.0.1"'


def _suggest(word: str, choices: Iterable[str], prefix: str = "") -> str:
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f"did you mean {prefix}{close[0]}?" if close else "`qcluster serve --help` lists the settings"
