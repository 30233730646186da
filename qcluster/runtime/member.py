"""Runs one member, from binding its ports to leaving the list."""

from __future__ import annotations

import logging
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Final

import attrs
import trio

import qcluster
from qcluster.admin import reports
from qcluster.admin.provision import Provisions, provision
from qcluster.amqp.handshake import accept as accept_amqp
from qcluster.broker.broker import Broker
from qcluster.config import MemberConfig
from qcluster.federation.links import Links
from qcluster.http.api import acceptor as http_acceptor
from qcluster.mqtt.service import Service as Mqtt
from qcluster.runtime import process
from qcluster.runtime.data_dir import open_data_dir
from qcluster.runtime.disk import RealDisk
from qcluster.runtime.edge import Edge, open_edge
from qcluster.runtime.errors import FatalError, sole_cause
from qcluster.runtime.listeners import Listener, Ports
from qcluster.runtime.machine import Machine
from qcluster.runtime.memory import MemoryWatch
from qcluster.runtime.sqlite_file import SqliteFile
from qcluster.storage.disk import StorageError

log = logging.getLogger(__name__)

STOP_TIMEOUT_S: Final = 3.0
READY_POLL_S: Final = 0.01


@attrs.frozen(kw_only=True)
class Launch:
    listeners: tuple[Listener, ...]
    data_dir: Path
    # From the identity, which is known only once the data directory is open.
    make_config: Callable[[str], MemberConfig]
    provisions: Provisions = attrs.Factory(Provisions)
    # Logged once the member is sure to start, so that a failure to start stays one line.
    warnings: tuple[str, ...] = ()
    # A socket to the process that started this one: it gets a byte when the member is ready, and its end stops us.
    supervisor_fd: int | None = None


def run_member(launch: Launch) -> None:
    """Return after an orderly stop. Raise FatalError if the member cannot start or go on."""
    process.raise_open_file_limit()
    process.keep_large_blocks_on_the_heap()
    with ExitStack() as stack:
        ports = Ports(launch.listeners, stack)
        config = launch.make_config(stack.enter_context(open_data_dir(launch.data_dir)).identity)
        topology_file = SqliteFile(launch.data_dir / "topology.sqlite")
        mqtt_file = SqliteFile(launch.data_dir / "mqtt.sqlite")
        launch = attrs.evolve(launch, listeners=tuple(ports.listening), warnings=(*launch.warnings, *ports.warnings))
        _log_start(launch, config)
        try:
            failure = trio.run(_run, launch, config, topology_file, mqtt_file, ports)
        except BaseExceptionGroup as group:
            error = sole_cause(group)
            if isinstance(error, StorageError):
                raise FatalError(f"{launch.data_dir}: {error}") from None
            raise error from error.__cause__
    if failure is not None:
        raise FatalError(failure)
    log.info("stopped")


def _log_start(launch: Launch, config: MemberConfig) -> None:
    log.info("starting %s (qcluster %s) with its data in %s", config.name, qcluster.__version__, launch.data_dir)
    if all(config.address != listener.address for listener in launch.listeners):
        log.info("other members will connect to %s; --advertise changes that", config.address)
    if not process.is_compiled():
        log.warning("running uncompiled, which is several times slower; install qcluster where there is a C compiler")
    for warning in launch.warnings:
        log.warning("%s", warning)


async def _run(
    launch: Launch,
    config: MemberConfig,
    topology_file: SqliteFile,
    mqtt_file: SqliteFile,
    ports: Ports,
) -> str | None:
    """Return why the member failed, if it did."""
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_edge() as edge:
            edge.handshakes.timeout_s = config.handshake_timeout_s
            broker = edge.call(Broker, edge.loop, config, RealDisk(launch.data_dir / "messages"), topology_file)
            mqtt = edge.call(Mqtt, broker, mqtt_file)
            edge.turn(provision, broker, launch.provisions)
            memory = edge.call(MemoryWatch, edge.loop, broker.gate, config.memory_limit_bytes)
            reports.serve(broker, Machine(edge.loop, launch.data_dir, launch.listeners, memory.limit_bytes).describe)
            edge.turn(Links, broker)
            edge.turn(broker.start)
            http = http_acceptor(edge.loop, broker)
            ports.serve(edge, {"amqp": partial(accept_amqp, broker), "http": http, "mqtt": mqtt.accept})
            process.calm_garbage_collector()

            async with trio.open_nursery() as nursery:
                nursery.start_soon(ports.keep_certificates_fresh)
                nursery.start_soon(_announce_ready, broker, launch)
                nursery.start_soon(_end_on_signal, signals, nursery.cancel_scope)
                if launch.supervisor_fd is not None:
                    nursery.start_soon(_end_with_supervisor, launch.supervisor_fd, nursery.cancel_scope)
                await edge.wait(broker.failure)
                nursery.cancel_scope.cancel()
            if broker.failure.is_done:
                return broker.failure.result()
            await _leave(edge, broker, mqtt)
    return None


async def _announce_ready(broker: Broker, launch: Launch) -> None:
    while not broker.is_ready:  # noqa: ASYNC110 - the logic has no event for it, and this ends at the first success
        await trio.sleep(READY_POLL_S)
    log.info("ready: %s", " and ".join(listener.url for listener in launch.listeners))
    if launch.supervisor_fd is not None:
        try:
            os.write(launch.supervisor_fd, b"\n")
        except OSError:
            pass  # It is gone, which `_end_with_supervisor` deals with.


async def _end_on_signal(signals: AsyncIterator[int], running: trio.CancelScope) -> None:
    log.info("stopping on %s", signal.Signals(await anext(signals)).name)
    running.cancel()


async def _end_with_supervisor(fd: int, running: trio.CancelScope) -> None:
    await trio.lowlevel.wait_readable(fd)
    log.info("stopping, as the process that started this member is gone")
    running.cancel()


async def _leave(edge: Edge, broker: Broker, mqtt: Mqtt) -> None:
    with trio.move_on_after(STOP_TIMEOUT_S) as waiting:
        await edge.wait(edge.call(broker.stop))
        await edge.wait(edge.call(mqtt.registers.saved))
    if waiting.cancelled_caught:
        log.warning("leaving took over %g s; stopping anyway", STOP_TIMEOUT_S)
