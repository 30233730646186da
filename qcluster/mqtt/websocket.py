"""MQTT inside a WebSocket."""

from __future__ import annotations

import logging
from collections.abc import Callable
from urllib.parse import urlsplit

from wsproto import ConnectionType, WSConnection, events
from wsproto.connection import ConnectionState
from wsproto.frame_protocol import CloseReason
from wsproto.utilities import ProtocolError

from qcluster.broker.logins import is_loopback
from qcluster.loop.socket import Handler
from qcluster.mqtt.stream import Stream

log = logging.getLogger(__name__)

SUBPROTOCOLS = ("mqtt", "mqttv3.1")


class WebSocket(Handler):
    """Takes over the stream's socket. `on_foreign_page` hears of a browser that shows a page from elsewhere."""

    def __init__(self, stream: Stream, on_foreign_page: Callable[[], None]) -> None:
        self._stream = stream
        self._socket = stream.socket
        self._on_foreign_page = on_foreign_page
        self._websocket = WSConnection(ConnectionType.SERVER)
        self._close_code: int = CloseReason.NORMAL_CLOSURE
        stream.wrap = self._wrap
        stream.socket.handler = self

    def received(self, data: bytes) -> None:
        parts = []
        ending = ""
        try:
            self._websocket.receive_data(data)
            for event in self._websocket.events():
                if isinstance(event, events.BytesMessage):
                    parts.append(event.data)
                elif ending := self._on_event(event):
                    break
        except (ProtocolError, UnicodeError) as error:
            ending = f"not a WebSocket: {error}"
            self._reject(ending)
        if parts and not self._stream.is_closed:
            self._stream.handler.received(b"".join(parts))
        if ending:
            log.debug("closing the WebSocket from %s:%d: %r", self._socket.host, self._socket.port, ending)
            self._stream.close()

    def drained(self) -> None:
        self._stream.handler.drained()

    def lost(self, reason: str, refused: bool) -> None:
        self._stream.handler.lost(reason, refused)

    def _on_event(self, event: events.Event) -> str:
        """Returns why the connection must end, if it must."""
        if isinstance(event, events.Request):
            return self._upgrade(event)
        if isinstance(event, events.Ping):
            if self._websocket.state is ConnectionState.OPEN and not self._socket.is_congested():
                self._socket.write(self._websocket.send(event.response()))
        elif isinstance(event, events.TextMessage):
            self._close_code = CloseReason.UNSUPPORTED_DATA
            return "MQTT needs binary frames"
        elif isinstance(event, events.CloseConnection):
            self._close_code = event.code
            return event.reason or "closed by the client"
        return ""

    def _upgrade(self, request: events.Request) -> str:
        subprotocol = next((name for name in SUBPROTOCOLS if name in request.subprotocols), None)
        if subprotocol is None:
            self._reject("offer the WebSocket subprotocol mqtt")
            return "no subprotocol"
        if any(name == b"origin" and not _is_local_page(value) for name, value in request.extra_headers):
            self._on_foreign_page()
        self._socket.write(self._websocket.send(events.AcceptConnection(subprotocol)))
        return ""

    def _reject(self, why: str) -> None:
        if self._websocket.state is ConnectionState.CONNECTING:
            head = b"HTTP/1.1 400 Bad Request\r\ncontent-type: text/plain\r\nx-content-type-options: nosniff\r\n"
            self._socket.write(head + b"connection: close\r\n\r\n" + f"This is an MQTT port; {why}\n".encode())

    def _wrap(self, data: bytes) -> bytes:
        state = self._websocket.state
        if data and state is ConnectionState.OPEN:
            return self._websocket.send(events.BytesMessage(data))
        if not data and state in (ConnectionState.OPEN, ConnectionState.REMOTE_CLOSING):
            return self._websocket.send(events.CloseConnection(self._close_code))
        return b""


def _is_local_page(origin: bytes) -> bool:
    try:
        host = urlsplit(origin.decode()).hostname or ""
    except ValueError:
        return False
    return host == "localhost" or is_loopback(host)
