"""How a dial is to be secured. The edge reads the files, and reads them again when they change."""

from __future__ import annotations

from pathlib import Path
from typing import Final

import attrs

# Starts the reason of a connection that TLS itself ended, which trying again will seldom cure.
TLS_FAILED: Final = "TLS failed: "


@attrs.frozen(kw_only=True)
class Tls:
    # The authorities to trust. None is the system's.
    ca_file: Path | None = None
    # The certificate to show, if any, and its key unless that is in the same file.
    cert_file: Path | None = None
    key_file: Path | None = None
    # The name that the server's certificate must have. None is the host that is dialled.
    server_name: str | None = None
    verify: bool = True
