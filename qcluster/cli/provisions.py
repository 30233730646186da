"""Reads the first administrator and the definitions file, so that a mistake in either stops the start early."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from qcluster.admin.fields import InvalidInput, parse_object
from qcluster.admin.provision import Provisions
from qcluster.cli.settings import SettingError, Settings
from qcluster.cli.sources import ADMINISTRATOR_VARIABLES
from qcluster.runtime.errors import explain
from qcluster.wire.text import MAX_SHORTSTR_BYTES, encode_text


def read_provisions(settings: Settings, environment: Mapping[str, str]) -> Provisions:
    path = settings.load_definitions
    definitions = (str(path), _read_definitions(path)) if path else None
    administrator = _read_administrator(environment)
    if settings.reset_admin and administrator is None:
        raise SettingError(f"reset-admin needs {' and '.join(ADMINISTRATOR_VARIABLES)}")
    return Provisions(administrator=administrator, resets_administrator=settings.reset_admin, definitions=definitions)


def _read_administrator(environment: Mapping[str, str]) -> tuple[str, str] | None:
    name, password = (environment.get(variable, "") for variable in ADMINISTRATOR_VARIABLES)
    if bool(name) != bool(password):
        raise SettingError(f"set both {' and '.join(ADMINISTRATOR_VARIABLES)}, or neither")
    if len(encode_text(name)) > MAX_SHORTSTR_BYTES or not name.isprintable():
        raise SettingError(f"{ADMINISTRATOR_VARIABLES[0]} must be at most {MAX_SHORTSTR_BYTES} bytes of plain text")
    return (name, password) if name else None


def _read_definitions(path: Path) -> dict[str, Any]:
    try:
        return parse_object(path.read_bytes(), str(path))
    except OSError as error:
        raise SettingError(f"cannot read the definitions file {path}: {explain(error)}") from None
    except InvalidInput as error:
        raise SettingError(str(error)) from None
