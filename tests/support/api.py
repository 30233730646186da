"""A client of the management API."""

from urllib.parse import quote

import requests

from qcluster.topology.passwords import SHA256, hash_password
from tests.support.waiting import PATIENCE_S

EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}


class Api:
    """Paths are segments under /api, which it encodes. Keywords go to `requests`."""

    def __init__(self, url, login=("guest", "guest")):
        self.url = url
        self.login = login

    def call(self, method, *path, **options):
        url = f"{self.url}/api/" + "/".join(quote(part, safe="") for part in path)
        with requests.Session() as http:
            http.trust_env = False
            return http.request(method, url, auth=self.login, timeout=PATIENCE_S, **options)

    def ok(self, method, *path, **options):
        __tracebackhide__ = True
        reply = self.call(method, *path, **options)
        assert reply.ok, f"{method} {path}: {reply.status_code} {reply.text}"
        return reply.json() if reply.content else None

    def get(self, *path, **query):
        return self.ok("GET", *path, params=query)

    def put(self, *path, **body):
        return self.ok("PUT", *path, json=body)

    def delete(self, *path):
        return self.ok("DELETE", *path)

    def as_user(self, name, password="secret"):
        return Api(self.url, (name, password))

    def add_user(self, name, vhost=None, tags="", **rights):
        """Its password is `secret`, under a hash that is quick to make."""
        self.put("users", name, password_hash=hash_password("secret", SHA256, b"salt"), tags=tags)
        if vhost is not None:
            self.put("permissions", vhost, name, **(EVERYTHING | rights))
        return self.as_user(name)
