"""The commands, and what the user sees when one fails."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from typing import Any, Final, NoReturn, TypeVar

import click

import qcluster
from qcluster.cli import members
from qcluster.cli.archive import archive, replay
from qcluster.cli.audit import audit
from qcluster.cli.pipeline import pipeline
from qcluster.cli.settings import SETTINGS, Command, SettingError
from qcluster.cli.sources import load_settings
from qcluster.cli.trace import trace
from qcluster.runtime.errors import FatalError
from qcluster.runtime.logs import escape

F = TypeVar("F", bound=Callable[..., None])

EXIT_FAILED: Final = 1
EXIT_BAD_USAGE: Final = 2
EXIT_INTERRUPTED: Final = 130
EPILOG: Final = (
    "Every option is also a key in the --config file (http-port = 8080) and a variable (QCLUSTER_HTTP_PORT=8080). "
    "A flag beats a variable, which beats the file."
)


def _with_settings(command: Command) -> Callable[[F], F]:
    def decorate(function: F) -> F:
        for setting in reversed(SETTINGS):
            if setting.applies_to(command):
                # No default for click: an absent flag must leave room for the variable and the file.
                text = setting.text if setting.default in (None, ()) else f"{setting.text} Default: {setting.default}."
                repeats = isinstance(setting.default, tuple)
                function = click.option(setting.flag, metavar=setting.metavar, help=text, multiple=repeats)(function)
        return click.option("--config", metavar="FILE", help="A TOML file of settings.")(function)

    return decorate


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(qcluster.__version__, message="qcluster %(version)s")
def cli() -> None:
    """A clustered AMQP 0-9-1 message broker."""


for command in members.COMMANDS:
    cli.add_command(command)
cli.add_command(trace)
cli.add_command(pipeline)
pipeline.add_command(archive)
pipeline.add_command(replay)
pipeline.add_command(audit)

# Each command imports what it runs, so that help and errors need neither trio nor the broker.


@cli.command(epilog=EPILOG)
@_with_settings("serve")
@click.option("--supervisor-fd", type=int, hidden=True)
def serve(supervisor_fd: int | None, **flags: Any) -> None:
    """Run one member, alone or as part of a cluster."""
    settings = load_settings(flags, os.environ)
    from qcluster.cli.serve import run_serve

    run_serve(settings, supervisor_fd)


@cli.command(epilog=EPILOG)
@_with_settings("up")
def up(**flags: Any) -> None:
    """Run a whole cluster on this machine, until Ctrl-C.

    The members are m1, m2 and so on, and m1 leads at first. Their ports count up from --port and --http-port, and
    each has its own directory under --data-dir.
    """
    settings = load_settings(flags, os.environ)
    from qcluster.cli.up import run_up

    run_up(settings)


def main() -> None:
    try:
        cli.main(prog_name="qcluster", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(EXIT_BAD_USAGE)
    except click.ClickException as error:
        _fail(error.format_message(), EXIT_BAD_USAGE)
    except SettingError as error:
        _fail(str(error), EXIT_BAD_USAGE)
    except FatalError as error:
        _fail(str(error), EXIT_FAILED)
    except click.Abort:
        sys.exit(EXIT_INTERRUPTED)


def _fail(message: str, status: int) -> NoReturn:
    click.echo(f"qcluster: {escape(message)}", err=True)
    sys.exit(status)
