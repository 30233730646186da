"""One HTTP/1.1 connection. It answers its requests in order, one at a time."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from email.utils import formatdate
from http import HTTPStatus
from typing import Final

import attrs
import h11

from qcluster.http.messages import HttpError, Request, Response
from qcluster.loop.loop import Loop, Timer
from qcluster.loop.pending import spawn
from qcluster.loop.socket import Handler, Socket

# All connections together may have this many of the largest bodies on their way in.
MAX_BODIES_ARRIVING: Final = 2
# A body up to this size is always taken, so that uploads cannot keep ordinary requests out.
SMALL_BODY_BYTES: Final = 64 << 10
# For the whole of the next request to arrive. A trickle of bytes does not extend it.
IDLE_TIMEOUT_S: Final = 60.0
# One read can hold thousands of chunks, and messages must not wait for them all.
MAX_EVENTS_PER_TURN: Final = 32


@attrs.define
class HttpLimits:
    """Shared by a member's connections."""

    head_bytes: int
    body_bytes: int
    connections: int
    arriving_bytes: int = 0
    # The one that has waited longest for a request is first.
    open: dict[HttpConnection, None] = attrs.Factory(dict)


class HttpConnection(Handler):
    def __init__(
        self, loop: Loop, socket: Socket, limits: HttpLimits, answer: Callable[[Request], Awaitable[Response]]
    ) -> None:
        super().__init__()
        if len(limits.open) >= limits.connections:
            next(iter(limits.open))._close()
        limits.open[self] = None
        self._limits = limits
        self._loop = loop
        self._socket = socket
        self._answer = answer
        self._h11 = h11.Connection(h11.SERVER, max_incomplete_event_size=limits.head_bytes)
        self._head: h11.Request | None = None
        self._body = bytearray()
        self._is_answering = False
        self._is_over = False
        self._idle = self._start_idle_timer()

    def received(self, data: bytes) -> None:
        self._h11.receive_data(data)
        self._advance()

    def drained(self) -> None:
        self._advance()

    def lost(self, reason: str, refused: bool) -> None:
        self._end()

    def _advance(self) -> None:
        """Work through what has arrived. The socket is read only when there is nothing else to do."""
        for _ in range(MAX_EVENTS_PER_TURN):
            if self._is_over or self._is_answering or self._socket.is_congested():
                break
            try:
                event = self._next_event()
                if event is h11.NEED_DATA:
                    self._socket.set_paused(False)
                    return
                self._handle(event)
            except HttpError as error:
                self._send(error.response, close=True)
        else:
            self._loop.call_later(0, self._advance)
        self._socket.set_paused(True)

    def _next_event(self) -> object:
        try:
            return self._h11.next_event()
        except h11.RemoteProtocolError as error:
            status = HTTPStatus(error.error_status_hint)
            if status is HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE:
                raise self._head_too_large() from None
            raise HttpError(status, "bad_request", f"this is not valid HTTP/1.1: {error!s:.200}") from None

    def _handle(self, event: object) -> None:
        if isinstance(event, h11.Request):
            self._begin(event)
        elif isinstance(event, h11.Data):
            self._take(event.data)
        elif isinstance(event, h11.EndOfMessage) and self._head is not None:
            self._idle.cancel()
            self._is_answering = True
            spawn(self._respond(self._head))

    def _begin(self, head: h11.Request) -> None:
        self._head = head
        # h11 limits only a head that is still incomplete.
        if len(head.target) + sum(len(name) + len(value) for name, value in head.headers) > self._limits.head_bytes:
            raise self._head_too_large()
        self._check_body_size(int(dict(head.headers).get(b"content-length", b"0")))
        if self._h11.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, reason="Continue", headers=[]))

    async def _respond(self, head: h11.Request) -> None:
        request = Request(
            method=head.method.decode(),
            target=head.target.decode(),
            headers={name.decode(): value.decode("latin-1") for name, value in head.headers},
            body=bytes(self._body),
            remote_host=self._socket.host,
        )
        response = await self._answer(request)
        if not self._is_over:
            self._send(response)
            # One request a turn, which also keeps `_advance` from running inside itself.
            self._loop.call_later(0, self._resume)

    def _resume(self) -> None:
        self._is_answering = False
        self._advance()

    def _send(self, response: Response, *, close: bool = False) -> None:
        headers = [("Date", formatdate(self._loop.wall_ms / 1000, usegmt=True)), ("Cache-Control", "no-store")]
        headers += response.headers
        if response.status is not HTTPStatus.NO_CONTENT:
            headers.append(("Content-Length", str(len(response.body))))
        if close:
            headers.append(("Connection", "close"))
        self._write(h11.Response(status_code=response.status, reason=response.status.phrase, headers=headers))
        if self._head is None or self._head.method != b"HEAD":
            self._write(h11.Data(response.body))
        self._write(h11.EndOfMessage())
        if self._h11.our_state is h11.DONE and self._h11.their_state is h11.DONE:
            self._h11.start_next_cycle()
            self._head = None
            self._drop_body()
            self._limits.open[self] = self._limits.open.pop(self)
            self._idle = self._start_idle_timer()
        else:
            self._close()

    def _write(self, event: h11.Event) -> None:
        self._socket.write(self._h11.send(event) or b"")

    def _start_idle_timer(self) -> Timer:
        return self._loop.call_later(IDLE_TIMEOUT_S, self._time_out)

    def _time_out(self) -> None:
        if self._head is None and not self._h11.trailing_data[0]:
            self._close()
        else:
            reason = f"the request was not complete after {IDLE_TIMEOUT_S:g} s"
            self._send(HttpError(HTTPStatus.REQUEST_TIMEOUT, "timeout", reason).response, close=True)

    def _take(self, data: bytes) -> None:
        limits = self._limits
        self._body += data
        limits.arriving_bytes += len(data)
        self._check_body_size(len(self._body))
        if len(self._body) > SMALL_BODY_BYTES and limits.arriving_bytes > MAX_BODIES_ARRIVING * limits.body_bytes:
            raise HttpError(HTTPStatus.TOO_MANY_REQUESTS, "busy", "too many large requests are arriving; try again")

    def _drop_body(self) -> None:
        self._limits.arriving_bytes -= len(self._body)
        self._body = bytearray()

    def _check_body_size(self, size: int) -> None:
        if size > (limit := self._limits.body_bytes):
            raise _too_large(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "the body is", limit, "http-max-body-bytes")

    def _head_too_large(self) -> HttpError:
        status = HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE
        return _too_large(status, "the path and headers are", self._limits.head_bytes, "http-max-head-bytes")

    def _end(self) -> None:
        self._is_over = True
        self._idle.cancel()
        self._drop_body()
        self._limits.open.pop(self, None)

    def _close(self) -> None:
        self._end()
        self._socket.close()


def _too_large(status: HTTPStatus, what: str, limit: int, setting: str) -> HttpError:
    return HttpError(status, "too_large", f"{what} over {limit} bytes ({setting})")
