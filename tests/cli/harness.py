"""The real `qcluster` command, in a directory of its own."""

import contextlib
import json
import os
import random
import socket
import subprocess
import sys
from typing import NamedTuple
from unittest import mock

from click.testing import CliRunner

from qcluster.cli.main import main
from tests.support.member import child_environment
from tests.support.ports import CANDIDATES, HOST
from tests.support.waiting import PATIENCE_S, eventually


class Command:
    def __init__(self, home, log, arguments, settings):
        self._log = log
        environment = child_environment(**settings) | {"XDG_CONFIG_HOME": str(home / "config")}
        with log.open("wb") as out:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "qcluster", *map(str, arguments)],
                cwd=home,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text()

    def await_output(self, text):
        def has_appeared():
            has_ended = self.process.poll() is not None
            assert text in self.output or not has_ended, self.output
            return text in self.output

        eventually(has_appeared)
        return self

    def await_exit(self, status):
        """Return the lines of its output."""
        assert self.process.wait(PATIENCE_S) == status, self.output
        assert "Traceback" not in self.output
        return self.output.splitlines()


def reserve_ports(count, stack):
    """The first of `count` free ports in a row, held as `tests.support.ports.Port` holds one."""
    while True:
        first = random.SystemRandom().choice(CANDIDATES[:-count])
        with contextlib.suppress(OSError), contextlib.ExitStack() as locks:
            for number in range(first, first + count):
                locks.enter_context(socket.socket(type=socket.SOCK_DGRAM)).bind((HOST, number))
                with socket.socket() as probe:
                    probe.bind((HOST, number))
            stack.push(locks.pop_all())
            return first


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def invoke(*arguments, stdin=b"", **variables):
    """Run a command in this process, which is many times quicker. Return its status, output and errors."""
    environment = {name: None for name in os.environ if name.startswith("QCLUSTER_")}
    environment |= {f"QCLUSTER_{name.upper()}": str(value) for name, value in variables.items()}
    status = 0
    with (
        CliRunner().isolation(stdin, environment) as (out, errors, _),
        mock.patch.object(sys, "argv", ["qcluster", *map(str, arguments)]),
    ):
        try:
            main()
        except SystemExit as end:
            status = end.code
        sys.stdout.flush()
        return Ran(status, out.getvalue(), errors.getvalue().decode())


class Ran(NamedTuple):
    status: int
    out: bytes
    errors: str

    def ok(self):
        assert (self.status, self.errors) == (0, "")
        return self.out.decode()

    def json(self):
        return json.loads(self.ok())

    def rows(self):
        return [line.split() for line in self.ok().splitlines()]

    def failed(self, status):
        assert (self.status, len(self.errors.splitlines())) == (status, 1), self.errors
        return self.errors
