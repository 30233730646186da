"""Failures that the user can put right, and how to find them again after Spark has wrapped them."""

from __future__ import annotations

import re

_OWN = re.compile(r"qcluster\.spark\.errors\.\w+: (.*)$", re.MULTILINE)


class PipelineError(Exception):
    """The message is one line for the user. It never holds a password."""


class NoStream(PipelineError):
    """The cluster has no stream of that name."""


def one_line(error: BaseException) -> str:
    """The cause of a failed job, without the Java and Python stacks that Spark puts around it."""
    text = str(error).strip()
    if own := _OWN.findall(text):
        return str(own[-1])
    if "\n" in text and text.startswith("An error occurred while calling"):
        # Py4J names its own call first, and the Java exception second.
        text = text.split("\n")[1].removeprefix(": ")
    return text.partition("\n")[0] or type(error).__name__
