"""The sink. A task ends only when each of its rows is confirmed, so there is nothing left to commit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Final

from pyspark import TaskContext
from pyspark.sql import types
from pyspark.sql.datasource import DataSourceArrowWriter, DataSourceStreamArrowWriter, WriterCommitMessage

from qcluster.spark.endpoints import CONNECTION_OPTIONS, Target
from qcluster.spark.errors import PipelineError
from qcluster.spark.options import Options
from qcluster.spark.publisher import Publisher
from qcluster.spark.schema import SCHEMA

if TYPE_CHECKING:
    import pyarrow as pa

# These come from the source, and say nothing that a publish can.
IGNORED_COLUMNS: Final = ("stream", "offset", "timestamp", "delivery_mode")
COLUMNS: Final = {each.name: each.dataType for each in SCHEMA if each.name not in IGNORED_COLUMNS}
# By column: routing_key is the option routingKey.
_OPTIONS: Final = {
    name: name[0] + name.title().replace("_", "")[1:]
    for name in COLUMNS
    if name not in ("value", "headers", "header_table")
}


class Publication:
    def __init__(self, given: Mapping[str, str], schema: types.StructType) -> None:
        options = Options(given, (*_OPTIONS.values(), "headers", *CONNECTION_OPTIONS), "writing to")
        self.target = Target.from_options(options)
        self.columns = _check_columns(schema)
        # An option overrides its column, as the Kafka sink's `topic` does.
        self.constants: dict[str, str | int] = {}
        for column, option in _OPTIONS.items():
            is_text = isinstance(COLUMNS[column], types.StringType)
            if (value := options.text(option) if is_text else options.number(option, least=0)) is not None:
                self.constants[column] = value
        self.headers = options.table("headers")
        if not {"exchange", "routing_key"} & {*self.columns, *self.constants}:
            raise PipelineError("say where to publish, in the column or option exchange, or routing_key (routingKey)")

    def publish(self, batches: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        # Here, so that the driver's planners start without Arrow and numpy.
        from qcluster.spark.encoding import encode_rows

        task = TaskContext.get()
        publisher = None
        try:
            for batch in batches:
                messages = encode_rows(batch.rename_columns(self.columns), self.constants, self.headers)
                publisher = publisher or Publisher(self.target, task.partitionId() if task else 0)
                publisher.publish(messages)
        finally:
            if publisher is not None:
                publisher.close()
        return WriterCommitMessage()


class _Writer:
    def __init__(self, publication: Publication) -> None:
        self._publication = publication

    def write(self, iterator: Iterator[pa.RecordBatch]) -> WriterCommitMessage:
        return self._publication.publish(iterator)


class BatchWriter(_Writer, DataSourceArrowWriter):
    pass


class StreamWriter(_Writer, DataSourceStreamArrowWriter):
    pass


def _check_columns(schema: types.StructType) -> list[str]:
    """Their names in lower case, as Spark's do not depend on it."""
    names = [each.name.lower() for each in schema]
    if "value" not in names:
        raise PipelineError(f"the rows need a column named value, for the body; they have {', '.join(schema.names)}")
    for name, column in zip(names, schema, strict=True):
        if names.count(name) > 1:
            raise PipelineError(f"the rows have more than one column named {name}")
        if name in IGNORED_COLUMNS:
            continue
        if name not in COLUMNS:
            raise PipelineError(
                f"the column {column.name} is no part of a message; drop it, or use {', '.join(COLUMNS)}"
            )
        if not _fits(name, column.dataType):
            found, wanted = column.dataType.simpleString(), COLUMNS[name].simpleString()
            raise PipelineError(f"the column {column.name} is {found}; cast it to {wanted}")
    return names


def _fits(name: str, found: types.DataType) -> bool:
    wanted = COLUMNS[name]
    return (
        found.simpleString() in (wanted.simpleString(), "void")
        or (name == "value" and isinstance(found, types.StringType))
        or (name == "message_timestamp" and isinstance(found, types.TimestampType))
        or (isinstance(wanted, types.IntegralType) and isinstance(found, types.IntegralType))
    )
