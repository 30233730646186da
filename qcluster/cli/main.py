"""The commands, and what the user sees when one fails."""

from __future__ import annotations

import io
import logging
import os
import sys
from collections.abc import Callable
from typing import Any, Final, NoReturn, TypeVar

import click

import qcluster
from qcluster.cli import definitions, listing, members, messages, policies, topology, users, vhosts
from qcluster.cli.archive import archive, replay
from qcluster.cli.audit import audit
from qcluster.cli.exits import Exit, Failure
from qcluster.cli.federation import federation
from qcluster.cli.output import warn
from qcluster.cli.pipeline import pipeline
from qcluster.cli.settings import SETTINGS, Command, SettingError
from qcluster.cli.sources import load_settings
from qcluster.cli.trace import trace
from qcluster.runtime.errors import FatalError

F = TypeVar("F", bound=Callable[..., None])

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


for command in (
    *(listing.status, members.members, members.join, members.leave, members.forget),
    *(listing.list_all, topology.declare, topology.delete, topology.purge, messages.publish, messages.consume),
    *(vhosts.vhosts, vhosts.limits, users.users, users.permissions, policies.policies, policies.parameters),
    *(definitions.definitions, federation, trace, pipeline),
):
    cli.add_command(command)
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

    try:
        run_serve(settings, supervisor_fd)
    except Exception as error:
        if settings.log_format != "json":
            raise
        # A collector that expects JSON would drop the line that matters most.
        is_explained = isinstance(error, FatalError | SettingError)
        logging.getLogger("qcluster").critical("%s", error, exc_info=not is_explained)
        sys.exit(Exit.BAD_USAGE if isinstance(error, SettingError) else Exit.FAILED)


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


@cli.command(epilog='\b\nExample, for ~/.bashrc:\n  eval "$(qcluster completion bash)"')
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
def completion(shell: str) -> None:
    """Print the script that makes a shell complete commands, options and names."""
    from click.shell_completion import shell_complete

    shell_complete(cli, {}, "qcluster", "_QCLUSTER_COMPLETE", f"{shell}_source")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name may have characters that the terminal's encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        cli.main(prog_name="qcluster", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(Exit.BAD_USAGE)
    except click.ClickException as error:
        _fail(error.format_message(), Exit.BAD_USAGE)
    except SettingError as error:
        _fail(str(error), Exit.BAD_USAGE)
    except Failure as error:
        _fail(str(error), error.status)
    except FatalError as error:
        _fail(str(error), Exit.FAILED)
    except click.Abort:
        sys.exit(Exit.INTERRUPTED)


def _fail(message: str, status: int) -> NoReturn:
    warn(message)
    sys.exit(status)
