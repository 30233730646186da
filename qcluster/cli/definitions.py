"""`qcluster definitions`."""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import click

from qcluster.cli.exits import Failure
from qcluster.cli.output import Output, warn
from qcluster.cli.remote import any_vhost_option, given, remote
from qcluster.cli.settings import SettingError
from qcluster.runtime.errors import explain

if TYPE_CHECKING:
    from qcluster.cli.api import Api

_FILE = click.Path(allow_dash=True, dir_okay=False, readable=False)


def _path(vhost: str | None) -> str:
    from qcluster.cli.api import api_path

    return api_path(*given("definitions", vhost))


@click.group()
def definitions() -> None:
    """Export and import everything but messages, in RabbitMQ's format."""


@remote("definitions export backup.json", "definitions export --vhost shop", under=definitions)
@click.argument("file", type=_FILE, default="-")
@any_vhost_option
def export(api: Api, out: Output, file: str, vhost: str | None) -> None:
    """Write the definitions to FILE or standard output. They hold password hashes, so only you can read FILE."""
    data = api.exchange("GET", _path(vhost))
    if file == "-":
        click.echo(data, nl=False)
        return
    try:
        _write_private(Path(file), data)
    except OSError as error:
        raise Failure(f"cannot write {file}: {explain(error)}") from None
    out.done(f"exported to {file}")


def _write_private(path: Path, data: bytes) -> None:
    """An older file stays whole until the new one is."""
    if path.exists() and not path.is_file():
        path.write_bytes(data)
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        draft = Path(directory) / path.name
        draft.touch(0o600)
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)


@remote("definitions import backup.json", name="import", under=definitions)
@click.argument("file", type=_FILE)
@click.option("--vhost", metavar="NAME", help="Import into this virtual host.")
def load(api: Api, out: Output, file: str, vhost: str | None) -> None:
    """Add what FILE defines; - is standard input. If any of it is wrong, nothing changes."""
    source = "standard input" if file == "-" else file
    try:
        data = sys.stdin.buffer.read() if file == "-" else Path(file).read_bytes()
    except OSError as error:
        raise SettingError(f"cannot read {source}: {explain(error)}") from None
    if not data.strip():
        raise SettingError(f"{source} is empty")
    try:
        warnings = json.loads(api.exchange("POST", _path(vhost), data) or "{}").get("warnings", [])
    except Failure as failure:
        raise Failure(f"cannot import {source}: {failure}", failure.status) from None
    for warning in warnings:
        warn(warning)
    out.done(f"imported {source}", warnings=warnings)
