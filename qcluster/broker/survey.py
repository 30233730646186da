"""Asks every member about a topic, for operators. No step holds a member's loop for long, and silence is not fatal."""

from __future__ import annotations

import json
import logging
from collections.abc import Callable, Iterable
from typing import Any

import attrs

from qcluster.cluster.lane import Lane
from qcluster.cluster.traffic import Respond, Traffic
from qcluster.loop.loop import Loop
from qcluster.loop.pending import Pending, sleep, spawn, within
from qcluster.wire.cluster_methods import Inquire, Rows
from qcluster.wire.method import Method

log = logging.getLogger(__name__)

ROWS_PER_TURN = 250
# A member that shows no sign of life for the first, or has not finished by the second, is left out.
# A busy member must not be: an autoscaler would take its messages for gone.
SIGN_OF_LIFE_S = 2.0
REPORT_S = 10.0

Query = dict[str, Any]
# Gives rows that JSON can carry, and None for work that made no row. It is read over several turns.
Reporter = Callable[[Query], Iterable[Any]]


@attrs.frozen
class Findings:
    by_member: dict[str, list[Any]]
    # Linked members that did not answer.
    silent: list[str]

    @property
    def rows(self) -> list[Any]:
        return [row for rows in self.by_member.values() for row in rows]


class Survey:
    def __init__(self, loop: Loop, me: str, traffic: Traffic) -> None:
        self.reporters: dict[str, Reporter] = {}
        self._loop = loop
        self._me = me
        self._traffic = traffic
        # Signs of life that are overdue. Until one comes, its member is not asked again.
        self._overdue: dict[str, Pending[Method | None]] = {}
        traffic.on_ask(Inquire, lambda lane, inquiry, respond: spawn(self._answer(inquiry, respond)))

    async def ask_all(self, topic: str, **query: object) -> Findings:
        inquiry, began = Inquire(topic, json.dumps(query).encode()), self._loop.now
        self._overdue = {name: sign for name, sign in self._overdue.items() if not sign.is_done}
        lanes = list(self._traffic.lanes.values())
        asked = [(lane, lane.ask(None), lane.ask(inquiry)) for lane in lanes if lane.name not in self._overdue]
        found = {self._me: await self.ask_here(topic, **query)}
        for lane, sign, answer in asked:
            if (rows := await self._await_rows(lane, sign, answer, began)) is not None:
                found[lane.name] = rows
        return Findings(found, [lane.name for lane in lanes if lane.name not in found])

    async def ask_here(self, topic: str, **query: object) -> list[Any]:
        rows = []
        for count, row in enumerate(self.reporters[topic](query), 1):
            if row is not None:
                rows.append(row)
            if count % ROWS_PER_TURN == 0:
                await sleep(self._loop, 0)
        return rows

    async def _await_rows(
        self, lane: Lane, sign: Pending[Method | None], answer: Pending[Method | None], began: float
    ) -> list[Any] | None:
        if not await within(self._loop, began + SIGN_OF_LIFE_S - self._loop.now, sign):
            self._overdue[lane.name] = sign
            return None
        has_answered = await within(self._loop, began + REPORT_S - self._loop.now, answer)
        if not has_answered or not isinstance(report := answer.result(), Rows):
            return None
        rows: list[Any] = []
        for line in report.lines.splitlines():
            if rows:
                await sleep(self._loop, 0)
            rows += json.loads(line)
        return rows

    async def _answer(self, inquiry: Inquire, respond: Respond) -> None:
        lines = []
        try:
            rows = await self.ask_here(inquiry.topic, **json.loads(inquiry.query))
            for at in range(0, len(rows), ROWS_PER_TURN):
                if at:
                    await sleep(self._loop, 0)
                lines.append(json.dumps(rows[at : at + ROWS_PER_TURN], separators=(",", ":")).encode())
        except Exception:
            # As for an endpoint: a fault in a report is no reason to drop every client of this member.
            log.exception("cannot report on %r", inquiry.topic)
            respond(None)
        else:
            respond(Rows(b"\n".join(lines)))
