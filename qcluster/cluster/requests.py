"""Sends this member's topology changes to the leader, and to each next leader until one answers."""

from __future__ import annotations

from qcluster.cluster.mesh import Mesh
from qcluster.cluster.view import View
from qcluster.loop.pending import Pending
from qcluster.wire.cluster_methods import Outcome, Request
from qcluster.wire.errors import AmqpError, Reply
from qcluster.wire.method import Method
from qcluster.wire.text import decode_text


class Requests:
    def __init__(self, mesh: Mesh) -> None:
        self._mesh = mesh
        self._made = 0
        self._open: dict[int, tuple[Request, Pending[None]]] = {}
        self._target: View | None = None
        mesh.on(Outcome, self._on_outcome)

    def submit(self, vhost: str, method: Method, creation: str = "", propagation: str = "") -> Pending[None]:
        """Resolves once enough members have applied the change, this one among them."""
        self._made += 1
        propagation = propagation or str(self._mesh.config.propagation)
        request = Request("", self._made, 0, propagation, vhost, creation, method.encode())
        outcome: Pending[None] = Pending(self._mesh.loop)
        self._open[request.number] = (request, outcome)
        self._send(request)
        return outcome

    def suspend(self) -> None:
        self._target = None

    def resume(self, view: View) -> None:
        if self._target is None:
            self._target = view
            for request, _ in self._open.values():
                self._send(request)

    def _send(self, request: Request) -> None:
        if self._target is not None:
            request.leadership = self._target.leadership
            request.oldest_open = next(iter(self._open))
            self._mesh.send(self._target.names[0], request)

    def _on_outcome(self, sender: str, method: Outcome) -> None:
        if method.number not in self._open:
            return
        if method.reply_code not in list(Reply):
            raise AmqpError(Reply.SYNTAX_ERROR, f"unknown reply code {method.reply_code}")
        _, outcome = self._open.pop(method.number)
        if method.reply_code == Reply.SUCCESS:
            outcome.resolve(None)
        else:
            outcome.fail(AmqpError(Reply(method.reply_code), decode_text(method.reply_text, 0, len(method.reply_text))))
