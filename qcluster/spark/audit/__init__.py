"""What became of each message, from a fault run's history or from traces. docs/audit.md describes the tables."""

from qcluster.spark.audit.events import read_history, trace_events
from qcluster.spark.audit.job import audit_history, audit_traces
from qcluster.spark.audit.measures import fairness, faults, latency, summary, timeline, traffic
from qcluster.spark.audit.verdicts import anomalies, history_messages, trace_messages

__all__ = [
    "anomalies",
    "audit_history",
    "audit_traces",
    "fairness",
    "faults",
    "history_messages",
    "latency",
    "read_history",
    "summary",
    "timeline",
    "trace_events",
    "trace_messages",
    "traffic",
]
