"""Failures that the user can put right, and how to word them."""

from __future__ import annotations

import os
import socket
import ssl
from typing import Final

from qcluster.loop.tls import TLS_FAILED

_TLS_CAUSES: Final = {
    "WRONG_VERSION_NUMBER": "the other end does not speak TLS on this port",
    "RECORD_LAYER_FAILURE": "the other end does not speak TLS on this port",
    "HTTP_REQUEST": "the other end sent plain HTTP; it must use https://",
    "TLSV1_ALERT_UNKNOWN_CA": "the other end does not trust the authority that signed this end's certificate",
    "TLSV13_ALERT_CERTIFICATE_REQUIRED": "the other end requires a client certificate",
}


class FatalError(Exception):
    """The program cannot go on. The message is one line for the user, shown without a traceback."""


def explain(error: Exception) -> str:
    """The cause alone, without Python's `[Errno 98]` and the like."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{TLS_FAILED}the other end's certificate is not accepted: {error.verify_message.rstrip('.')}"
    if isinstance(error, ssl.SSLError):
        reason = getattr(error, "reason", None) or str(error)
        return TLS_FAILED + _TLS_CAUSES.get(reason, reason.lower().replace("_", " "))
    if isinstance(error, OSError) and error.errno is not None:
        # The resolver's codes are not the system's.
        text = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno)
        if text:
            return text[0].lower() + text[1:]
    return str(error)


def sole_cause(error: BaseException) -> BaseException:
    """`error` without the groups that nurseries wrapped it in, if it is alone there."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error
