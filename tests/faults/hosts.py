"""Separate hosts on one machine: network namespaces, joined by a bridge that has a namespace of its own."""

import ctypes
import os
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

CLONE_NEWNET = 0x40000000


def why_no_namespaces() -> str:
    if not shutil.which("ip"):
        return "needs the `ip` command of iproute2"
    if os.geteuid() != 0:
        return "needs root, to make network namespaces"
    try:
        with ExitStack() as stack:
            Namespace(stack)
    except subprocess.CalledProcessError as error:
        return f"cannot make a network namespace: {error.stderr.strip()}"
    return ""


def ip(*arguments: str) -> None:
    subprocess.run(["ip", *arguments], check=True, capture_output=True, text=True)


class Namespace:
    def __init__(self, stack: ExitStack) -> None:
        self.name = f"qcluster-test-{os.urandom(4).hex()}"
        ip("netns", "add", self.name)
        stack.callback(ip, "netns", "delete", self.name)
        self._thread = stack.enter_context(ThreadPoolExecutor(1, initializer=self._enter))

    def ip(self, command: str) -> None:
        ip("-netns", self.name, *command.split())

    def call(self, function, *arguments):
        """Run it on a thread that is inside. The sockets and processes that it makes stay there."""
        return self._thread.submit(function, *arguments).result()

    def _enter(self) -> None:
        with Path("/run/netns", self.name).open() as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), CLONE_NEWNET):
                raise OSError(ctypes.get_errno(), f"cannot enter {self.name}")


class Switch(Namespace):
    def __init__(self, stack: ExitStack) -> None:
        super().__init__(stack)
        self.ip("link add switch up type bridge")


class Host(Namespace):
    """Has no route to anywhere but the other hosts on its switch."""

    def __init__(self, stack: ExitStack, switch: Switch, number: int) -> None:
        super().__init__(stack)
        # From a range that is reserved for documentation.
        self.address = f"192.0.2.{number}"
        self._switch, self._socket = switch, f"socket{number}"
        switch.ip(f"link add {self._socket} up type veth peer name eth0 netns {self.name}")
        self.ip(f"address add {self.address}/24 dev eth0")
        self.ip("link set eth0 up")
        self.ip("link set lo up")
        self.plug()

    def plug(self) -> None:
        self._switch.ip(f"link set {self._socket} master switch")

    def unplug(self) -> None:
        """Its interface stays up, and its packets go nowhere."""
        self._switch.ip(f"link set {self._socket} nomaster")
