import contextlib
import functools

import pytest

from tests.cli.harness import Command, invoke, reserve_ports


@pytest.fixture
def free_ports():
    """free_ports(count): the first of that many free ports in a row."""
    with contextlib.ExitStack() as stack:
        yield lambda count=1: reserve_ports(count, stack)


@pytest.fixture
def qcluster(tmp_path, free_ports):
    """qcluster(*arguments, **variables): the running command. It ends before its ports are released."""
    commands = []

    def start(*arguments, **variables):
        commands.append(Command(tmp_path, tmp_path / f"{len(commands)}.log", arguments, variables))
        return commands[-1]

    yield start
    for command in commands:
        command.process.kill()
        command.process.wait()
        print(command.output)


@pytest.fixture
def run(cluster):
    """run(*arguments, stdin=, **variables): a command that has called the shared cluster."""
    return functools.partial(invoke, url=cluster.http_url(1))
