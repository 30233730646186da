"""TLS contexts that follow their files, and the name in a peer's certificate."""

from __future__ import annotations

import logging
import re
import ssl
import stat
from pathlib import Path
from typing import Any, Final, NoReturn

import trio

from qcluster.config import CertificateName
from qcluster.loop.tls import Tls
from qcluster.runtime.errors import explain

log = logging.getLogger(__name__)

_SHORT_NAMES: Final = {
    "commonName": "CN",
    "countryName": "C",
    "domainComponent": "DC",
    "emailAddress": "EMAILADDRESS",
    "localityName": "L",
    "organizationName": "O",
    "organizationalUnitName": "OU",
    "stateOrProvinceName": "ST",
    "streetAddress": "STREET",
    "userId": "UID",
}


class CertificateError(Exception):
    """The message names the file and what is wrong with it."""


def make_context(files: Tls, clients: ssl.VerifyMode | None = None) -> ssl.SSLContext:
    """A server's if `clients` says what it asks of them, else a client's. Blocks. Raises CertificateError."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT if clients is None else ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.options |= ssl.OP_NO_RENEGOTIATION
    if clients is not None:
        context.verify_mode = clients
    elif not files.verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif files.ca_file is None:
        context.load_default_certs()
    if files.ca_file is not None:
        _load_authorities(context, files.ca_file, "CA file")
    if files.cert_file is not None:
        _load_own(context, files.cert_file, files.key_file or files.cert_file)
    return context


def _load_authorities(context: ssl.SSLContext, path: Path, role: str) -> None:
    _check_readable(path, role)
    try:
        context.load_verify_locations(path)
    except OSError:
        raise CertificateError(f"the {role} {path} holds no whole certificate; it must be PEM, in ASCII") from None


def _load_own(context: ssl.SSLContext, cert: Path, key: Path) -> None:
    def refuse_to_prompt() -> NoReturn:
        raise CertificateError(f"the key in {key} has a passphrase; remove it with `openssl pkey`")

    # OpenSSL's error does not say which of the two files is at fault.
    _load_authorities(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), cert, "certificate file")
    _check_readable(key, "key file")
    try:
        context.load_cert_chain(cert, key, refuse_to_prompt)
    except OSError as error:
        reason = getattr(error, "reason", None)
        if reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            raise CertificateError(f"the key in {key} does not belong to the certificate in {cert}") from None
        if reason in (None, "PEM_LIB"):
            raise CertificateError(f"{key} holds no whole private key; it must be PEM, in ASCII") from None
        raise CertificateError(f"cannot use {cert} with {key}: {explain(error)}") from None


def _check_readable(path: Path, role: str) -> None:
    try:
        # Opening a pipe would wait for ever.
        if not stat.S_ISREG(path.stat().st_mode):
            raise CertificateError(f"the {role} {path} is not a regular file")
        path.open("rb").close()
    except (OSError, ValueError) as error:
        raise CertificateError(f"cannot read the {role} {path}: {explain(error)}") from None


class Certificates:
    """The last good context that some files gave. Making one blocks, and raises CertificateError."""

    def __init__(self, files: Tls, clients: ssl.VerifyMode | None = None, name: CertificateName = "common-name"):
        self._files = files
        self._clients = clients
        self._name = name
        self._paths = [path for path in (files.cert_file, files.key_file, files.ca_file) if path is not None]
        self._stamps = self._read_stamps()
        self.context = make_context(files, clients)

    def name_in(self, certificate: dict[str, Any]) -> str:
        """Empty if it has no name of the chosen kind."""
        subject = certificate.get("subject", ())
        if self._name == "distinguished-name":
            return ",".join("+".join(_attribute(*pair) for pair in part) for part in reversed(subject))
        if self._name == "alt-name":
            names = [value for kind, value in certificate.get("subjectAltName", ()) if kind in ("DNS", "email", "URI")]
        else:
            names = [value for part in reversed(subject) for kind, value in part if kind == "commonName"]
        return str(names[0]) if names else ""

    def reload(self, force: bool) -> tuple[int, str] | None:
        """Blocks. Returns what to log, if the files have changed."""
        stamps = self._read_stamps()
        if stamps == self._stamps and not force:
            return None
        self._stamps = stamps
        try:
            self.context = make_context(self._files, self._clients)
        except CertificateError as error:
            return logging.ERROR, f"keeping the old TLS certificates: {error}"
        return logging.INFO, f"reloaded the TLS certificates in {', '.join(map(str, self._paths))}"

    def _read_stamps(self) -> list[tuple[int, ...]]:
        stamps: list[tuple[int, ...]] = []
        for path in self._paths:
            try:
                status = path.stat()
                stamps.append((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
            except (OSError, ValueError):
                stamps.append(())
        return stamps


async def refresh(*several: Certificates, force: bool = False) -> None:
    """Load the files that have changed. Connections that are open keep what they began with."""
    outcomes = await trio.to_thread.run_sync(lambda: [one.reload(force) for one in several], abandon_on_cancel=True)
    for level, text in dict.fromkeys(filter(None, outcomes)):
        log.log(level, "%s", text)


def _attribute(kind: str, value: str) -> str:
    """As RFC 4514 writes it, so that a comma in one value cannot pass for another attribute."""
    escaped = re.sub(r'[,+"\\<>;]|^[ #]| $', r"\\\g<0>", value)
    return f"{_SHORT_NAMES.get(kind, kind)}={escaped}"
