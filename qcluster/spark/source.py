"""The data source that Spark knows as `qcluster`."""

from __future__ import annotations

from contextlib import closing
from dataclasses import replace

from pyspark.sql.datasource import DataSource
from pyspark.sql.types import StructType

from qcluster.spark.api import Api
from qcluster.spark.errors import NoStream, PipelineError
from qcluster.spark.readers import BatchReader, StreamReader
from qcluster.spark.schema import SCHEMA
from qcluster.spark.subscription import Subscription
from qcluster.spark.writers import BatchWriter, Publication, StreamWriter

# At `load` someone is waiting, and a mistyped address is likelier than an outage.
LOAD_RETRY_S = 5.0


class QClusterSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "qcluster"

    def schema(self) -> StructType:
        """Spark calls this once, in `load`. So mistakes show there, and a tap is in place when it returns."""
        subscription = Subscription(self.options)
        target = subscription.target
        with closing(Api(replace(target, retry_s=min(target.retry_s, LOAD_RETRY_S)))) as api:
            subscription.tap(api)
            for name in subscription.streams(api):
                try:
                    api.bounds(name)
                except NoStream:
                    # A checkpoint may know it, and its query may have been told to go on without it.
                    if subscription.fails_on_loss:
                        raise
        return SCHEMA

    def reader(self, schema: StructType) -> BatchReader:
        return BatchReader(self._subscription(schema))

    def streamReader(self, schema: StructType) -> StreamReader:
        return StreamReader(self._subscription(schema))

    def writer(self, schema: StructType, overwrite: bool) -> BatchWriter:
        if overwrite:
            raise PipelineError('published messages cannot be overwritten; write with mode("append")')
        return BatchWriter(Publication(self.options, schema))

    def streamWriter(self, schema: StructType, overwrite: bool) -> StreamWriter:
        # In complete mode, each batch publishes the whole result again.
        return StreamWriter(Publication(self.options, schema))

    def _subscription(self, schema: StructType) -> Subscription:
        if schema != SCHEMA:
            raise PipelineError("the qcluster source has fixed columns; leave out the schema, and select from them")
        return Subscription(self.options)
