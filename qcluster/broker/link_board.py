"""The state of every federation link, gathered from the members that run them."""

from __future__ import annotations

from typing import Protocol

import attrs

from qcluster.cluster.cluster import Cluster
from qcluster.loop.pending import Pending
from qcluster.topology.entities import LinkHome
from qcluster.wire.cluster_methods import Links, LinkStates
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method

STARTING, RUNNING, SHUTDOWN = "starting", "running", "shutdown"
ANSWER_TIMEOUT_S = 2.0


@attrs.frozen
class LinkState:
    status: str = STARTING
    # When the status last changed. Times are milliseconds since 1970, and 0 for never.
    since_ms: int = 0
    # Without the login.
    uri: str = ""
    error: str = ""
    # Since the link came to this member.
    forwarded: int = 0
    last_message_ms: int = 0
    # Received, and not yet acknowledged upstream.
    in_flight: int = 0
    # It has stopped reading, because this cluster cannot take more.
    is_blocked: bool = False


class RunningLink(Protocol):
    def state(self) -> LinkState: ...

    def restart(self) -> None: ...


class LinkBoard:
    def __init__(self, cluster: Cluster) -> None:
        # This member's, by id. The front end keeps it.
        self.local: dict[str, RunningLink] = {}
        self._cluster = cluster
        cluster.traffic.on_ask(Links, lambda lane, asked, respond: respond(self._answer(asked)))

    def homes(self) -> list[LinkHome]:
        homes = [home for home in self._cluster.topology.all(LinkHome) if not home.is_retired]
        return sorted(homes, key=lambda home: home.key)

    async def states(self, homes: list[LinkHome]) -> list[tuple[LinkHome, LinkState]]:
        asked = {member: self._ask(member, Links("")) for member in dict.fromkeys(home.member for home in homes)}
        answers = {member: await answer for member, answer in asked.items()}
        return [(home, _state_in(answers[home.member], home)) for home in homes]

    async def restart(self, home: LinkHome) -> None:
        if await self._ask(home.member, Links(home.id)) is None:
            raise AmqpError(Reply.CONNECTION_FORCED, _silence(home))

    def _ask(self, member: str, links: Links) -> Pending[Method | None]:
        loop = self._cluster.loop
        if lane := self._cluster.traffic.lanes.get(member):
            answer = lane.ask(links)
            answer.when_done(loop.call_later(ANSWER_TIMEOUT_S, lambda: answer.resolve(None)).cancel)
        else:
            answer = Pending(loop)
            answer.resolve(self._answer(links) if member == self._cluster.config.name else None)
        return answer

    def _answer(self, asked: Links) -> LinkStates:
        if restarted := self.local.get(asked.restart):
            restarted.restart()
        return LinkStates({link_id: attrs.asdict(link.state()) for link_id, link in self.local.items()})


def _state_in(answer: Method | None, home: LinkHome) -> LinkState:
    if not isinstance(answer, LinkStates):
        return LinkState(SHUTDOWN, error=_silence(home))
    return LinkState(**answer.states.get(home.id, {}))


def _silence(home: LinkHome) -> str:
    return f"member '{home.member}', which runs the link, does not answer"
