"""What a read asks for: which streams, from where, up to where."""

from __future__ import annotations

import json
import logging
import re
from collections.abc import Mapping
from typing import Final

from qcluster.spark.api import Api, Bounds
from qcluster.spark.endpoints import CONNECTION_OPTIONS, Target
from qcluster.spark.errors import PipelineError
from qcluster.spark.options import Options

# The Kafka connector's numbers for them.
EARLIEST: Final = -2
LATEST: Final = -1
RECORDS_PER_PARTITION: Final = 500_000
_TAP_OPTIONS: Final = ("bindingKey", "maxAge", "maxLengthBytes")
READ_OPTIONS: Final = (
    *("subscribe", "subscribePattern", "startingOffsets", "endingOffsets", "startingTimestamp", "endingTimestamp"),
    *("maxOffsetsPerTrigger", "minPartitions", "maxRecordsPerPartition", "failOnDataLoss", "exchange"),
    *_TAP_OPTIONS,
    *CONNECTION_OPTIONS,
)


class Position:
    """The start or the end of a read."""

    def __init__(self, options: Options, side: str) -> None:
        self.option = f"{side}Offsets"
        options.check_exclusive(self.option, f"{side}Timestamp")
        self._time_ms = options.time_ms(f"{side}Timestamp")
        self._offsets = _parse_offsets(options, self.option)
        self.is_given = self._time_ms is not None or self._offsets is not None

    def named_streams(self) -> list[str]:
        return list(self._offsets) if isinstance(self._offsets, dict) else []

    def wanted(self, stream: str, default: int) -> int | None:
        """An offset, EARLIEST or LATEST. None for a time."""
        if isinstance(self._offsets, dict):
            return self._offsets.get(stream, default)
        if self._time_ms is not None:
            return None
        return default if self._offsets is None else self._offsets

    def resolve(self, api: Api, stream: str, bounds: Bounds, default: int) -> int:
        wanted = self.wanted(stream, default)
        if wanted is None:
            return min(api.offset_at(stream, self._time_ms or 0), bounds.next)
        return {EARLIEST: bounds.first, LATEST: bounds.next}.get(wanted, wanted)


class Subscription:
    def __init__(self, given: Mapping[str, str]) -> None:
        options = Options(given, READ_OPTIONS, "reading from")
        self.target = Target.from_options(options)
        if not self.target.endpoints[0].is_http:
            raise PipelineError("reading needs the members' HTTP addresses in the option uri, not their AMQP ones")
        options.check_exclusive("subscribe", "subscribePattern")
        self.names = sorted({name.strip() for name in (options.text("subscribe") or "").split(",")} - {""})
        self._pattern = _parse_pattern(options)
        if not self.names and self._pattern is None:
            raise PipelineError("name the streams to read, in the option subscribe or subscribePattern")
        self.start, self.end = Position(options, "starting"), Position(options, "ending")
        for position in (self.start, self.end):
            if strangers := [name for name in position.named_streams() if not self.includes(name)]:
                raise PipelineError(f"the option {position.option} names '{strangers[0]}', which is not subscribed to")
        self.max_per_trigger = options.number("maxOffsetsPerTrigger")
        self.min_partitions = options.number("minPartitions") or 1
        self.max_per_partition = options.number("maxRecordsPerPartition") or RECORDS_PER_PARTITION
        self.fails_on_loss = options.flag("failOnDataLoss", True)

        self.exchange = options.text("exchange")
        if self.exchange is None and (stray := [name for name in _TAP_OPTIONS if name in options]):
            raise PipelineError(f"the option {stray[0]} needs the option exchange")
        if self.exchange is not None and len(self.names) != 1:
            raise PipelineError("the option exchange needs one name in subscribe: that of the stream to bind")
        key = options.text("bindingKey")
        self._binding_key = "#" if key is None else key
        limits = {"x-max-age": options.text("maxAge"), "x-max-length-bytes": options.number("maxLengthBytes")}
        self._arguments = {name: value for name, value in limits.items() if value is not None}

    def includes(self, stream: str) -> bool:
        return stream in self.names if self._pattern is None else self._pattern.fullmatch(stream) is not None

    def streams(self, api: Api) -> list[str]:
        return self.names or [name for name in api.stream_names() if self.includes(name)]

    def tap(self, api: Api) -> None:
        if self.exchange is not None:
            api.tap(self.names[0], self.exchange, self._binding_key, self._arguments)

    def clamp(self, stream: str, offset: int, bounds: Bounds) -> int:
        """The nearest offset that the stream has."""
        if offset < bounds.first:
            self.report_loss(f"offsets {offset} to {bounds.first - 1} of stream '{stream}' were removed by retention")
        elif offset > bounds.next:
            self.report_loss(f"stream '{stream}' has no offset {offset}: its next is {bounds.next}")
        return min(max(offset, bounds.first), bounds.next)

    def report_loss(self, what: str) -> None:
        if self.fails_on_loss:
            raise PipelineError(f"{what}; to go on with what there is, set the option failOnDataLoss to false")
        logging.getLogger("qcluster.spark").warning("%s", what)


def _parse_pattern(options: Options) -> re.Pattern[str] | None:
    text = options.text("subscribePattern")
    try:
        return None if text is None else re.compile(text)
    except re.error as error:
        raise options.bad("subscribePattern", f"a regular expression ({error})") from None


def _parse_offsets(options: Options, name: str) -> int | dict[str, int] | None:
    text = options.text(name)
    if text is None:
        return None
    if (word := text.strip().lower()) in ("earliest", "latest"):
        return EARLIEST if word == "earliest" else LATEST
    try:
        # To Kafka's notation, a stream is a topic with only partition 0.
        offsets = {
            stream: value["0"] if isinstance(value, dict) and list(value) == ["0"] else value
            for stream, value in json.loads(text).items()
        }
        if all(type(offset) is int and EARLIEST <= offset < 2**62 for offset in offsets.values()):
            return offsets
    except (ValueError, AttributeError):
        pass
    raise options.bad(name, 'earliest, latest, or offsets by stream such as {"events": 42}')
