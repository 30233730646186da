"""What the commands that call a member share: their options, the login, and the examples in their help."""

from __future__ import annotations

import functools
import json
import os
import re
from collections.abc import Callable, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, Final

import click

from qcluster.cli.output import Output
from qcluster.cli.passwords import read_password
from qcluster.cli.settings import SettingError
from qcluster.cli.sources import CERTIFICATE_VARIABLES, LOGIN_VARIABLES, URL_VARIABLE
from qcluster.runtime.errors import FatalError

if TYPE_CHECKING:
    import ssl

    from qcluster.cli.api import Api

DEFAULT_URL: Final = "http://127.0.0.1:15672"
USER_VARIABLE, PASSWORD_VARIABLE = LOGIN_VARIABLES
_FILES: Final = {
    "--ca-file": "The authorities to trust for https. Default: the system's.",
    "--cert-file": "A client certificate, for a member that requires one.",
    "--key-file": "Its key, unless that is in the same file.",
}

vhost_option = click.option("--vhost", default="/", metavar="NAME", help="The virtual host. Default: /.")
any_vhost_option = click.option("--vhost", metavar="NAME", help="Only this virtual host. Default: all.")


def _connection_options() -> list[click.Option]:
    url = f"A member's HTTP API, or several with commas between them. Also {URL_VARIABLE}. Default: {DEFAULT_URL}."
    return [
        click.Option(["--url"], metavar="URL", help=url),
        click.Option(
            ["--user", "login"], metavar="NAME", help=f"Who to log in as. Also {USER_VARIABLE}. Default: guest."
        ),
        click.Option(
            ["--password-stdin"], is_flag=True, help=f"Read the login's password, in place of {PASSWORD_VARIABLE}."
        ),
        *(
            click.Option(
                [flag],
                envvar=variable,
                type=click.Path(path_type=Path),
                metavar="FILE",
                help=f"{text} Also {variable}.",
            )
            for (flag, text), variable in zip(_FILES.items(), CERTIFICATE_VARIABLES, strict=True)
        ),
    ]


def remote(
    *examples: str, name: str | None = None, under: click.Group | None = None
) -> Callable[[Callable[..., None]], click.Command]:
    """Make a command of a function that takes an `Api` and an `Output` before its own options."""

    def decorate(function: Callable[..., None]) -> click.Command:
        shared = _connection_options()

        @functools.wraps(function)
        def run(as_json: bool, **options: Any) -> None:
            with closing(connect({str(one.name): options.pop(str(one.name)) for one in shared})) as api:
                function(api, Output(as_json), **options)

        epilog = "\b\nExamples:\n" + "\n".join(f"  qcluster {example}" for example in examples)
        command = click.command(name, epilog=epilog)(run)
        command.params += [click.Option(["--json", "as_json"], is_flag=True, help="Print JSON, for scripts."), *shared]
        if under is not None:
            under.add_command(command)
        return command

    return decorate


def connect(options: Mapping[str, Any], *, may_ask: bool = True) -> Api:
    from qcluster.cli.api import GUEST, Api, parse_urls

    url = options.get("url") or os.environ.get(URL_VARIABLE) or DEFAULT_URL
    endpoints = parse_urls(url)
    if options.get("url") and any(endpoint.password for endpoint in endpoints):
        raise SettingError(f"a password in --url shows in the process list; set {PASSWORD_VARIABLE} or {URL_VARIABLE}")
    first = endpoints[0]
    user = options.get("login") or first.user or os.environ.get(USER_VARIABLE) or GUEST[0]
    from_stdin = may_ask and bool(options.get("password_stdin"))
    known = (user == first.user and first.password) or os.environ.get(PASSWORD_VARIABLE)
    password = known or (GUEST[1] if user == GUEST[0] else "")
    if from_stdin or (may_ask and not password):
        password = read_password(user, PASSWORD_VARIABLE, "--password-stdin", from_stdin=from_stdin)
    return Api(url, (user, password), _tls(options) if any(endpoint.is_tls for endpoint in endpoints) else None)


def _tls(options: Mapping[str, Any]) -> ssl.SSLContext:
    from qcluster.loop.tls import Tls
    from qcluster.runtime.certificates import CertificateError, make_context

    ca, cert, key = (options.get(name) for name in ("ca_file", "cert_file", "key_file"))
    if key is not None and cert is None:
        raise SettingError("--key-file needs --cert-file")
    try:
        return make_context(Tls(ca_file=ca, cert_file=cert, key_file=key))
    except CertificateError as error:
        raise SettingError(str(error)) from None


def name_argument(argument: str, kind: str, **more: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """An argument that the shell completes from the API's list of `kind`."""

    def complete(context: click.Context, _: click.Parameter, begun: str) -> list[str]:
        place = [context.params.get("vhost") or "/"] if kind in ("queues", "exchanges", "policies") else []
        try:
            with closing(connect(context.params, may_ask=False)) as api:
                names = [row["name"] for row in api.get(kind, *place, columns="name")]
        except (FatalError, SettingError):
            return []
        # The shell inserts a name unquoted, and anyone may have chosen it.
        return [name for name in names if name.startswith(begun) and re.fullmatch(r"[\w/][\w./:@-]*", name)]

    return click.argument(argument, shell_complete=complete, **more)


def parse_value(text: str) -> Any:
    """JSON, or else the text itself."""
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError) as error:
        if text.lstrip().startswith(("{", "[")):
            raise click.BadParameter(f"it starts like JSON but is not: {error}") from None
        return text
    return value


def pairs(_: click.Context, __: click.Parameter, texts: tuple[str, ...]) -> dict[str, Any]:
    """A callback for KEY=VALUE items."""
    if not all("=" in text[1:] for text in texts):
        raise click.BadParameter("expected KEY=VALUE")
    return {key: parse_value(value) for key, _, value in (text.partition("=") for text in texts)}


def given(*names: str | None) -> list[str]:
    """The parts of a path that were not left out."""
    return [name for name in names if name is not None]
