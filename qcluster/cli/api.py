"""Calls a member's HTTP API."""

from __future__ import annotations

import base64
import http.client
import json
from typing import Any
from urllib.parse import unquote, urlsplit

from qcluster.cli.settings import SettingError
from qcluster.runtime.errors import FatalError, explain

DEFAULT_HTTP_PORT = 15672
CONNECT_TIMEOUT_S = 10.0


class Api:
    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url if "://" in url else f"http://{url}")
            if parts.scheme != "http" or not parts.hostname:
                raise ValueError
            self._host, self._port = parts.hostname, parts.port or DEFAULT_HTTP_PORT
        except ValueError:
            # Not quoted, as it may hold a password.
            raise SettingError("bad value for --url: expected http://[USER:PASSWORD@]HOST[:PORT]") from None
        user, password = unquote(parts.username or "guest"), unquote(parts.password or "guest")
        self._authorization = "Basic " + base64.b64encode(f"{user}:{password}".encode(errors="replace")).decode()

    def call(self, method: str, path: str, body: object = None) -> Any:
        where = f"{self._host}:{self._port}"
        try:
            connection = http.client.HTTPConnection(self._host, self._port, timeout=CONNECT_TIMEOUT_S)
            connection.connect()
            if method == "POST":
                # A leave takes as long as its messages do.
                connection.sock.settimeout(None)
            headers = {"Authorization": self._authorization, "Content-Type": "application/json"}
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            answer = json.loads(response.read() or "null")
            connection.close()
        except OSError as error:
            raise FatalError(f"cannot reach {where}: {explain(error)}; --url names a member's HTTP port") from None
        except (http.client.HTTPException, ValueError):
            raise FatalError(f"{where} is not a member's HTTP port; set --url") from None
        if not http.HTTPStatus.OK <= response.status < http.HTTPStatus.MULTIPLE_CHOICES:
            reason = answer.get("reason") if isinstance(answer, dict) else None
            raise FatalError(str(reason or f"{where} answered {response.status}"))
        return answer
