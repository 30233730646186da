"""`qcluster pipeline`: the jobs that run on Spark. Each imports pyspark only when it runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import click

from qcluster.runtime.errors import FatalError
from qcluster.spark.errors import PipelineError, one_line

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

master_option = click.option("--master", metavar="URL", help="The Spark master. Default: local[*].")


@click.group()
def pipeline() -> None:
    """Run jobs on Spark. They need Java and the extra `spark`."""


@contextmanager
def spark_job(name: str, master: str | None, config: Mapping[str, str] | None = None) -> Iterator[SparkSession]:
    """A session for one command. A failure of the job becomes one line."""
    from qcluster.spark.session import start_session

    try:
        spark = start_session(master, name=f"qcluster {name}", config=config)
    except PipelineError as error:
        raise FatalError(str(error)) from None
    from py4j.protocol import Py4JError
    from pyspark.errors import PySparkException

    try:
        yield spark
    except (PipelineError, PySparkException, Py4JError) as error:
        raise FatalError(one_line(error)) from None
    finally:
        spark.stop()
