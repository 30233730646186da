"""All that the report is made from. Its size does not depend on that of the input."""

from __future__ import annotations

from typing import Final

import attrs
from pyspark.sql import Row

MAX_STEPS: Final = 150
MAX_ROWS: Final = 30
MAX_EXAMPLES: Final = 8


@attrs.frozen(kw_only=True)
class Findings:
    """Rows are those of the tables of the same names, with times as Unix seconds."""

    is_trace: bool
    events: int
    # Events that a member counted, and could not record.
    unrecorded: int
    began: float
    ended: float
    step_s: float
    totals: dict[str, int]
    examples: list[Row]
    timeline: list[Row]
    latency: list[Row]
    fairness: list[Row]
    traffic: list[Row]
    faults: list[Row]
