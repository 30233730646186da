"""What the commands that call a member share: login, output, help and completion."""

import contextlib
import os
import pty
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from qcluster.cli.exits import Exit
from qcluster.cli.main import cli
from tests.cli.harness import invoke
from tests.support.member import child_environment
from tests.support.ports import HOST

pytestmark = pytest.mark.qcluster_only

DOCUMENTATION = (Path(__file__).resolve().parents[2] / "docs" / "cli.md").read_text()


def leaves(group=cli, path=()):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from leaves(command, (*path, name))
        elif any("--password-stdin" in parameter.opts for parameter in command.params):
            yield (*path, name), command


def at_terminal(*arguments, answers=(), **variables):
    """All that the command shows on a terminal. Each answer is typed at a prompt."""
    ours, theirs = pty.openpty()
    environment = child_environment(**variables) | {"TERM": "xterm", "COLUMNS": "150"}
    command = [sys.executable, "-P", "-m", "qcluster", *arguments]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    answers, shown = list(answers), b""
    with subprocess.Popen(command, env=environment, start_new_session=True, **streams) as process:
        os.close(theirs)
        with os.fdopen(ours, "r+b", buffering=0) as terminal, contextlib.suppress(OSError):
            while data := terminal.read(4096):
                shown += data
                if answers and shown.endswith(b": "):
                    terminal.write(answers.pop(0).encode() + b"\n")
    assert process.returncode == 0, shown
    return shown.decode()


def test_every_command_has_examples_that_parse_and_is_documented():
    for path, command in leaves():
        examples = [shlex.split(line.partition(" < ")[0]) for line in command.epilog.splitlines()[2:]]
        assert examples
        for words in examples:
            assert tuple(words[: len(path) + 1]) == ("qcluster", *path)
            command.make_context(path[-1], words[len(path) + 1 :])
        assert any(all(word in line for word in path) for line in DOCUMENTATION.splitlines())
        assert all(one.is_flag for one in command.params if "password" in one.opts[0])
    assert all(f"| {status.value} |" in DOCUMENTATION for status in Exit)


def test_serve_does_not_import_what_only_the_other_commands_need():
    code = "import sys, qcluster.cli.main, qcluster.cli.serve; sys.exit('rich' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], env=child_environment(), check=True)


def test_a_password_comes_from_the_environment_or_standard_input(run, cluster, name):
    run("users", "add", name, "--tag", "management", "--new-password-stdin", stdin="\ufeffsé cret\r\n".encode()).ok()
    run("vhosts", "list", user=name, password="sé cret").ok()
    run("vhosts", "list", "--user", name, "--password-stdin", stdin="sé cret".encode(), password="wrong").ok()
    url = cluster.http_url(0).replace("//", f"//{name}:s%C3%A9%20cret@")
    run("vhosts", "list", url=url).ok()
    assert "cret" not in run("vhosts", "list", "--url", url).failed(2)
    assert "QCLUSTER_PASSWORD" in run("vhosts", "list", user=name).failed(2)
    assert "QCLUSTER_NEW_PASSWORD" in run("users", "set-password", name).failed(2)
    assert "no password" in run("users", "set-password", name, "--new-password-stdin").failed(2)
    assert "administrator" in run("users", "list", user=name, password="sé cret").failed(4)
    run("users", "set-password", name, new_password="other").ok()
    run("vhosts", "list", user=name, password="other").ok()
    run("vhosts", "list", user=name, password="sé cret").failed(4)


def test_a_terminal_is_asked_for_the_password_and_shown_names_as_text(run, cluster, name):
    cluster.api(1).add_user(name, tags="administrator")
    description = "[bold red]x[/] :smile: \x1b]0;title\x07\n"
    run("vhosts", "add", name, "--description", description).ok()
    shown = at_terminal("vhosts", "list", answers=["secret"], user=name, url=cluster.http_url(1))
    text = r"[bold red]x[/] :smile: \x1b]0;title\x07\n"
    assert text in shown and "secret" not in shown and "\x1b[1mNAME" in shown
    assert text in run("vhosts", "list").ok()
    assert description in [row["description"] for row in run("vhosts", "list", "--json").json()]
    run("vhosts", "delete", name).ok()


def test_the_first_url_that_connects_is_used(run, cluster, free_ports):
    closed = f"{HOST}:{free_ports()}"
    run("vhosts", "list", url=f"{closed}, {cluster.http_url(0)}").ok()
    assert closed in run("vhosts", "list", url=closed).failed(3)
    run("vhosts", "list", url=f"amqp://{closed}").failed(2)


def test_bash_completes_commands_and_the_names_that_are_safe_to_insert(cluster, name):
    for user in (f"{name}-ann", f"{name}$(id)"):
        cluster.api(1).add_user(user)
    script = f"""
        {invoke("completion", "bash").ok()}
        try() {{
            COMP_WORDS=(qcluster "$@"); COMP_CWORD=$#; COMPREPLY=()
            _qcluster_completion "$0"; echo "${{COMPREPLY[@]}}"
        }}
        try defin
        try users delete {name}
    """
    program = f"{sys.executable} -P -m qcluster"
    environment = child_environment(url=cluster.http_url(1))
    script = script.replace("=bash_complete $1", f"=bash_complete {program}")
    result = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert result.stdout.splitlines() == ["definitions", f"{name}-ann"]
