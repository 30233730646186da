"""Carries unfinished QoS 1 and 2 exchanges from one connection of a session to the next.

A message from the session's own queue goes back there, and only its fingerprint is noted beside its packet identifier.
So whatever becomes of the notes, the message is delivered. A note is a list: its kind, the identifier, and more.
"""

from __future__ import annotations

from typing import Any

from qcluster.mqtt.outbound import MAX_WINDOW, Flight, Outbound
from qcluster.queues.settlement import ACKED, REQUEUED
from qcluster.wire.message import pack_messages, unpack_messages

RELEASED, IN_QUEUE, WHOLE = "released", "in-queue", "whole"


def take_notes(outbound: Outbound) -> list[list[Any]]:
    notes: list[list[Any]] = []
    for flight in [*outbound.flights.values(), *outbound.resends]:
        if flight.is_released:
            notes.append([RELEASED, flight.packet_id])
        elif _stays_with_session(flight):
            record = pack_messages([flight.message])
            notes.append([WHOLE, flight.packet_id, flight.topic, flight.flags, flight.properties, record])
        elif not flight.is_shared:
            notes.append([IN_QUEUE, flight.packet_id, flight.qos(), flight.fingerprint()])
    awaited = [
        [IN_QUEUE, packet_id, outbound.reserved[packet_id], fingerprint]
        for fingerprint, packet_ids in outbound.awaited.items()
        for packet_id in packet_ids
    ]
    # The latest come first. Messages that never come back must not use up every identifier over many connections.
    return notes + awaited[:MAX_WINDOW]


def let_go(outbound: Outbound) -> None:
    """Settle every message that is on its way. Call it after `take_notes`."""
    for flight in outbound.flights.values():
        flight.settle(ACKED if flight.is_released or _stays_with_session(flight) else REQUEUED)
    outbound.flights.clear()
    outbound.extras.clear()


def adopt(outbound: Outbound, notes: list[list[Any]]) -> None:
    """It sends nothing: see `resume`."""
    for kind, packet_id, *rest in notes:
        if kind == RELEASED:
            outbound.keep_released(packet_id)
        elif kind == IN_QUEUE:
            outbound.reserved[packet_id] = rest[0]
            outbound.awaited.setdefault(rest[1], []).append(packet_id)
        else:
            flight = Flight(unpack_messages(rest[3])[0], *rest[:3])
            flight.packet_id = packet_id
            outbound.reserved[packet_id] = flight.qos()
            outbound.resends.append(flight)


def resume(outbound: Outbound) -> None:
    for packet_id in outbound.flights:
        outbound.send_release(packet_id)
    outbound.wake()


def stop_waiting(outbound: Outbound) -> None:
    """For messages that have not come back from the queue, which may have dropped them."""
    for packet_ids in outbound.awaited.values():
        for packet_id in packet_ids:
            # The client may hold the identifier, and would take a later message that has it for a repeat.
            if outbound.reserved.pop(packet_id) == 2:
                outbound.keep_released(packet_id)
                outbound.send_release(packet_id)
    outbound.awaited.clear()


def _stays_with_session(flight: Flight) -> bool:
    """A retained message has no queue, and a shared one at QoS 2 must not go to another client."""
    return flight.inbox is None or (flight.is_shared and flight.qos() == 2)
