"""The real `qcluster` command, in a directory of its own."""

import contextlib
import random
import socket
import subprocess
import sys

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
