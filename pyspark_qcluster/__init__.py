"""Spark registers the `DefaultSource` of every top-level package whose name starts with `pyspark_`."""

import warnings

try:
    from qcluster.spark.source import QClusterSource as DefaultSource
except ImportError as error:
    # The broker may share an environment with an older Spark, whose other sources must go on working.
    warnings.warn(f"the qcluster source needs `pip install 'qcluster[spark]'`: {error}", stacklevel=1)

__all__ = ["DefaultSource"]
