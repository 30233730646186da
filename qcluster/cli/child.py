"""One `qcluster serve` process under `qcluster up`."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import sys
from pathlib import Path
from typing import Final

import click
import trio

import qcluster
from qcluster.cli.settings import SETTINGS, Settings
from qcluster.cli.sources import PREFIX, SECRET_VARIABLE

ERROR_PREFIX: Final = "qcluster: "


class Child:
    def __init__(self, settings: Settings, label: str) -> None:
        self.settings = settings
        self.ended = trio.Event()
        self._label = label
        self._process: trio.Process | None = None
        self._is_ready = False
        self._ready_or_ended = trio.Event()
        self._last_line = ""

    @property
    def pid(self) -> int | None:
        return None if self._process is None else self._process.pid

    @property
    def is_running(self) -> bool:
        return self._process is not None and not self.ended.is_set()

    async def run(self) -> None:
        """Start the process and print its log until it ends. Cancelling this kills it."""
        # The member stops when our end closes, so not even kill -9 of this process leaves it behind.
        ours, theirs = trio.socket.socketpair()
        with ours:
            with theirs:
                self._process = process = await trio.lowlevel.open_process(
                    [*serve_command(self.settings), f"--supervisor-fd={theirs.fileno()}"],
                    env=_environment(self.settings),
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[theirs.fileno()],
                    # Out of reach of the terminal's Ctrl-C, so that members stop in order.
                    start_new_session=True,
                )
            try:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._await_ready_byte, ours)
                    assert process.stdout is not None
                    await self._print_log(process.stdout)
                await process.wait()
            finally:
                process.kill()
                with trio.CancelScope(shield=True):
                    await process.wait()
        self.ended.set()
        self._ready_or_ended.set()

    async def wait_ready(self) -> bool:
        await self._ready_or_ended.wait()
        return self._is_ready

    async def stop(self) -> None:
        if self._process is not None:
            self._process.terminate()
            await self.ended.wait()

    def explain_end(self) -> str:
        assert self._process is not None and self._process.returncode is not None
        status = self._process.returncode
        if status < 0:
            return f"signal {-status} ({signal.strsignal(-status)})"
        if status and self._last_line.startswith(ERROR_PREFIX):
            return self._last_line.removeprefix(ERROR_PREFIX)
        return f"exit status {status}"

    async def _await_ready_byte(self, ours: trio.socket.SocketType) -> None:
        if await ours.recv(1):
            self._is_ready = True
            self._ready_or_ended.set()

    async def _print_log(self, output: trio.abc.ReceiveStream) -> None:
        rest = b""
        async with output:
            async for data in output:
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    self._print(line)
        if rest:
            self._print(rest)

    def _print(self, line: bytes) -> None:
        self._last_line = line.decode(errors="backslashreplace")
        if self.settings.log_format != "json":
            click.echo(f"{self._label} {self._last_line}")
            return
        try:
            entry = dict(json.loads(self._last_line))
        except (ValueError, TypeError):
            entry = {"level": "error", "message": self._last_line}
        if entry.get("level") == "critical":
            self._last_line = ERROR_PREFIX + entry["message"]
        click.echo(json.dumps(entry | {"member": self.settings.name}), err=True)


def serve_command(settings: Settings) -> list[str]:
    # The child must run this same package, not a checkout that happens to be the working directory.
    is_run_from_checkout = Path(qcluster.__file__).parent.parent == Path.cwd()
    command = [sys.executable, *([] if is_run_from_checkout else ["-P"]), "-m", "qcluster", "serve"]
    for setting in SETTINGS:
        value = getattr(settings, setting.field)
        if setting.applies_to("serve") and value != setting.default:
            command += [f"{setting.flag}={item}" for item in (value if isinstance(value, tuple) else [value])]
    return command


def _environment(settings: Settings) -> dict[str, str]:
    """Ours, less the settings that the flags now carry."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(PREFIX)}
    if settings.secret is not None:
        environment[SECRET_VARIABLE] = os.fsdecode(settings.secret)
    return environment
