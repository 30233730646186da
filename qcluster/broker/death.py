"""Turns a message into its dead letter, with the history in x-death that RabbitMQ's clients read."""

from __future__ import annotations

import attrs

from qcluster.broker.envelope import Notes
from qcluster.queues.limits import REJECTED_REASON
from qcluster.wire.fields import Reader, encode_shortstr
from qcluster.wire.message import NO_TTL, Message
from qcluster.wire.properties import join_properties, read_shortstr, split_properties
from qcluster.wire.tables import Table, Timestamp, decode_value, encode_value, join_table, split_table


@attrs.frozen
class DeadLetter:
    message: Message
    exchange: str
    routing_keys: list[str]
    # The queues that it has passed since a client last rejected it. Going to one again would never end.
    cycle: frozenset[str]


def dead_letter(message: Message, queue: str, arguments: Table, reason: str, now_ms: int) -> DeadLetter:
    address = Reader(message.address)
    exchange, routing_key = address.shortstr(), address.shortstr()
    notes = Notes.decode(message.notes)
    values = split_properties(message.properties)
    headers = split_table(values["headers"]) if "headers" in values else {}
    expiration = values.pop("expiration", None)

    history: list[Table] = decode_value(headers["x-death"]) if notes.has_died else []
    death = next((each for each in history if (each["queue"], each["reason"]) == (queue, reason)), None)
    if death is None:
        death = {} if expiration is None else {"original-expiration": read_shortstr(expiration, 0)}
        death |= {"count": 0, "reason": reason, "queue": queue, "time": Timestamp(now_ms // 1000)}
        death |= {"exchange": exchange, "routing-keys": [routing_key, *notes.cc]}
    death["count"] += 1
    history = [death, *(each for each in history if each is not death)]
    headers["x-death"] = encode_value(history)
    for which in ("last",) if notes.has_died else ("first", "last"):
        for name, value in (("exchange", exchange), ("queue", queue), ("reason", reason)):
            headers[f"x-{which}-death-{name}"] = encode_value(value)

    if "x-dead-letter-routing-key" in arguments:
        routing_key, notes = arguments["x-dead-letter-routing-key"], Notes(trace=notes.trace)
    target = arguments["x-dead-letter-exchange"]
    properties = join_properties(values | {"headers": join_table(headers)})
    address_bytes = encode_shortstr(target) + encode_shortstr(routing_key)
    letter = Message(address_bytes, properties, message.body, message.persistent, message.priority, NO_TTL)
    letter.notes = attrs.evolve(notes, has_died=True).encode()
    if message.may_be_copy:
        letter.flag_as_copy()
    return DeadLetter(letter, target, [routing_key, *notes.cc, *notes.bcc], _cycle(history))


def _cycle(history: list[Table]) -> frozenset[str]:
    queues = []
    for death in history:
        if death["reason"] == REJECTED_REASON:
            break
        queues.append(death["queue"])
    return frozenset(queues)
