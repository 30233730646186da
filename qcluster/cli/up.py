"""`qcluster up`: a cluster of child processes on this machine."""

from __future__ import annotations

import itertools
import signal
from collections.abc import AsyncIterator
from typing import Final

import attrs
import click
import trio

from qcluster.cli.child import Child
from qcluster.cli.ports import plan_listeners
from qcluster.cli.settings import DEFAULT_DATA_ROOT, SettingError, Settings
from qcluster.cli.values import Advertised, Host, Name, is_wildcard
from qcluster.config import MAX_PORT, Address
from qcluster.runtime.errors import FatalError, sole_cause

COLOURS: Final = ("cyan", "green", "magenta", "yellow", "blue")
# For all members together. Those still running then are killed.
STOP_TIMEOUT_S: Final = 10.0


def run_up(settings: Settings) -> None:
    members = plan_members(settings)
    # The last has others to join, which asks more of the TLS settings.
    plan_listeners(members[-1])
    for warning in settings.warnings("up"):
        _say(warning)
    try:
        trio.run(_supervise, members)
    except BaseExceptionGroup as group:
        error = sole_cause(group)
        raise error from error.__cause__


def plan_members(settings: Settings) -> list[Settings]:
    """The settings of each `qcluster serve`, in the order in which they start."""
    count, port, http_port = settings.members, settings.port, settings.effective_http_port()
    advertise = settings.advertise or Advertised(_local_host(settings.host))
    # A certificate is checked against the host that is dialled.
    seed_host = advertise.host if settings.has_tls_links else _local_host(settings.host)
    first = attrs.evolve(settings, http_port=http_port, join=())
    if settings.tls_cert is not None:
        tls_port, https_port = settings.effective_tls_port(count), settings.effective_https_port(count)
        first = attrs.evolve(first, tls_port=tls_port, https_port=https_port)
    listeners = sorted(
        (each for each in plan_listeners(first) if not each.is_optional), key=lambda each: each.address.port
    )
    highest = max(listeners[-1].address.port, advertise.port or 0)
    if highest + count - 1 > MAX_PORT:
        raise SettingError(f"{count} members counting up from port {highest} would pass {MAX_PORT}; start lower")
    for low, high in itertools.pairwise(listeners):
        if high.address.port - low.address.port < count:
            raise SettingError(
                f"{low.flag} and {high.flag} of {count} members overlap; set them at least {count} apart"
            )
    return [
        attrs.evolve(
            first,
            name=Name(f"m{index + 1}"),
            data_dir=(settings.data_dir or DEFAULT_DATA_ROOT) / f"m{index + 1}",
            port=port + index,
            http_port=http_port + index,
            tls_port=first.tls_port and first.tls_port + index,
            https_port=first.https_port and first.https_port + index,
            mqtt_port=first.mqtt_port and first.mqtt_port + index,
            mqtts_port=first.mqtts_port and first.mqtts_port + index,
            advertise=Advertised(advertise.host, advertise.port and advertise.port + index),
            join=tuple(Address(seed_host, first.link_port() + earlier) for earlier in range(index)),
        )
        for index in range(count)
    ]


def _local_host(host: Host) -> str:
    return "127.0.0.1" if is_wildcard(host) else host


async def _supervise(members: list[Settings]) -> None:
    width = len(str(members[-1].name))
    children = [
        Child(member, click.style(f"{member.name:<{width}} |", fg=COLOURS[index % len(COLOURS)]))
        for index, member in enumerate(members)
    ]
    failure = None
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with trio.open_nursery() as processes:
            async with trio.open_nursery() as running:
                running.start_soon(_cancel_on_signal, signals, running.cancel_scope)
                failure = await _run_until_failure(children, processes, running)
                running.cancel_scope.cancel()
            # Cancelling a child's task kills it, so that is what impatience comes to.
            processes.cancel_scope.deadline = trio.current_time() + STOP_TIMEOUT_S
            processes.start_soon(_cancel_on_signal, signals, processes.cancel_scope)
            # The leader goes last, so it need not hand over.
            for child in reversed(children):
                await child.stop()
            processes.cancel_scope.cancel()
    if failure is not None:
        raise FatalError(failure)
    _say("stopped")


async def _run_until_failure(children: list[Child], processes: trio.Nursery, watchers: trio.Nursery) -> str:
    # One after another, so that the list is in the order of the names.
    for child in children:
        processes.start_soon(child.run)
        if not await child.wait_ready():
            return f"{child.settings.name} could not start: {child.explain_end()}"
        watchers.start_soon(_report_end, child, children)
    _say("ready; log in as guest/guest, and press Ctrl-C to stop")
    for child in children:
        member = child.settings
        listeners = plan_listeners(attrs.evolve(member, host=Host(_local_host(member.host))))
        urls = [listener.url for listener in listeners]
        click.echo(f"  {member.name}  {'  '.join(urls)}  pid {child.pid}")
    for child in children:
        await child.ended.wait()
    return "every member has ended"


async def _report_end(child: Child, children: list[Child]) -> None:
    await child.ended.wait()
    left = [str(other.settings.name) for other in children if other.is_running]
    _say(f"{child.settings.name} ended: {child.explain_end()}; still running: {', '.join(left) or 'none'}")


async def _cancel_on_signal(signals: AsyncIterator[int], scope: trio.CancelScope) -> None:
    await anext(signals)
    scope.cancel()


def _say(text: str) -> None:
    click.echo(f"{click.style('qcluster:', bold=True)} {text}")
