"""Spark registers the `DefaultSource` of every top-level package whose name starts with `pyspark_`."""
